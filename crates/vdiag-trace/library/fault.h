// Gathers the facts about a node that went non-finite or was clamped. src/fault.rs draws the conclusion.
#pragma once

#include "scan.h"
#include "tensors.h"

// A node that has been computed.
typedef struct {
    void *graph;
    void *backend;
    tensor *node;
    // Empty unless it is a product with a weight.
    char weight[NAME_BYTES];
    bool is_promoted;
    peak output;
    bool is_clamped;
    bool is_emulated;
    // The emulated kernel rounds the input to f16 even with the flag for f32.
    bool ignores_the_flag;
    // Later nodes have run, and may have overwritten any operand that is no weight.
    bool is_late;
} measured_node;

// Runs the product again with the flag for f32, and then restores what the server made. Gives bits, or -1.
int32_t peak_with_an_f32_accumulator(void *backend, tensor *product);

void report_fault(const measured_node *measured);
