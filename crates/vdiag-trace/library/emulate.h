// Has vdiag's kernels make the products with F16 weights as ggml's CUDA backend would.
#pragma once

#include "fault.h"

// Gives the product at `at`, which has just run, the GPU's result, if that is asked for. `measured` is told so.
void emulate(position at, const char *backend, measured_node *measured);

// The weights may have been loaded anew.
void forget_norms(void);
