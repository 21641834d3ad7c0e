// Holds results to their references: every product with a weight, and any other node once for each shape in a request.
#pragma once

#include "fault.h"

// Whether results are checked at all.
bool checks_results(void);

// Whether the reference is to be written over this node's result.
bool is_recomputed(const tensor *node);

// Works out what `node` should give, if it is due, while its operands are whole. `backend` is about to run it.
void expect_result(const tensor *node, void *backend);

// For a node that has run, and is finite. It does nothing unless `expect_result` was called for it.
void check_result(const measured_node *measured);

// Drops what `expect_result` has made.
void forget_expected_result(void);

// Tells how many nodes were checked since it was last called.
void tell_checks(void);
