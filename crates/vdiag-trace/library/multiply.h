// Works out rows of a matrix product in f32.
#pragma once

#include "sample.h"

// Which matrix of the first operand, and which row of the second, make each row of a product.
typedef struct {
    const tensor *product;
    // The experts that each token has chosen, or NULL.
    int64_t *experts;
} pairing;

// `end_pairing` must follow either way.
obstacle begin_pairing(pairing *pairs, const tensor *product);
void end_pairing(pairing *pairs);

int64_t matrix_for(const pairing *pairs, int64_t row);
int64_t input_row_for(const pairing *pairs, int64_t row);

// Fills in the rows that `reference` lists.
obstacle multiply_rows(const pairing *pairs, sample *reference);
