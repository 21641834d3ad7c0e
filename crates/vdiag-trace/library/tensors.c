#include "tensors.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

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
    char *value = getenv("GGML_CUDA_CUBLAS_COMPUTE_TYPE");
    return value && (strcasecmp(value, "f16") == 0 || strcasecmp(value, "fp16") == 0) ? value : NULL;
}
