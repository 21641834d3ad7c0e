// How far a result is from its reference, and where.
#pragma once

#include "sample.h"

// The limits of a row's squared error over its energy. Kernels of the first kind round their operands.
#define LIMIT_OF_PRODUCTS 1e-2
#define LIMIT_OF_THE_REST 1e-4

typedef struct {
    // That of the worst row. A row with less energy than the median one is held to the median's.
    double error, limit;
    // The rest is filled in only if the error is past the limit.
    int64_t rows, wrong_rows;
    // How many rows in a run at either end are wrong.
    int64_t first_rows, last_rows;
    // The fewest columns at either end that hold the error.
    int64_t first_columns, last_columns;
    // Set if the wrong values are the right ones times `factor`, which may be 0.
    bool is_scaled;
    double factor;
} deviation;

// Where `reference` is not finite nothing is compared. Where only `actual` is not, the error is infinite if that
// counts.
deviation deviation_of(const sample *actual, const sample *reference, double limit, bool counts_non_finite);

bool is_wrong(const deviation *found);
