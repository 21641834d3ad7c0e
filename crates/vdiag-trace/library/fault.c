#include "fault.h"

#include <string.h>

#include "channel.h"
#include "cuda_kernels.h"
#include "hidden_sums.h"
#include "tensors.h"

static void put_bits(const char *key, int32_t bits) {
    if (bits >= 0) put("\"%s\":%d,", key, bits);
}

// What a node stores into is no operand.
static int operand_count(const tensor *node) {
    return kind_of(node) == OP_STORE ? 1 : MAX_SOURCES;
}

// Of experts that were copied to another backend, only those in use hold values.
static bool is_partial_copy(const tensor *node, const tensor *operand) {
    void *buffer = root_of(operand)->buffer;
    return kind_of(node) == OP_EXPERT_PRODUCT && origin_of(operand) == WEIGHT &&
           ggml.backend_buffer_get_usage(buffer) != USAGE_WEIGHTS;
}

// All earlier nodes were finite, so only what comes from outside the graph can have brought a non-finite value in.
static bool put_non_finite_source(const tensor *node, bool is_late) {
    for (int index = 0; index < operand_count(node); index++) {
        const tensor *operand = node->src[index];
        origin from = operand ? origin_of(operand) : COMPUTED;
        if (from == COMPUTED || (is_late && from != WEIGHT)) continue;
        if (!can_read(operand) || is_partial_copy(node, operand)) continue;
        int64_t cells[2];
        // Without flash attention, the values' cache has its cells along the rows.
        bool is_transposed = is_product(node) && operand->nb[2] > operand->nb[1];
        if (from == STATE) {
            if (!find_non_finite_cells(operand, is_transposed, cells)) continue;
        } else {
            peak found = peak_of(operand);
            // A mask is an input that holds -inf.
            bool is_a_mask = from == INPUT && found.all == BITS_INFINITY && found.positive < BITS_INFINITY;
            if (found.all < BITS_INFINITY || is_a_mask || shares_memory(operand, node)) continue;
        }
        char name[NAME_BYTES];
        name_of(operand, name);
        put("\"source\":{");
        put_name("tensor", name);
        if (from == STATE) put("\"cells\":[%lld,%lld],", (long long)cells[0], (long long)cells[1]);
        put("\"origin\":\"%s\"},", from == STATE ? "state" : from == WEIGHT ? "weight" : "input");
        return true;
    }
    return false;
}

// Of the operands that are neither weights nor masks, and that the node has not overwritten.
static void put_input_peak(const tensor *node) {
    int32_t largest = -1;
    for (int index = 0; index < operand_count(node); index++) {
        const tensor *operand = node->src[index];
        char weight[NAME_BYTES];
        if (!operand || !can_read(operand) || is_from_weight(operand, weight) || shares_memory(operand, node)) continue;
        bool may_be_a_mask = index > 0 && !is_product(node);
        peak found = peak_of(operand);
        int32_t bits = may_be_a_mask ? found.positive : found.all;
        if (bits > largest) largest = bits;
    }
    put_bits("input", largest);
}

// `variable` is set to f32 meanwhile, unless it is NULL. It is changed in place, since setenv is not safe in threads.
static int32_t peak_in_f32(void *backend, tensor *product, char *variable) {
    char *bits_in_its_name = variable ? variable + strlen(variable) - 2 : NULL;
    int32_t precision = product->op_params[0];
    product->op_params[0] = PRECISION_F32;
    if (variable) memcpy(bits_in_its_name, "32", 2);
    int32_t bits = ggml.backend_graph_compute(backend, graph_of(product)) == 0 ? peak_of(product).all : -1;
    if (variable) memcpy(bits_in_its_name, "16", 2);
    product->op_params[0] = precision;
    ggml.backend_graph_compute(backend, graph_of(product));
    return bits;
}

int32_t peak_with_an_f32_accumulator(void *backend, tensor *product) {
    return peak_in_f32(backend, product, NULL);
}

static void put_wide_output(void *backend, tensor *product) {
    int32_t wide = peak_with_an_f32_accumulator(backend, product);
    char *variable = variable_that_forces_f16();
    if (wide >= BITS_INFINITY && variable) {
        wide = peak_in_f32(backend, product, variable);
        if (wide >= 0 && wide < BITS_INFINITY) put("\"forced_to_f16\":true,");
    }
    put_bits("wide_output", wide);
}

void report_fault(const measured_node *measured) {
    tensor *node = measured->node;
    char nearest_weight[NAME_BYTES];
    put("{\"fault\":{");
    put_name("op", ggml.op_desc(node));
    put_name("node", node->name);
    put_name("backend", ggml.backend_name(measured->backend));
    put_name("weight", measured->weight[0] ? measured->weight : NULL);
    put_name("nearest_weight", find_nearest_weight(measured->graph, node, nearest_weight) ? nearest_weight : NULL);
    put_name("output_type", ggml.type_name(node->type));
    if (!measured->is_late) put_input_peak(node);
    bool is_inherited = put_non_finite_source(node, measured->is_late);
    if (is_product(node)) put_name("product_type", ggml.type_name(node->src[0]->type));
    if (is_product(node) && !is_inherited && !measured->is_emulated) {
        put_wide_output(measured->backend, node);
        put_bits("hidden_sum", largest_block_sum(node));
    }
    if (kind_of(node) == OP_FLASH_ATTENTION && !is_inherited) put_bits("hidden_sum", largest_attention_sum(node));
    if (is_product(node) && avoids_cublas(node)) put("\"avoids_cublas\":true,");
    if (measured->ignores_the_flag) put("\"ignores_the_flag\":true,");
    put("\"output\":%d,\"clamped\":%s,\"emulated\":%s}}\n", measured->output.all,
        measured->is_clamped ? "true" : "false", measured->is_emulated ? "true" : "false");
    // A later node may abort the server on this very value.
    flush();
}
