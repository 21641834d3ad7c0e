#include "cuda_kernels.h"

static bool small_batch_kernel_fits(const tensor *product) {
    const tensor *weights = product->src[0];
    bool fills_its_tiles = weights->ne[0] % 64 == 0 && weights->ne[1] % 32 == 0;
    if (kind_of(product) != OP_EXPERT_PRODUCT) return fills_its_tiles && product->ne[1] <= 16;
    return fills_its_tiles && product->ne[2] <= (weights->ne[1] > 1024 ? 128 : 512);
}

static bool takes_the_vector_kernel(const tensor *product, int most_vector_rows) {
    const tensor *weights = product->src[0];
    bool is_small = weights->ne[1] <= 512 || weights->ne[2] * weights->ne[3] == 1;
    if (kind_of(product) == OP_EXPERT_PRODUCT || weights->ne[0] % 2 || !is_small) return false;
    return product->ne[1] <= (small_batch_kernel_fits(product) ? most_vector_rows : 8);
}

static bool is_or_adds_a_bias_to(const tensor *operand, const tensor *product) {
    return operand == product || (kind_of(operand) == OP_ADD && operand->src[0] == product);
}

// For one token, the gate and up products and their activation are one kernel, which sums in f32.
static bool is_fused_with_a_gate(position at) {
    const tensor *product = node_after(at, 0);
    for (int steps = 1; steps <= 4 && product->ne[1] == 1; steps++) {
        const tensor *node = node_after(at, steps);
        if (!node || kind_of(node) != OP_GLU || !node->src[1]) continue;
        return is_or_adds_a_bias_to(node->src[0], product) || is_or_adds_a_bias_to(node->src[1], product);
    }
    return false;
}

// For one token, a product and the addition after it are one kernel too. That takes its flag from the addition.
static bool is_fused_with_an_addition(position at) {
    const tensor *product = node_after(at, 0);
    const tensor *next = node_after(at, 1);
    return product->ne[1] == 1 && next && kind_of(next) == OP_ADD &&
           (next->src[0] == product || next->src[1] == product);
}

bool avoids_cublas(const tensor *product) {
    bool has_their_types = product->src[0]->type == TYPE_F16 && product->src[1]->type == TYPE_F32;
    return has_their_types && (takes_the_vector_kernel(product, 1) || small_batch_kernel_fits(product));
}

cuda_kernel kernel_for(position at, int most_vector_rows, bool is_promoted) {
    const tensor *product = node_after(at, 0);
    bool is_flagged = product->op_params[0] == PRECISION_F32 || product->op_params[0] == PRECISION_BF16;
    if (product->src[1]->type == TYPE_F32) {
        if (takes_the_vector_kernel(product, most_vector_rows)) {
            // A promotion stands for a weight that is stored as F32, which no fusion undoes.
            bool keeps_its_flag = is_flagged && (is_promoted || !is_fused_with_an_addition(at));
            return keeps_its_flag || is_fused_with_a_gate(at) ? KERNEL_F32 : KERNEL_VECTOR;
        }
        if (small_batch_kernel_fits(product)) return KERNEL_SMALL_BATCH;
    }
    return is_flagged ? KERNEL_F32 : KERNEL_CUBLAS;
}

const char *kernel_name(cuda_kernel kernel) {
    static const char *const names[] = {"cublas", "vector", "small-batch", "f32"};
    return names[kernel];
}
