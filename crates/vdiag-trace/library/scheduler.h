// The way into a program whose libraries call ggml's scheduler, as llama.cpp's do.
#pragma once

// LD_PRELOAD puts these before ggml's own.
#ifdef __linux__
#pragma GCC visibility push(default)
#endif
int ggml_backend_sched_graph_compute(void *scheduler, void *graph);
int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph);
#ifdef __linux__
#pragma GCC visibility pop
#endif
