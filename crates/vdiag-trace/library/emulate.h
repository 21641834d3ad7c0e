// Has vdiag's tensor-core kernels make the products that ggml's CUDA backend would give to cuBLAS in f16.
#pragma once

#include "ggml.h"

// Replaces the result of a product that has just run, if that is asked for and it is such a product.
bool emulate(tensor *product, const char *backend, bool is_promoted);
