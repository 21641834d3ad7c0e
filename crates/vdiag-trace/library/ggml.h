// The little of ggml that the tracer uses. It is looked up and checked in the running server, so no header is needed.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_SOURCES = 10, NAME_BYTES = 64 };
enum { TYPE_F32 = 0, TYPE_F16 = 1, TYPE_I32 = 26, TYPE_BF16 = 30 };
enum { FLAG_INPUT = 1, FLAG_COMPUTE = 16 };
enum { PRECISION_F32 = 10, PRECISION_BF16 = 15 };
enum { USAGE_ANY = 0, USAGE_WEIGHTS = 1 };

typedef struct tensor {
    int32_t type;
    void *buffer;
    int64_t ne[4]; // elements in each dimension
    size_t nb[4];  // strides in bytes
    int32_t op;
    int32_t op_params[16];
    int32_t flags;
    struct tensor *src[MAX_SOURCES];
    struct tensor *view_src;
    size_t view_offs;
    void *data;
    char name[NAME_BYTES];
} tensor;

typedef struct {
    size_t mem_size;
    void *mem_buffer;
    bool no_alloc;
} init_params;

// A graph's first fields, with room for the others. Later releases end in an id, which a part of a graph must not have.
typedef struct {
    int size, node_count, leaf_count;
    tensor **nodes;
    char up_to_the_id[64];
    char rest[40];
} graph_head;

typedef bool eval_callback(tensor *node, bool is_asking, void *user_data);

// The result, the name without `ggml_`, and the parameters.
#define GGML_FUNCTIONS(F)                                                 \
    F(size_t, tensor_overhead, (void))                                    \
    F(void *, init, (init_params))                                        \
    F(tensor *, new_tensor_2d, (void *, int, int64_t, int64_t))           \
    F(tensor *, mul_mat, (void *, tensor *, tensor *))                    \
    F(tensor *, view_1d, (void *, tensor *, int64_t, size_t))             \
    F(void, set_input, (tensor *))                                        \
    F(void *, get_data, (const tensor *))                                 \
    F(const char *, get_name, (const tensor *))                           \
    F(const char *, op_name, (int))                                       \
    F(const char *, op_desc, (const tensor *))                            \
    F(const char *, type_name, (int))                                     \
    F(size_t, type_size, (int))                                           \
    F(int64_t, blck_size, (int))                                          \
    F(size_t, nbytes, (const tensor *))                                   \
    F(void *, new_graph_custom, (void *, size_t, bool))                   \
    F(void, build_forward_expand, (void *, tensor *))                     \
    F(void, graph_clear, (void *))                                        \
    F(void, graph_add_node, (void *, tensor *))                           \
    F(int, graph_n_nodes, (void *))                                       \
    F(tensor *, graph_node, (void *, int))                                \
    F(void *, backend_cpu_buffer_from_ptr, (void *, size_t))              \
    F(int, backend_tensor_alloc, (void *, tensor *, void *))              \
    F(void, backend_tensor_get, (const tensor *, void *, size_t, size_t)) \
    F(void, backend_tensor_set, (tensor *, const void *, size_t, size_t)) \
    F(void, fp32_to_fp16_row, (const float *, uint16_t *, int64_t))       \
    F(tensor **, graph_nodes, (void *))                                   \
    F(int, backend_sched_get_n_backends, (void *))                        \
    F(void *, backend_sched_get_backend, (void *, int))                   \
    F(bool, backend_buffer_is_host, (void *))                             \
    F(int, backend_buffer_get_usage, (void *))                            \
    F(const char *, backend_buffer_name, (void *))                        \
    F(const char *, backend_name, (void *))                               \
    F(void *, backend_guid, (void *))                                     \
    F(void, backend_synchronize, (void *))                                \
    F(int, backend_graph_compute, (void *, void *))                       \
    F(int, backend_graph_compute_async, (void *, void *))                 \
    F(void *, backend_dev_init, (void *, const char *))                   \
    F(size_t, backend_reg_dev_count, (void *))                            \
    F(void *, backend_reg_dev_get, (void *, size_t))                      \
    F(void *, backend_sched_get_tensor_backend, (void *, tensor *))       \
    F(void, backend_sched_set_eval_callback, (void *, eval_callback *, void *))

struct ggml {
#define FIELD(result, name, parameters) result(*name) parameters;
    GGML_FUNCTIONS(FIELD)
#undef FIELD
    // Whether nodes without FLAG_COMPUTE are left out.
    bool marks_computed_nodes;
    // How many bytes of a graph's struct make a part of it. 0 if its layout is not known.
    size_t graph_bytes;
    // A graph of our own, for running one node.
    void *slice;
};

extern struct ggml ggml;

// NULL if no shared ggml is loaded, or if it lacks the symbol.
void *ggml_symbol(const char *name);

// Fills in `ggml` and checks its layout, once. On any doubt it tells vdiag why, and returns false.
bool ggml_is_as_expected(void);

// A graph that holds only `node`. It lasts until the next call.
void *graph_of(tensor *node);
