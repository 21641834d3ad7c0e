// Reads and writes single rows of a tensor as f32. Rows are counted through all the outer dimensions.
#pragma once

#include "ggml.h"

typedef struct {
    const tensor *values;
    // Each fetch waits for the GPU, so a reader that goes through all rows fetches so many more bytes.
    size_t ahead;
    char *fetched;
    size_t start, end;
    float *decoded;
} row_reader;

int64_t row_count(const tensor *values);

// The indexes of `row` in the three outer dimensions, and back.
void indexes_of(const tensor *values, int64_t row, int64_t indexes[3]);
int64_t row_with(const tensor *values, int64_t first, int64_t second, int64_t third);

// The row of `operand` that goes into `row` of `node`, if the operand is repeated to the node's shape.
int64_t broadcast_row(const tensor *operand, const tensor *node, int64_t row);

// False if the rows cannot be read, or are too long. `close_rows` must follow either way.
bool open_rows(row_reader *reader, const tensor *values, bool reads_ahead);
void close_rows(row_reader *reader);

// It lasts until the reader's next call.
const float *read_row(row_reader *reader, int64_t row);

bool can_write_rows(const tensor *values);
void write_row(tensor *values, int64_t row, const float *floats, int64_t count);

// All of a tensor of whole numbers, in the order of its rows. NULL if it is none. The caller frees it.
int64_t *read_indexes(const tensor *indexes);

// The tensor's bytes as they lie in memory, gaps included. NULL if they cannot be read. The caller frees them.
void *copy_bytes(const tensor *values);
