// Finds a fault that a backend has only when it fuses nodes, which it cannot do while it gets them one at a time.
//
// Each segment runs twice from the same operands: whole, and node by node under the usual checks. Both must leave the
// same.
#pragma once

#include "wrong_result.h"

// Ollama 0.24 has the third parameter. It is harmless to pass where there is none.
typedef int graph_compute(void *backend, void *graph, int batch_size);

// One backend's part of a graph, and how to run it.
typedef struct {
    graph_compute *compute;
    void *backend;
    void *graph;
    int batch_size;
} backend_call;

bool checks_segments(void);

// Traces the nodes from `first` up to `end`. These two return ggml's status.
int compute_node_by_node(const backend_call *call, int first, int end);

int compute_in_segments(const backend_call *call);
