// Measures a graph node by node. Both ways into a server, scheduler.c and backend.c, come here.
#pragma once

#include "ggml.h"

// One thread at a time may use the library. False if this thread is in it already.
bool enter(void);
void leave(void);

// Whether to trace the graph. If so, `end_graph` must follow. A graph that is not whole is one backend's part of one.
bool begin_graph(void *graph, bool is_whole);

// For each node that is computed, with the backend that runs it. All earlier nodes must have run.
void before_node(tensor *node, void *backend);
void after_node(tensor *node, void *backend);

void end_graph(void);
