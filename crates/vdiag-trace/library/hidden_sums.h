// Works out sums that kernels keep in f16 and never write out, for a node that has gone non-finite.
#pragma once

#include "ggml.h"

// Each gives the bits of the sum's largest absolute value, or -1 if it is not known.

// A product with quantized weights cuts its input into blocks, and may store each block's sum.
int32_t largest_block_sum(const tensor *product);

// Flash attention adds up the values by their weights, and divides only at the end. This is for its first failed row.
int32_t largest_attention_sum(const tensor *attention);
