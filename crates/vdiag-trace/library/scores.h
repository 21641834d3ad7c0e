// Without flash attention, most of a request's bytes are attention's scores and their softmax. This decides when they
// need not be read.
#pragma once

#include "tensors.h"

enum { MOST_SCORE_STEPS = 8 };

// The nodes between a product of queries and keys and the product with the values. The last is the softmax.
typedef struct {
    tensor *steps[MOST_SCORE_STEPS];
    int count;
    // The product with the values. NaN in any step reaches its result.
    const tensor *mix;
} score_path;

// False unless the product at `at` makes scores that are much larger than its operands.
bool find_score_path(position at, score_path *path);

bool is_on_the_path(const score_path *path, const tensor *node);

// Whether the queries and keys prove that no sum of `scores` can overflow or be clamped on that backend.
bool scores_must_fit(const tensor *scores, const char *backend);
