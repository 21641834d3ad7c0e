#include "fingerprints.h"

#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "rows.h"
#include "scan.h"
#include "seen.h"
#include "tensors.h"
#include "vectors.h"

static bool has_sent_pixels;

static bool is_asked_for(void) {
    static int is_set = -1;
    if (is_set < 0) is_set = getenv("VDIAG_TRACE_FINGERPRINTS") != NULL;
    return is_set;
}

void expect_pixels(void) {
    has_sent_pixels = false;
}

static void send_tokens(const tensor *list) {
    int64_t *ids = read_indexes(list);
    int64_t count = list->ne[0] * row_count(list);
    if (!ids) return;
    put("{\"tokens\":%lld}\n", (long long)count);
    put_bytes(ids, (size_t)count * sizeof *ids);
    flush();
    free(ids);
}

static void send_pixels(const tensor *image) {
    row_reader reader;
    if (open_rows(&reader, image, true)) {
        put("{\"pixels\":{\"width\":%lld,\"height\":%lld,\"tiles\":%lld}}\n", (long long)image->ne[0],
            (long long)image->ne[1], (long long)image->ne[3]);
        for (int64_t row = 0; row < row_count(image); row++)
            put_bytes(read_row(&reader, row), (size_t)image->ne[0] * sizeof(float));
    }
    flush();
    close_rows(&reader);
    has_sent_pixels = true;
}

void send_what_goes_in(const tensor *node, void *backend) {
    if (!is_asked_for()) return;
    char weight[NAME_BYTES];
    if (is_op(node, "GET_ROWS") && is_from_weight(node->src[0], weight) && strcmp(weight, "token_embd.weight") == 0) {
        ggml.backend_synchronize(backend);
        send_tokens(node->src[1]);
    } else if (is_listed(ggml.op_name(node->op), "IM2COL,CONV_2D") && node->src[1]->ne[2] == 3 && !has_sent_pixels) {
        ggml.backend_synchronize(backend);
        send_pixels(node->src[1]);
    } else if (is_listed(ggml.op_name(node->op), "NORM,RMS_NORM,ROPE,UNARY,GLU")) {
        // Each chunk of a prompt repeats them.
        uint64_t key =
            hash_bytes(scrambled((uint64_t)node->op) + (uint64_t)node->ne[0], node->op_params, sizeof node->op_params);
        if (!is_first_sight(hash_text(key, node->name))) return;
        put("{\"parameters\":{");
        put_parameters(node);
        put("\"op\":\"%s\"}}\n", ggml.op_desc(node));
    }
}

// The experts that a token has chosen are summed, since their order may change with the rounding.
static void send_rows(row_reader *reader, int64_t rows_per_token) {
    const tensor *values = reader->values;
    const float *signs = seeded_signs(values->ne[0]);
    for (int64_t row = 0; row < row_count(values); row += rows_per_token) {
        float sums[BUCKETS + 1] = {0};
        for (int64_t choice = 0; choice < rows_per_token; choice++) {
            float buckets[BUCKETS];
            sums[BUCKETS] += sum_into_buckets(read_row(reader, row + choice), signs, values->ne[0], buckets);
            add_scaled(sums, buckets, 1, BUCKETS);
        }
        put_bytes(sums, sizeof sums);
    }
}

void send_fingerprints_of(const tensor *product, const char *weight) {
    if (!is_asked_for()) return;
    const tensor *input = product->src[1];
    bool is_of_experts = kind_of(product) == OP_EXPERT_PRODUCT;
    row_reader readers[2];
    bool is_readable = open_rows(&readers[0], input, true);
    is_readable &= open_rows(&readers[1], product, true);
    if (is_readable && seeded_signs(input->ne[0]) && seeded_signs(product->ne[0])) {
        put("{\"fingerprints\":{");
        put_name("weight", weight);
        put_name("stored", ggml.type_name(product->src[0]->type));
        put("\"widths\":[%lld,%lld],\"rows\":%lld}}\n", (long long)input->ne[0], (long long)product->ne[0],
            (long long)(row_count(product) / (is_of_experts ? product->ne[1] : 1)));
        for (int side = 0; side < 2; side++) send_rows(&readers[side], is_of_experts ? readers[side].values->ne[1] : 1);
    }
    // vdiag reads an event to its end before it does anything else.
    flush();
    close_rows(&readers[0]);
    close_rows(&readers[1]);
}
