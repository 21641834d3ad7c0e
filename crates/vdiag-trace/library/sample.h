// Some rows of a node's result as f32: what they should be, or what they are.
#pragma once

#include "ggml.h"

typedef struct {
    int64_t count, width;
    // Their numbers in the node.
    int64_t *rows;
    float *values;
    // For each, the squared error that a sound kernel may have by rounding its operands.
    double *allowance;
    // The median squared norm of all the node's rows, or 0 if that of these is to stand for it.
    double usual_energy;
} sample;

// Why a node has no reference.
typedef enum {
    NO_OBSTACLE,
    UNKNOWN_OP,
    UNREADABLE,
    TOO_LARGE,
    NO_CPU_CODE,
    NO_ROOM,
    EMULATED,
    SEGMENT_TOO_LARGE
} obstacle;

#define ALL_ROWS INT64_MAX

// Makes room for zeroed rows. `free_sample` must follow either way.
bool new_sample(sample *made, int64_t count, int64_t width);
void free_sample(sample *done);

// As `new_sample`, with up to `most` of `total` rows: the first, the last, and others from all over.
bool choose_rows(sample *made, int64_t total, int64_t most, int64_t width);

float *values_at(const sample *of, int64_t index);

// What `node` now has in the rows of `like`.
bool read_like(sample *made, const tensor *node, const sample *like);

// At most the squared error of rounding `row` to `levels` steps on either side of 0, in blocks of `block` values.
// Each value's share is multiplied by its entry in `weights`, unless that is NULL.
double rounding_energy(const float *row, int64_t count, int64_t block, float levels, const float *weights);
