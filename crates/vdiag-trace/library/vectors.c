#include "vectors.h"

#include <stdbool.h>
#include <stdlib.h>

#include "seen.h"
#include "system.h"

enum { LANES = 8 };
typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));

// Defines `name` from `name_inlined`, with a second build for processors that have AVX2.
#ifdef __x86_64__
#define FOR_EACH_PROCESSOR(result, name, parameters, arguments)                     \
    __attribute__((target("avx2,fma"))) static result name##_with_avx2 parameters { \
        return name##_inlined arguments;                                            \
    }                                                                               \
    result name parameters {                                                        \
        return has_avx2() ? name##_with_avx2 arguments : name##_inlined arguments;  \
    }
#else
#define FOR_EACH_PROCESSOR(result, name, parameters, arguments) \
    result name parameters {                                    \
        return name##_inlined arguments;                        \
    }
#endif
#define INLINED static inline __attribute__((always_inline))
#define LANES_AT(pointer) (*(const lanes *)(pointer))

INLINED float total_of(const lanes *sums) {
    float total = 0;
    for (int lane = 0; lane < LANES; lane++) total += (*sums)[lane];
    return total;
}

INLINED float dot_inlined(const float *one, const float *other, int64_t count) {
    enum { SUMS = 4 };
    lanes sums[SUMS] = {0};
    int64_t at = 0;
    for (; at + SUMS * LANES <= count; at += SUMS * LANES) {
        for (int sum = 0; sum < SUMS; sum++) {
            sums[sum] += LANES_AT(one + at + sum * LANES) * LANES_AT(other + at + sum * LANES);
        }
    }
    lanes all = sums[0] + sums[1] + sums[2] + sums[3];
    float total = total_of(&all);
    for (; at < count; at++) total += one[at] * other[at];
    return total;
}
FOR_EACH_PROCESSOR(float, dot, (const float *one, const float *other, int64_t count), (one, other, count))

INLINED void add_scaled_inlined(float *restrict sums, const float *restrict values, float factor, int64_t count) {
    for (int64_t at = 0; at < count; at++) sums[at] += factor * values[at];
}
FOR_EACH_PROCESSOR(void, add_scaled, (float *sums, const float *values, float factor, int64_t count),
                   (sums, values, factor, count))

INLINED void dot_with_each_inlined(const float *rows, const float *row, int64_t count, float *products) {
    lanes sums[BUCKETS] = {0};
    int64_t whole = count / LANES * LANES;
    for (int64_t at = 0; at < whole; at += LANES) {
        for (int each = 0; each < BUCKETS; each++)
            sums[each] += LANES_AT(rows + each * count + at) * LANES_AT(row + at);
    }
    for (int each = 0; each < BUCKETS; each++) {
        products[each] = total_of(&sums[each]);
        for (int64_t at = whole; at < count; at++) products[each] += rows[each * count + at] * row[at];
    }
}
FOR_EACH_PROCESSOR(void, dot_with_each, (const float *rows, const float *row, int64_t count, float products[BUCKETS]),
                   (rows, row, count, products))

INLINED float sum_into_buckets_inlined(const float *values, const float *signs, int64_t count, float *buckets) {
    _Static_assert((int)BUCKETS == (int)LANES, "each lane is a bucket");
    lanes sums = {0}, squares = {0};
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        sums += LANES_AT(values + at) * LANES_AT(signs + at);
        squares += LANES_AT(values + at) * LANES_AT(values + at);
    }
    for (; at < count; at++) {
        sums[at % LANES] += values[at] * signs[at];
        squares[0] += values[at] * values[at];
    }
    for (int lane = 0; lane < LANES; lane++) buckets[lane] = sums[lane];
    return total_of(&squares);
}
FOR_EACH_PROCESSOR(float, sum_into_buckets,
                   (const float *values, const float *signs, int64_t count, float buckets[BUCKETS]),
                   (values, signs, count, buckets))

const float *seeded_signs(int64_t count) {
    static float *signs;
    static int64_t made;
    if (count <= made) return signs;
    float *longer = realloc(signs, (size_t)count * sizeof *signs);
    if (!longer) return NULL;
    for (signs = longer; made < count; made++) signs[made] = scrambled((uint64_t)made) >> 63 ? -1 : 1;
    return signs;
}

static int by_size(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

double median_of(const double *values, int64_t count) {
    // So many, evenly spread, place the middle well enough.
    enum { MOST = 127 };
    double some[MOST];
    size_t kept = 0;
    for (int64_t at = 0; at < count; at += (count + MOST - 1) / MOST) {
        if (__builtin_isfinite(values[at])) some[kept++] = values[at];
    }
    qsort(some, kept, sizeof *some, by_size);
    return kept ? some[kept / 2] : 0;
}

// Four digits are enough.
float exponential(float x) {
    if (!(x > -80)) return 0;
    double power = 1 + (double)x / (1 << 24);
    for (int squarings = 0; squarings < 24; squarings++) power *= power;
    return (float)power;
}

float capped(float score, float cap) {
    float decay = exponential(-2 * __builtin_fabsf(score) / cap);
    return __builtin_copysignf(cap * (1 - decay) / (1 + decay), score);
}
