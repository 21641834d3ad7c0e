#include "emulate.h"

#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "cuda_kernels.h"
#include "scan.h"

enum { REMEMBERED_NORMS = 1 << 13 };

// One matrix of the weights, and the rows that it is multiplied with.
typedef struct {
    tensor *product;
    bool is_of_experts;
    // The place among a batch's matrices, or the expert.
    int64_t matrix;
} part;

static struct {
    const void *weights;
    float squared;
} norms[REMEMBERED_NORMS];

void forget_norms(void) {
    memset(norms, 0, sizeof norms);
}

static float remembered_squared_norm(const tensor *operand) {
    if (origin_of(operand) != WEIGHT || operand->view_src) return largest_squared_norm(operand);
    size_t place = ((uintptr_t)operand * 0x9E3779B97F4A7C15 >> 32) % REMEMBERED_NORMS;
    if (norms[place].weights != operand) {
        norms[place].weights = operand;
        norms[place].squared = largest_squared_norm(operand);
    }
    return norms[place].squared;
}

// No value exceeds its row's norm, and no partial sum the product of two norms.
static bool may_overflow(const tensor *product) {
    const float limit = value_of(BITS_F16_MAX) / 2;
    float input = largest_squared_norm(product->src[1]);
    return !(input < limit * limit && input * remembered_squared_norm(product->src[0]) < limit * limit);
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

static void replace(const part *of, cuda_kernel kernel) {
    const tensor *weights = of->product->src[0];
    const tensor *input = of->product->src[1];
    int64_t rows = 0;
    for (int64_t row = 0; row < candidate_rows(of); row++) rows += row_of(input, of, row) != NULL;
    if (rows == 0) return;

    put("{\"multiply\":{\"k\":%lld,\"columns\":%lld,\"rows\":%lld,", (long long)weights->ne[0],
        (long long)weights->ne[1], (long long)rows);
    put_name("input_type", ggml.type_name(input->type));
    put("\"kernel\":\"%s\"}}\n", kernel_name(kernel));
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
}

void emulate(position at, const char *backend, measured_node *measured) {
    static int most_vector_rows = -1;
    if (most_vector_rows < 0) {
        const char *value = getenv("VDIAG_TRACE_EMULATE");
        most_vector_rows = value ? atoi(value) : 0;
    }
    tensor *product = node_after(at, 0);
    if (most_vector_rows <= 0 || product->src[0]->type != TYPE_F16) return;
    cuda_kernel kernel = kernel_for(at, most_vector_rows, measured->is_promoted);
    // Attention's scores, which the server itself flags, are not worth sending.
    if (kernel == KERNEL_F32 && !measured->weight[0]) return;
    const char *why_not = obstacle(product, backend);
    if (why_not) {
        put("{\"not-emulated\":\"%s\"}\n", why_not);
        return;
    }
    measured->is_emulated = true;
    measured->ignores_the_flag = kernel == KERNEL_SMALL_BATCH;
    // Sending all the weights for every token would be slow, and far below the ceiling only the rounding differs.
    // Nearer to it even the f32 kernel is replaced, since an x86 CPU may round the input to f16.
    if (kernel != KERNEL_CUBLAS && !may_overflow(product)) return;
    part each = {.product = product, .is_of_experts = kind_of(product) == OP_EXPERT_PRODUCT};
    int64_t matrices = each.is_of_experts ? product->src[0]->ne[2] : product->ne[2] * product->ne[3];
    for (; each.matrix < matrices; each.matrix++) replace(&each, kernel);
}
