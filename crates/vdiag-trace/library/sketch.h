// Screens every row of a product at a small part of its cost.
//
// A sketch adds a matrix's rows, each with a seeded sign, into a few rows. Their products with an input must equal the
// product's own output, summed in the same way. That estimates the error of a row, and covers each of its values.
#pragma once

#include "multiply.h"

enum { MOST_SUSPECTS = 4 };

typedef struct {
    // The rows whose estimate may be past the limit, the worst first.
    int64_t rows[MOST_SUSPECTS];
    int count;
    // The median squared norm of all rows.
    double usual_energy;
} suspects;

// For a product that has run. If its first operand is a weight, `weight` names it, and its sketch is kept.
obstacle screen(const pairing *pairs, const char *weight, suspects *found);
