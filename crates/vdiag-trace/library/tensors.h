// What a node does and where its operands come from, without knowing any model.
#pragma once

#include "ggml.h"

typedef enum {
    OP_OTHER = 1,
    OP_VIEW,
    OP_PRODUCT,
    OP_EXPERT_PRODUCT,
    OP_STORE,
    OP_CONTIGUOUS,
    OP_SSM_SCAN,
    OP_DELTA_NET,
    OP_FLASH_ATTENTION,
    OP_SOFTMAX,
    OP_ADD,
    OP_GLU,
} op_kind;

typedef enum {
    // An earlier node made it.
    COMPUTED,
    WEIGHT,
    // The KV cache or a recurrent state, which outlives the graph.
    STATE,
    // The server put it there, as it does pixels, embeddings and masks.
    INPUT,
} origin;

// A node's place in its graph.
typedef struct {
    void *graph;
    int index;
} position;

// The node that comes `steps` later in the graph, or NULL.
tensor *node_after(position at, int steps);

op_kind kind_of(const tensor *node);

bool is_product(const tensor *node);

// False for views, for empty nodes, and for those that the graph lists and leaves out.
bool is_computed(const tensor *node);

// The tensor that owns the memory.
const tensor *root_of(const tensor *operand);

origin origin_of(const tensor *operand);

// The root's name, without what the scheduler adds to a copy on another backend, or the experts' cache to a weight.
void name_of(const tensor *operand, char name[NAME_BYTES]);

// Whether `operand` is a weight, or a rearranged copy of one. If so, `name` gets its name.
bool is_from_weight(const tensor *operand, char name[NAME_BYTES]);

bool is_cpu(const char *backend);

bool is_vulkan(const char *backend);

// The value of GGML_CUDA_CUBLAS_COMPUTE_TYPE if it asks for f16, which beats a product's flag for f32. Otherwise NULL.
char *variable_that_forces_f16(void);

// By the name that ggml_op_name gives.
bool is_op(const tensor *node, const char *name);

// `list` has whole names, with commas between them.
bool is_listed(const char *name, const char *list);

// Which operand of a product is the weight, or -1. In a convolution it is the second.
int find_weight(const tensor *product, char name[NAME_BYTES]);

// Whether any operand of `node` is a weight. If so, `name` gets the name of the first.
bool find_any_weight(const tensor *node, char name[NAME_BYTES]);

// The last weight up to the node, or else the first after it. Its name tells which part of the model this is.
bool find_nearest_weight(void *graph, const tensor *node, char name[NAME_BYTES]);

// A store's own result is the whole cache, with its stale cells. This is what it stores, or else the node itself.
const tensor *values_of(const tensor *node);

// After the outputs of a recurrence come slots for states, of which some stay unwritten. This counts the outputs.
int64_t written_values_of(const tensor *node);

bool shares_memory(const tensor *a, const tensor *b);
