#include "emulate.h"

#include <stdlib.h>

#include "channel.h"
#include "scan.h"
#include "tensors.h"

// Up to so many rows of f32 inputs, CUDA has kernels of ggml's own.
enum { MOST_ROWS_WITHOUT_CUBLAS = 16 };

// One matrix of the weights, and the rows that it is multiplied with.
typedef struct {
    tensor *product;
    bool is_of_experts;
    // The place among a batch's matrices, or the expert.
    int64_t matrix;
} part;

static bool goes_to_cublas_in_f16(const tensor *product) {
    if (product->op_params[0] == PRECISION_F32 || product->op_params[0] == PRECISION_BF16) return false;
    if (kind_of(product) == OP_EXPERT_PRODUCT) {
        // ggml's own kernel for experts takes so many tokens. Past that, each expert is a product of its own.
        return product->ne[2] > (product->ne[0] > 1024 ? 128 : 512);
    }
    return product->ne[1] > MOST_ROWS_WITHOUT_CUBLAS || product->src[1]->type != TYPE_F32;
}

static bool is_plain_matrix(const tensor *values) {
    bool has_known_type = values->type == TYPE_F32 || values->type == TYPE_F16;
    return has_known_type && values->nb[0] == ggml.type_size(values->type) && is_on_the_host(values);
}

// The name of what stands in the way, or NULL.
static const char *obstacle(const tensor *product, const char *backend) {
    if (!is_cpu(backend)) return "not-on-the-cpu";
    bool is_plain = is_plain_matrix(product->src[0]) && is_plain_matrix(product->src[1]) && is_plain_matrix(product);
    return is_plain && product->type == TYPE_F32 ? NULL : "repacked";
}

static char *row_at(const tensor *values, int64_t second, int64_t third, int64_t fourth) {
    return (char *)values->data + second * values->nb[1] + third * values->nb[2] + fourth * values->nb[3];
}

// An operand with fewer matrices than the product is broadcast.
static char *batched_row(const tensor *values, const part *of, int64_t row) {
    const int64_t *ne = of->product->ne;
    return row_at(values, row, of->matrix % ne[2] / (ne[2] / values->ne[2]),
                  of->matrix / ne[2] / (ne[3] / values->ne[3]));
}

static char *row_of_the_weights(const part *of, int64_t row) {
    const tensor *weights = of->product->src[0];
    return of->is_of_experts ? row_at(weights, row, of->matrix, 0) : batched_row(weights, of, row);
}

// An expert's candidates are each choice of each token.
static int64_t candidate_rows(const part *of) {
    return of->product->ne[1] * (of->is_of_experts ? of->product->ne[2] : 1);
}

// Of the input or the output. NULL for a candidate that went to another expert.
static char *row_of(const tensor *values, const part *of, int64_t candidate) {
    if (!of->is_of_experts) return batched_row(values, of, candidate);
    const tensor *choices = of->product->src[2];
    int64_t choice = candidate % of->product->ne[1];
    int64_t token = candidate / of->product->ne[1];
    int32_t expert = *(const int32_t *)(row_at(choices, token, 0, 0) + choice * choices->nb[0]);
    return expert == of->matrix ? row_at(values, choice % values->ne[1], token, 0) : NULL;
}

static bool replace(const part *of, bool is_promoted) {
    const tensor *weights = of->product->src[0];
    const tensor *input = of->product->src[1];
    int64_t rows = 0;
    for (int64_t row = 0; row < candidate_rows(of); row++) rows += row_of(input, of, row) != NULL;
    if (rows <= (of->is_of_experts && !is_promoted ? MOST_ROWS_WITHOUT_CUBLAS : 0)) return false;

    put("{\"multiply\":{\"k\":%lld,\"columns\":%lld,\"rows\":%lld,", (long long)weights->ne[0],
        (long long)weights->ne[1], (long long)rows);
    put_name("input_type", ggml.type_name(input->type));
    put("\"promoted\":%s}}\n", is_promoted ? "true" : "false");
    for (int64_t row = 0; row < weights->ne[1]; row++) {
        put_bytes(row_of_the_weights(of, row), (size_t)weights->ne[0] * weights->nb[0]);
    }
    for (int64_t row = 0; row < candidate_rows(of); row++) {
        const char *values = row_of(input, of, row);
        if (values) put_bytes(values, (size_t)input->ne[0] * input->nb[0]);
    }
    for (int64_t row = 0; row < candidate_rows(of); row++) {
        char *result = row_of(of->product, of, row);
        if (result) receive(result, (size_t)of->product->ne[0] * sizeof(float));
    }
    return true;
}

bool emulate(tensor *product, const char *backend, bool is_promoted) {
    static int is_asked_for = -1;
    if (is_asked_for < 0) is_asked_for = getenv("VDIAG_TRACE_EMULATE") != NULL;
    // A promoted product is replaced too, since an x86 CPU may round its input to f16 where the GPU would not.
    if (!is_asked_for || product->src[0]->type != TYPE_F16 || !(is_promoted || goes_to_cublas_in_f16(product))) {
        return false;
    }
    const char *why_not = obstacle(product, backend);
    if (why_not) {
        put("{\"not-emulated\":\"%s\"}\n", why_not);
        return false;
    }
    part each = {.product = product, .is_of_experts = kind_of(product) == OP_EXPERT_PRODUCT};
    int64_t matrices = each.is_of_experts ? product->src[0]->ne[2] : product->ne[2] * product->ne[3];
    bool is_replaced = false;
    for (; each.matrix < matrices; each.matrix++) is_replaced |= replace(&each, is_promoted);
    return is_replaced;
}
