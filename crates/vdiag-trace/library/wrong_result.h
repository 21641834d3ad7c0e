// Tells vdiag what the checks have found, each thing once in a request. src/wrong_result.rs draws the conclusion.
#pragma once

#include "deviation.h"

// The nodes from `first` up to `end` of a graph, which a backend was handed together.
typedef struct {
    void *graph;
    int first, end;
} segment;

typedef struct {
    void *graph;
    void *backend;
    const tensor *node;
    deviation found;
    // Whether the reference is written over it.
    bool is_replaced;
    // Set if it is wrong only as a part of this.
    const segment *fused;
} wrong_result;

void report_wrong_result(const wrong_result *wrong);

// Whether this request has had a wrong result of that op with that weight.
bool is_known_to_be_wrong(const tensor *node, void *backend);

void report_unchecked(const tensor *node, void *backend, obstacle why);

void report_recomputed(const tensor *node);

// If the operands are to be saved, copies those that `node` is about to overwrite.
void keep_operands(const tensor *node);
void forget_operands(void);
