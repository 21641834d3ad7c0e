// Makes one kernel of a ggml backend return finite but wrong numbers. For tests only.
//
//     WRONG_KERNEL=backend=BLAS,op=MUL_MAT,weight=blk.5.ffn_down,kind=scale,amount=2 LD_PRELOAD=wrong_kernel.so ...
//
// WRONG_KERNEL holds these, with commas between them. Only contiguous f32 results are changed.
//
//     backend             BLAS (the default, which takes products of 32 rows or more), CUDA, Vulkan, or CPU for Ollama
//     op                  as ggml_op_desc names it; MUL_MAT by default
//     weight, type        part of the name of any operand, and the type of the first
//     min_rows, max_rows  of the result
//     fused               with 1, only if the backend gets the node in one call with its first operand
//     kind                scale (the default), noise, last-rows, last-columns or swap-pairs
//     amount              the factor, the relative size of the noise, or how many rows or columns are zeroed
//
// It replaces `graph_compute` while a backend is being made, so it lies below a tracer that comes by either way in.
#define _GNU_SOURCE

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TYPE_F32 = 0, SLOTS = 16 };

typedef struct tensor {
    int32_t type;
    void *buffer;
    int64_t ne[4];
    size_t nb[4];
    int32_t op, op_params[16], flags;
    struct tensor *src[10], *view_src;
    size_t view_offs;
    void *data;
    char name[64];
} tensor;

// A copy of the graph with fewer nodes keeps ggml's use counts, and so its fused kernels. b5649's graph is one pointer
// shorter, so there 8 bytes after it are copied too, and never used.
typedef struct {
    int size, n_nodes, n_leafs;
    tensor **nodes;
    void *others[7];
    int order;
    uint64_t uid; // only in later releases, where 0 means "not seen before"
} graph;

// Only Ollama 0.24 has the third parameter.
typedef int graph_compute(void *backend, graph *nodes, int batch_size);

static struct {
    const char *backend, *op, *weight, *type, *kind;
    double amount;
    long min_rows, max_rows;
    bool is_planted, only_if_fused;
} fault = {.backend = "BLAS", .op = "MUL_MAT", .kind = "scale", .amount = 2, .max_rows = INT32_MAX};

static struct {
    const char *(*op_desc)(const tensor *);
    const char *(*type_name)(int);
    bool (*is_contiguous)(const tensor *);
    size_t (*nbytes)(const tensor *);
    void (*backend_tensor_get)(const tensor *, void *, size_t, size_t);
    void (*backend_tensor_set)(tensor *, const void *, size_t, size_t);
    void (*backend_synchronize)(void *);
    int (*backend_graph_compute_async)(void *, void *);
} ggml;

static graph_compute *real_compute;

static _Noreturn void fail(const char *problem, const char *detail) {
    fprintf(stderr, "wrong_kernel: %s: %s\n", problem, detail);
    exit(2);
}

static bool equal(const char *one, const char *other) {
    return strcmp(one, other) == 0;
}

__attribute__((constructor)) static void read_settings(void) {
    const char *variable = getenv("WRONG_KERNEL");
    if (!variable) return;
    fault.is_planted = true;
    for (char *rest = strdup(variable), *value; (value = strsep(&rest, ","));) {
        const char *key = strsep(&value, "=");
        if (!value) fail("a setting has no value", key);
        if (equal(key, "backend")) fault.backend = value;
        else if (equal(key, "op")) fault.op = value;
        else if (equal(key, "weight")) fault.weight = value;
        else if (equal(key, "type")) fault.type = value;
        else if (equal(key, "kind")) fault.kind = value;
        else if (equal(key, "amount")) fault.amount = atof(value);
        else if (equal(key, "min_rows")) fault.min_rows = atol(value);
        else if (equal(key, "max_rows")) fault.max_rows = atol(value);
        else if (equal(key, "fused")) fault.only_if_fused = equal(value, "1");
        else fail("unknown setting", key);
    }
}

typedef struct {
    int to_skip;
    char path[4096];
} nth_library;

static int copy_path(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    nth_library *nth = data;
    if (nth->to_skip-- > 0) return 0;
    snprintf(nth->path, sizeof nth->path, "%s", info->dlpi_name);
    return 1;
}

// RTLD_NEXT would miss the backends that are loaded at run time.
static void *look_up(const char *symbol, const void *ours) {
    for (int index = 1;; index++) {
        nth_library nth = {.to_skip = index};
        if (!dl_iterate_phdr(copy_path, &nth)) fail("no library exports", symbol);
        void *library = dlopen(nth.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!library) continue;
        // A build for another CPU may still be loaded, and must not run.
        int (*score)(void) = dlsym(library, "ggml_backend_score");
        void *address = score && score() == 0 ? NULL : dlsym(library, symbol);
        dlclose(library);
        if (address && address != ours) return address;
    }
}

static bool reads(const tensor *node, const char *weight) {
    for (int index = 0; index < 10 && node->src[index]; index++) {
        if (strstr(node->src[index]->name, weight)) return true;
    }
    return false;
}

