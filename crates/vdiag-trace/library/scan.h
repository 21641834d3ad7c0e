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

// The same for its bytes, whatever their type.
bool can_copy(const tensor *values);

// `type` must be that of a readable tensor.
void decode(int type, const void *stored, float *floats, int64_t count);

bool is_on_the_host(const tensor *values);

// `values` must be readable, here and below.
peak peak_of(const tensor *values);

// Of a tensor without gaps.
peak peak_of_the_first(const tensor *values, int64_t count);

// The first and the last cell in which `view` of a cache or state is non-finite. False if there is none.
bool find_non_finite_cells(const tensor *view, bool is_transposed, int64_t cells[2]);

void count_as_read(size_t bytes);

// How many bytes of tensors have been read and not yet taken. 0 while they are fewer than `least`.
uint64_t take_bytes_read(uint64_t least);

typedef void row_visitor(void *data, const float *row);

// Visits the rows in the order in which they lie in memory. False if they cannot be read.
bool for_each_row(const tensor *values, row_visitor *visit, void *data);

// The same for `count` rows of one matrix. `first` has the first row's indexes in the three outer dimensions.
bool for_rows_from(const tensor *values, const int64_t first[3], int64_t count, row_visitor *visit, void *data);

// The largest sum of squares of any row. It is not finite if a value is not, or if the rows cannot be read.
float largest_squared_norm(const tensor *values);

float value_of(int32_t bits);

// Those of the absolute value.
int32_t bits_of(float value);
