#include "scores.h"

#include <string.h>

#include "scan.h"

// The values may be rearranged between the softmax and their product, and Vulkan reorders nodes.
enum { NODES_SEARCHED = 64 };

// Whether the node scales, caps or masks scores. None of these can overflow, and all hand NaN on.
static bool adjusts_scores(const tensor *node) {
    // A weight that holds NaN must be named.
    if (kind_of(node) == OP_ADD) return origin_of(node->src[1]) != WEIGHT;
    return strcmp(ggml.op_desc(node), "SCALE") == 0 || strcmp(ggml.op_desc(node), "TANH") == 0;
}

bool find_score_path(position at, score_path *path) {
    const tensor *last = node_after(at, 0);
    if (ggml.nbytes(last) < 2 * (ggml.nbytes(last->src[0]) + ggml.nbytes(last->src[1]))) return false;
    *path = (score_path){0};
    for (int steps = 1; steps <= NODES_SEARCHED && path->count < MOST_SCORE_STEPS; steps++) {
        tensor *node = node_after(at, steps);
        if (!node) break;
        if (!is_computed(node)) continue;
        if (kind_of(last) == OP_SOFTMAX) {
            if (kind_of(node) != OP_PRODUCT || node->src[1] != last) continue;
            path->mix = node;
            return true;
        }
        if (node->src[0] != last) continue;
        if (kind_of(node) != OP_SOFTMAX && !adjusts_scores(node)) break;
        last = path->steps[path->count++] = node;
    }
    return false;
}

bool is_on_the_path(const score_path *path, const tensor *node) {
    for (int index = 0; index < path->count; index++) {
        if (path->steps[index] == node) return true;
    }
    return false;
}

static bool sums_in_f32(const tensor *product, const char *backend) {
    bool has_f32_keys = product->src[0]->type == TYPE_F32;
    bool has_the_flag = product->op_params[0] == PRECISION_F32;
    // The CPU ignores the flag, and on Arm it sums f16 in f16. Vulkan may convert f32 operands, and then needs the
    // flag.
    if (is_cpu(backend)) return has_f32_keys;
    if (is_vulkan(backend)) return has_the_flag;
    return (has_f32_keys || has_the_flag) && !variable_that_forces_f16();
}

bool scores_must_fit(const tensor *scores, const char *backend) {
    // Half of the ceiling leaves room for every rounding.
    const float limit = value_of(BITS_F16_MAX) / 2;
    float keys = largest_squared_norm(scores->src[0]);
    float queries = largest_squared_norm(scores->src[1]);
    // No value exceeds its row's norm, and by Cauchy-Schwarz no partial sum exceeds the product of two norms.
    bool operands_fit = keys < limit * limit && queries < limit * limit;
    // Kernels for a quantized cache keep the sum of each 32 queries in f16, which is at most root 32 times their norm.
    if (!holds_floats(scores->src[0]) && !(32 * queries < limit * limit)) return false;
    return operands_fit && (keys * queries < limit * limit || sums_in_f32(scores, backend));
}
