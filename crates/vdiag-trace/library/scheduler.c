#include "scheduler.h"

#include "backend.h"
#include "ggml.h"
#include "segments.h"
#include "tensors.h"
#include "tracer.h"

enum { STATUS_FAILED = -1 };

// The scheduler asks whether to stop at a node, runs up to it, and calls again.
static bool on_node(tensor *node, bool is_asking, void *scheduler) {
    if (!is_computed(node)) return !is_asking;
    (is_asking ? before_node : after_node)(node, ggml.backend_sched_get_tensor_backend(scheduler, node));
    return true;
}

static int trace(const char *name, void *scheduler, void *graph) {
    // One of the two functions calls the other.
    bool is_outermost = enter();
    int (*compute)(void *, void *) = ggml_symbol(name);
    bool is_traced = compute && is_outermost && begin_graph(graph, true);
    // libllama sets its own callback, usually none, for each new graph.
    bool is_in_segments = is_traced && checks_segments() && begin_segments(scheduler);
    if (is_traced) ggml.backend_sched_set_eval_callback(scheduler, is_in_segments ? NULL : on_node, scheduler);
    int status = compute ? compute(scheduler, graph) : STATUS_FAILED;
    if (is_in_segments) end_segments();
    if (is_traced) {
        ggml.backend_sched_set_eval_callback(scheduler, NULL, NULL);
        end_graph();
    }
    if (is_outermost) leave();
    return status;
}

int ggml_backend_sched_graph_compute(void *scheduler, void *graph) {
    return trace("ggml_backend_sched_graph_compute", scheduler, graph);
}

int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph) {
    return trace("ggml_backend_sched_graph_compute_async", scheduler, graph);
}
