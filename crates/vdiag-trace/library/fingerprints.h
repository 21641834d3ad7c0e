// Sends what two runs can be compared by: token ids, pixels, the parameters of ops, and a few numbers for each row of
// each product with a weight. src/fingerprints.rs gathers them.
#pragma once

#include "ggml.h"

// Both do nothing unless fingerprints are asked for.
void send_what_goes_in(const tensor *node, void *backend);
void send_fingerprints_of(const tensor *product, const char *weight);

// A new graph may bring new pixels.
void expect_pixels(void);
