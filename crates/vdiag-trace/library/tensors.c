#include "tensors.h"

#include "system.h"

#include <stdlib.h>
#include <string.h>

static op_kind kind_by_name(const char *name) {
    static const struct {
        const char *name;
        op_kind kind;
    } known[] = {
        {"NONE", OP_VIEW},
        {"VIEW", OP_VIEW},
        {"RESHAPE", OP_VIEW},
        {"PERMUTE", OP_VIEW},
        {"TRANSPOSE", OP_VIEW},
        {"MUL_MAT", OP_PRODUCT},
        {"CPY", OP_STORE},
        {"SET_ROWS", OP_STORE},
        {"MUL_MAT_ID", OP_EXPERT_PRODUCT},
        {"DUP", OP_CONTIGUOUS},
        {"CONT", OP_CONTIGUOUS},
        {"SSM_SCAN", OP_SSM_SCAN},
        {"GATED_DELTA_NET", OP_DELTA_NET},
        {"FLASH_ATTN_EXT", OP_FLASH_ATTENTION},
        {"SOFT_MAX", OP_SOFTMAX},
        {"ADD", OP_ADD},
        {"GLU", OP_GLU},
    };
    for (size_t index = 0; index < sizeof known / sizeof *known; index++) {
        if (strcmp(name, known[index].name) == 0) return known[index].kind;
    }
    return OP_OTHER;
}

tensor *node_after(position at, int steps) {
    return at.index + steps < ggml.graph_n_nodes(at.graph) ? ggml.graph_node(at.graph, at.index + steps) : NULL;
}

op_kind kind_of(const tensor *node) {
    // The numbers of ops change from release to release, and their names do not.
    static op_kind kinds[256];
    if (node->op < 0 || node->op >= 256) return OP_OTHER;
    if (!kinds[node->op]) kinds[node->op] = kind_by_name(ggml.op_name(node->op));
    return kinds[node->op];
}

bool is_product(const tensor *node) {
    return kind_of(node) == OP_PRODUCT || kind_of(node) == OP_EXPERT_PRODUCT;
}

bool is_computed(const tensor *node) {
    bool is_empty = !node->ne[0] || !node->ne[1] || !node->ne[2] || !node->ne[3];
    bool is_left_out = ggml.marks_computed_nodes && !(node->flags & FLAG_COMPUTE);
    return !is_empty && !is_left_out && kind_of(node) != OP_VIEW;
}

const tensor *root_of(const tensor *operand) {
    return operand->view_src ? operand->view_src : operand;
}

// The scheduler calls a copy `BACKEND#NAME#NUMBER`.
static bool is_copy(const tensor *root) {
    return root->op == 0 && strchr(root->name, '#');
}

void name_of(const tensor *operand, char name[NAME_BYTES]) {
    static const char CACHED[] = "moe_cache.";
    const tensor *root = root_of(operand);
    const char *start = is_copy(root) ? strchr(root->name, '#') + 1 : root->name;
    // Many layers share the root of --moe-cache-mib's weights, so only the view names the right one.
    if (strncmp(operand->name, CACHED, strlen(CACHED)) == 0) start = operand->name + strlen(CACHED);
    size_t length = is_copy(root) ? strcspn(start, "# ") : strnlen(start, NAME_BYTES - 1);
    memcpy(name, start, length);
    name[length] = 0;
}

// Only its name is left of the original.
static origin origin_of_copy(const tensor *root) {
    char name[NAME_BYTES];
    name_of(root, name);
    if (strstr(name, ".weight") || strstr(name, ".bias")) return WEIGHT;
    return strncmp(name, "cache_", 6) == 0 ? STATE : INPUT;
}

origin origin_of(const tensor *operand) {
    const tensor *root = root_of(operand);
    if (root->op != 0 || !root->buffer) return COMPUTED;
    if (is_copy(root)) return origin_of_copy(root);
    int usage = ggml.backend_buffer_get_usage(root->buffer);
    if (usage == USAGE_WEIGHTS) return WEIGHT;
    // Ollama's engine names no cache. Its inputs have buffers of their own too, but are read whole.
    return usage == USAGE_ANY && operand != root && !(root->flags & FLAG_INPUT) ? STATE : INPUT;
}

bool is_from_weight(const tensor *operand, char name[NAME_BYTES]) {
    for (int steps = 0; steps < 4 && operand; steps++) {
        if (origin_of(operand) == WEIGHT) {
            name_of(operand, name);
            return true;
        }
        const tensor *root = root_of(operand);
        operand = kind_of(root) == OP_CONTIGUOUS || kind_of(root) == OP_STORE ? root->src[0] : NULL;
    }
    return false;
}

bool is_cpu(const char *backend) {
    return strcmp(backend, "CPU") == 0 || strcmp(backend, "BLAS") == 0;
}

bool is_vulkan(const char *backend) {
    return strncmp(backend, "Vulkan", 6) == 0;
}

char *variable_that_forces_f16(void) {
    char *value = variable_of_the_program("GGML_CUDA_CUBLAS_COMPUTE_TYPE");
    return value && is_listed(value, "f16,F16,fp16,FP16,Fp16,fP16") ? value : NULL;
}

bool is_op(const tensor *node, const char *name) {
    return strcmp(ggml.op_name(node->op), name) == 0;
}

bool is_listed(const char *name, const char *list) {
    while (list && *list) {
        size_t length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0) return true;
        list += length + (list[length] == ',');
    }
    return false;
}

int find_weight(const tensor *product, char name[NAME_BYTES]) {
    return is_from_weight(product->src[0], name) ? 0 : is_from_weight(product->src[1], name) ? 1 : -1;
}

bool find_any_weight(const tensor *node, char name[NAME_BYTES]) {
    for (int index = 0; index < MAX_SOURCES; index++) {
        if (node->src[index] && is_from_weight(node->src[index], name)) return true;
    }
    return false;
}

bool find_nearest_weight(void *graph, const tensor *node, char name[NAME_BYTES]) {
    bool is_found = false;
    bool is_past = false;
    for (int index = 0; index < ggml.graph_n_nodes(graph) && !(is_found && is_past); index++) {
        const tensor *other = ggml.graph_node(graph, index);
        for (int source = 0; source < MAX_SOURCES; source++) {
            is_found |= other->src[source] && is_from_weight(other->src[source], name);
        }
        is_past |= other == node;
    }
    return is_found;
}

const tensor *values_of(const tensor *node) {
    return kind_of(node) == OP_STORE ? node->src[0] : node;
}

static int64_t count_of(const tensor *values) {
    return values->ne[0] * values->ne[1] * values->ne[2] * values->ne[3];
}

int64_t written_values_of(const tensor *node) {
    const tensor *shaped_alike = kind_of(node) == OP_SSM_SCAN    ? node->src[1]
                                 : kind_of(node) == OP_DELTA_NET ? node->src[2]
                                                                 : NULL;
    return shaped_alike && count_of(shaped_alike) <= count_of(node) ? count_of(shaped_alike) : count_of(node);
}

bool shares_memory(const tensor *a, const tensor *b) {
    const char *start_a = a->data;
    const char *start_b = b->data;
    bool is_same_buffer = root_of(a)->buffer == root_of(b)->buffer;
    return is_same_buffer && start_a < start_b + ggml.nbytes(b) && start_b < start_a + ggml.nbytes(a);
}
