// A ggml that the tracer must refuse, and with -DPROGRAM a program that runs one graph on it.
// With -DCOMPLETE it has every symbol and another tensor layout. Without, it lacks symbols.
#include <stdio.h>
#include <stdlib.h>

#ifdef PROGRAM

int ggml_backend_sched_graph_compute(void *scheduler, void *graph);

int main(void) {
    int first = ggml_backend_sched_graph_compute(NULL, NULL);
    printf("The graphs gave %d and %d.\n", first, ggml_backend_sched_graph_compute(NULL, NULL));
}

#else

int ggml_backend_sched_graph_compute(void *scheduler, void *graph) {
    return 42;
}

#ifdef COMPLETE
#include "ggml.h"
// Any other call would have crashed a real server with this layout.
#define DEFINE(result, name, parameters)                                \
    size_t ggml_##name(void) {                                          \
        if (__builtin_strcmp(#name, "tensor_overhead") != 0) abort();   \
        return 432;                                                     \
    }
GGML_FUNCTIONS(DEFINE)
#endif

#endif
