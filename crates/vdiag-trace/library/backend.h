// Stands between ggml and a backend's function that computes a graph.
#pragma once

#include <stdbool.h>

// Has the graphs that `scheduler` gives its backends on this thread checked in segments, until `end_segments`.
// On any doubt it tells vdiag why, and returns false.
bool begin_segments(void *scheduler);
void end_segments(void);
