// The way into a program that links a shared ggml, as llama.cpp does. LD_PRELOAD puts these before ggml's own.
#pragma once

__attribute__((visibility("default"))) int ggml_backend_sched_graph_compute(void *scheduler, void *graph);
__attribute__((visibility("default"))) int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph);
