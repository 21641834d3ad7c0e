// Memory to copy a GPU's tensors into.
#pragma once

#include "ggml.h"

// Page-locked if the backend of `values` has such memory and some is free, since a GPU writes to that directly.
// NULL if there is no memory at all.
void *take_staging(const tensor *values, size_t bytes);
void release_staging(void *memory);
