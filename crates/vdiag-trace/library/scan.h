// Reads a tensor's values, wherever they are and however they are stored.
#pragma once

#include "ggml.h"

// The bits of f32 values. As whole numbers they are ordered by absolute value, with NaN above infinity.
enum { BITS_F16_MAX = 0x477FE000, BITS_F16_OVERFLOW = 0x477FF000, BITS_INFINITY = 0x7F800000 };

typedef struct {
    int32_t all;
    int32_t finite;
    // Of the values without a minus sign.
    int32_t positive;
} peak;

bool holds_floats(const tensor *values);

// Whether ggml can hand over the values without crashing. Repacked weights have no reader.
bool can_read(const tensor *values);

bool is_on_the_host(const tensor *values);

// `values` must be readable, here and below.
peak peak_of(const tensor *values);

// Of a tensor without gaps.
peak peak_of_the_first(const tensor *values, int64_t count);

// The first and the last cell in which `view` of a cache or state is non-finite. False if there is none.
bool find_non_finite_cells(const tensor *view, bool is_transposed, int64_t cells[2]);
