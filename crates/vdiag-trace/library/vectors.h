// Arithmetic on rows of f32. The library links against no libm.
#pragma once

#include <stdint.h>

enum { BUCKETS = 8 };

float dot(const float *one, const float *other, int64_t count);

// `sums` gets `factor` times `values` added.
void add_scaled(float *sums, const float *values, float factor, int64_t count);

// The products of `row` with BUCKETS rows that lie one after the other.
void dot_with_each(const float *rows, const float *row, int64_t count, float products[BUCKETS]);

// Adds each value, times its sign, to the bucket of its place. Returns the sum of their squares.
float sum_into_buckets(const float *values, const float *signs, int64_t count, float buckets[BUCKETS]);

// 1 or -1 for each of so many places, the same in every process. They last until the next call. NULL without memory.
const float *seeded_signs(int64_t count);

// The middle one of the finite `values`, or 0.
double median_of(const double *values, int64_t count);

// e to the power of x, for x up to 0.
float exponential(float x);

// cap * tanh(score / cap).
float capped(float score, float cap);