static bool is_hit(const graph *all, int index) {
    const tensor *node = all->nodes[index];
    int64_t rows = node->ne[1] * node->ne[2] * node->ne[3];
    if (!equal(ggml.op_desc(node), fault.op) || node->type != TYPE_F32 || !ggml.is_contiguous(node)) return false;
    if (rows == 0 || rows < fault.min_rows || rows > fault.max_rows) return false;
    if (fault.weight && !reads(node, fault.weight)) return false;
    if (fault.type && !equal(ggml.type_name(node->src[0]->type), fault.type)) return false;
    // A backend can fuse two nodes only if it is handed both at once.
    return !fault.only_if_fused || (index > 0 && all->nodes[index - 1] == node->src[0]);
}

// From -1 to 1, and the same on every run.
static float noise_at(uint64_t place) {
    place = (place + 1) * 0x9E3779B97F4A7C15;
    place = (place ^ place >> 31) * 0xBF58476D1CE4E5B9;
    return (float)(place >> 40) / (1 << 23) - 1;
}

static void corrupt_row(float *row, int64_t width, int64_t index, int64_t rows) {
    int64_t count = (int64_t)fault.amount;
    for (int64_t column = 0; column < width; column++) {
        if (equal(fault.kind, "scale")) {
            row[column] *= (float)fault.amount;
        } else if (equal(fault.kind, "noise")) {
            row[column] *= 1 + (float)fault.amount * noise_at((uint64_t)(index * width + column));
        } else if (equal(fault.kind, "last-columns")) {
            if (column >= width - count) row[column] = 0;
        } else if (equal(fault.kind, "last-rows")) {
            if (index >= rows - count) row[column] = 0;
        } else if (equal(fault.kind, "swap-pairs")) {
            if (column % 2 == 0) continue;
            float before = row[column - 1];
            row[column - 1] = row[column];
            row[column] = before;
        } else {
            fail("unknown kind", fault.kind);
        }
    }
}

static void corrupt(tensor *node) {
    static bool is_announced;
    if (!is_announced) fprintf(stderr, "wrong_kernel: first hit at %s \"%s\"\n", fault.op, node->name);
    is_announced = true;

    size_t bytes = ggml.nbytes(node);
    float *values = malloc(bytes);
    if (!values) fail("out of memory", node->name);
    ggml.backend_tensor_get(node, values, 0, bytes);
    int64_t width = node->ne[0], rows = node->ne[1] * node->ne[2] * node->ne[3];
    for (int64_t index = 0; index < rows; index++) corrupt_row(values + index * width, width, index, rows);
    ggml.backend_tensor_set(node, values, 0, bytes);
    free(values);
}

static int compute_part(void *backend, const graph *all, int first, int end, int batch_size) {
    graph part = {0};
    memcpy(&part, all, offsetof(graph, uid));
    part.nodes += first;
    part.n_nodes = end - first;
    return real_compute(backend, &part, batch_size);
}

static int wrong_compute(void *backend, graph *all, int batch_size) {
    int first = 0;
    for (int index = 0; index < all->n_nodes; index++) {
        if (!is_hit(all, index)) continue;
        int status = compute_part(backend, all, first, index + 1, batch_size);
        if (status != 0) return status;
        ggml.backend_synchronize(backend);
        corrupt(all->nodes[index]);
        first = index + 1;
    }
    if (first == 0) return real_compute(backend, all, batch_size);
    return first < all->n_nodes ? compute_part(backend, all, first, all->n_nodes, batch_size) : 0;
}

// clang-format off
#define EACH_SLOT(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) F(12) F(13) F(14) F(15)
#define DEFINE_STUB(number) static int stub_##number(void) { return number; }
#define NAME_STUB(number) stub_##number,
EACH_SLOT(DEFINE_STUB)
// clang-format on

static void *plant(const char *name, void **backend) {
    if (!backend || !fault.is_planted || !equal(name, fault.backend)) return backend;
#define LOOK_UP(function) ggml.function = look_up("ggml_" #function, NULL)
    LOOK_UP(op_desc);
    LOOK_UP(type_name);
    LOOK_UP(is_contiguous);
    LOOK_UP(nbytes);
    LOOK_UP(backend_tensor_get);
    LOOK_UP(backend_tensor_set);
    LOOK_UP(backend_synchronize);
    LOOK_UP(backend_graph_compute_async);
    // The place of `graph_compute` changes from release to release. Each stub returns its own.
    void *stubs[SLOTS] = {EACH_SLOT(NAME_STUB)};
    int slot = ggml.backend_graph_compute_async(stubs, NULL);
    real_compute = backend[slot];
    backend[slot] = wrong_compute;
    return backend;
}

// A device makes its backends with these exported functions, so a preloaded library can stand in for them. Only
// those of a GPU take an argument; the others ignore it.
#define STAND_IN(function, name)                                       \
    void *function(size_t device) {                                    \
        void *(*real)(size_t) = look_up(#function, (void *)function);  \
        return plant(name, real(device));                              \
    }
STAND_IN(ggml_backend_blas_init, "BLAS")
STAND_IN(ggml_backend_cpu_init, "CPU")
STAND_IN(ggml_backend_cuda_init, "CUDA")
STAND_IN(ggml_backend_vk_init, "Vulkan")
