#include "ggml.h"

#include <string.h>

#include "channel.h"
#include "scheduler.h"
#include "system.h"

struct ggml ggml;

static void *ggml_library;

static bool keep_library(void *library, void *address) {
    (void)address;
    ggml_library = library;
    return true;
}

void *ggml_symbol(const char *name) {
    // By what it holds and not by its name, which wheels and forks change.
    if (!ggml_library) {
        for_each_definition("ggml_backend_sched_graph_compute", ggml_backend_sched_graph_compute, keep_library);
    }
    return ggml_library ? symbol_in(ggml_library, name) : NULL;
}

// The name of the first that is missing, or NULL.
static const char *look_up_functions(void) {
#define LOOK_UP(result, name, parameters)   \
    ggml.name = ggml_symbol("ggml_" #name); \
    if (!ggml.name) return "ggml_" #name;
    GGML_FUNCTIONS(LOOK_UP)
#undef LOOK_UP
    return NULL;
}

static bool is_named(const char *name, const char *expected) {
    return name && strcmp(name, expected) == 0;
}

static size_t known_bytes_of(graph_head *graph) {
    // The list of nodes follows the struct. That has gained the counts of uses, and then the id.
    size_t bytes = (size_t)((char *)ggml.graph_nodes(graph) - (char *)graph);
    size_t up_to_the_id = offsetof(graph_head, rest);
    bool is_known = bytes >= up_to_the_id - 8 && bytes <= up_to_the_id + 8;
    if (!is_known || graph->node_count != ggml.graph_n_nodes(graph) || graph->nodes != ggml.graph_nodes(graph))
        return 0;
    return bytes < up_to_the_id ? bytes : up_to_the_id;
}

// Builds a small graph with ggml's own functions, and reads it back through our struct. Returns what differs, or NULL.
static const char *check_layout(void) {
    static _Alignas(64) float values[64];
    // No field is read before the size shows that all of them lie inside the object.
    if (ggml.tensor_overhead() != 368) return "a tensor's size";
    void *context = ggml.init((init_params){.mem_size = 1 << 16, .no_alloc = true});
    if (!context) return "a context";
    if (!is_named(ggml.type_name(TYPE_F32), "f32") || !is_named(ggml.type_name(TYPE_F16), "f16") ||
        !is_named(ggml.type_name(TYPE_BF16), "bf16")) {
        return "the numbers of types";
    }

    tensor *weights = ggml.new_tensor_2d(context, TYPE_F16, 8, 5);
    tensor *input = ggml.new_tensor_2d(context, TYPE_F32, 8, 3);
    tensor *product = ggml.mul_mat(context, weights, input);
    tensor *view = ggml.view_1d(context, input, 4, 16);
    if (weights->type != TYPE_F16 || input->type != TYPE_F32) return "a tensor's type";
    if (product->ne[0] != 5 || product->ne[1] != 3 || product->ne[3] != 1) return "a tensor's shape";
    if (product->nb[0] != 4 || product->nb[1] != 20 || product->nb[3] != 60) return "a tensor's strides";
    if (product->src[0] != weights || product->src[1] != input || product->src[2]) return "a tensor's sources";
    if (view->view_src != input || view->view_offs != 16) return "a view";
    if (ggml.get_name(view) != view->name) return "a tensor's name";
    if (product->op <= 0 || product->op > 64 || !is_named(ggml.op_name(product->op), "MUL_MAT")) return "a tensor's op";

    void *buffer = ggml.backend_cpu_buffer_from_ptr(values, sizeof values);
    ggml.backend_tensor_alloc(buffer, input, values);
    if (input->buffer != buffer || input->data != values || ggml.get_data(input) != values) return "a tensor's data";
    ggml.set_input(input);
    if (input->flags != FLAG_INPUT) return "a tensor's flags";

    // llama.cpp 1.0 has only the first, and older releases only the second.
    void (*set_precision)(tensor *, int) = ggml_symbol("ggml_prec_set_acc");
    if (!set_precision) set_precision = ggml_symbol("ggml_mul_mat_set_prec");
    if (set_precision) set_precision(product, PRECISION_F32);
    if (product->op_params[0] != PRECISION_F32) return "a product's precision flag";

    ggml.slice = ggml.new_graph_custom(context, 16, false);
    ggml.build_forward_expand(ggml.slice, product);
    if (ggml.graph_n_nodes(ggml.slice) != 1 || ggml.graph_node(ggml.slice, 0) != product) return "a graph";
    if (product->flags & ~FLAG_COMPUTE) return "a computed node's flags";
    ggml.marks_computed_nodes = product->flags == FLAG_COMPUTE;
    ggml.graph_bytes = known_bytes_of(ggml.slice);
    return NULL;
}

static bool check_all(void) {
    const char *missing = look_up_functions();
    if (missing) {
        refuse("its ggml does not export %s", missing);
        return false;
    }
    const char *different = check_layout();
    if (different) refuse("its ggml lays out %s in a way that this vdiag does not know", different);
    return !different;
}

bool ggml_is_as_expected(void) {
    static bool is_checked, is_as_expected;
    if (!is_checked) is_as_expected = check_all();
    is_checked = true;
    return is_as_expected;
}

void *graph_of(tensor *node) {
    ggml.graph_clear(ggml.slice);
    ggml.graph_add_node(ggml.slice, node);
    return ggml.slice;
}
