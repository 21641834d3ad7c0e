// The way into a program that hides its scheduler and loads its backends at run time, as Ollama does.
// GGML_BACKEND_PATH loads this library as one more backend, which has no devices and wraps those of the others.

#include "backend.h"

#include "channel.h"
#include "ggml.h"
#include "scheduler.h"
#include "segments.h"
#include "system.h"
#include "tensors.h"
#include "tracer.h"

EXPORTED void *ggml_backend_init(void);

typedef void *init_backend(void *device, const char *parameters);

enum { SLOTS = 24, MOST_WRAPPED = 128 };

// The places of the two functions in a backend and in a device, which change from release to release.
static size_t compute_slot, init_slot;

// The functions that were replaced: by device, and by the id of a kind of backend.
static struct {
    void *owner;
    void *function;
} originals[MOST_WRAPPED];

// What ggml expects of a backend's library: a version, and four functions.
static struct {
    int api_version;
    void *functions[8];
} registry;

static void *original_of(void *owner) {
    for (size_t index = 0; index < MOST_WRAPPED; index++) {
        if (originals[index].owner == owner) return originals[index].function;
    }
    return NULL;
}

static void wrap(void *owner, void **slot, void *wrapper) {
    if (*slot == wrapper) return;
    size_t index = 0;
    while (index < MOST_WRAPPED && originals[index].owner && originals[index].owner != owner) index++;
    if (!owner || index == MOST_WRAPPED || (originals[index].owner && originals[index].function != *slot)) {
        refuse("%s", "its backends cannot be told apart");
        return;
    }
    originals[index].function = *slot;
    originals[index].owner = owner;
    *slot = wrapper;
}

// Whether scheduler.c waits for its graph's parts to come by.
static _Thread_local bool takes_segments;

static bool can_make_segments(void) {
    if (!ggml.graph_bytes) refuse("%s", "its ggml lays out a graph in a way that this vdiag does not know");
    return ggml.graph_bytes;
}

static int traced_compute(void *backend, void *graph, int batch_size) {
    backend_call call = {original_of(ggml.backend_guid(backend)), backend, graph, batch_size};
    if (takes_segments) {
        takes_segments = false;
        int status = compute_in_segments(&call);
        takes_segments = true;
        return status;
    }
    // scheduler.c has this graph already, or the tracer is running a node again.
    if (!enter()) return call.compute(backend, graph, batch_size);
    bool is_traced = begin_graph(graph, false);
    int status = !is_traced                                 ? call.compute(backend, graph, batch_size)
                 : checks_segments() && can_make_segments() ? compute_in_segments(&call)
                                                            : compute_node_by_node(&call, 0, ggml.graph_n_nodes(graph));
    if (is_traced) end_graph();
    leave();
    return status;
}

static void *traced_init(void *device, const char *parameters) {
    void **backend = ((init_backend *)original_of(device))(device, parameters);
    bool is_outermost = enter();
    if (backend) wrap(ggml.backend_guid(backend), &backend[compute_slot], traced_compute);
    if (is_outermost) leave();
    return backend;
}

// clang-format off
#define EACH_SLOT(F) \
    F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) \
    F(12) F(13) F(14) F(15) F(16) F(17) F(18) F(19) F(20) F(21) F(22) F(23)
// clang-format on
#define DEFINE_STUB(number)             \
    static size_t stub_##number(void) { \
        return number;                  \
    }
#define NAME_STUB(number) stub_##number,
EACH_SLOT(DEFINE_STUB)

// ggml is handed a backend and a device in which each function returns its own place.
static bool find_slots(void) {
    void *stubs[SLOTS] = {EACH_SLOT(NAME_STUB)};
    compute_slot = (size_t)ggml.backend_graph_compute_async(stubs, ggml.slice);
    init_slot = (size_t)ggml.backend_dev_init(stubs, NULL);
    bool are_found = compute_slot > 0 && compute_slot < SLOTS && init_slot > 0 && init_slot < SLOTS;
    if (!are_found) refuse("%s", "its ggml lays out a backend in a way that this vdiag does not know");
    return are_found;
}

bool begin_segments(void *scheduler) {
    if (!can_make_segments() || !find_slots()) return false;
    for (int index = 0; index < ggml.backend_sched_get_n_backends(scheduler); index++) {
        void **backend = ggml.backend_sched_get_backend(scheduler, index);
        wrap(ggml.backend_guid(backend), &backend[compute_slot], traced_compute);
    }
    return takes_segments = true;
}

void end_segments(void) {
    takes_segments = false;
}

static void wrap_devices(int *other) {
    registry.api_version = *other;
    for (size_t index = 0; index < ggml.backend_reg_dev_count(other); index++) {
        void **device = ggml.backend_reg_dev_get(other, index);
        wrap(device, &device[init_slot], traced_init);
    }
}

static bool wrap_a_loaded_backend(void *library, void *address) {
    // A build for another CPU may still be loaded from when ggml compared them, and must not run.
    int (*score)(void) = symbol_in(library, "ggml_backend_score");
    int *other = score && score() == 0 ? NULL : ((int *(*)(void))address)();
    if (other) wrap_devices(other);
    return false;
}

static bool wrap_the_linked_backends(void *library, void *count) {
    int *(*get)(size_t) = symbol_in(library, "ggml_backend_reg_get");
    for (size_t index = 0; get && index < ((size_t(*)(void))count)(); index++) wrap_devices(get(index));
    return true;
}

static const char *own_name(void) {
    return "vdiag-trace";
}

// ggml calls this after each folder of backends that it loads.
void *ggml_backend_init(void) {
    bool is_outermost = enter();
    if (!ggml_symbol("ggml_init")) {
        // A later folder may still bring one.
        announce("\"no-shared-ggml\"\n");
    } else if (channel_is_open() && ggml_is_as_expected() && find_slots()) {
        redirect_imports("ggml_backend_sched_graph_compute", ggml_backend_sched_graph_compute);
        redirect_imports("ggml_backend_sched_graph_compute_async", ggml_backend_sched_graph_compute_async);
        for_each_definition("ggml_backend_init", ggml_backend_init, wrap_a_loaded_backend);
        if (!registry.api_version) for_each_definition("ggml_backend_reg_count", NULL, wrap_the_linked_backends);
    }
    // The others give no devices and no extensions.
    for (size_t index = 0; index < 8; index++) registry.functions[index] = index ? (void *)stub_0 : (void *)own_name;
    if (is_outermost) leave();
    return registry.api_version ? &registry : NULL;
}
