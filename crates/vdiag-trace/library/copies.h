// What a node that only moves values should give: CPY, CONT, DUP, GET_ROWS and SET_ROWS.
#pragma once

#include "sample.h"

bool only_moves_values(const tensor *node);

// Makes `reference` with up to `most` of the rows that `node` is about to write. `free_sample` must follow either way.
obstacle move_rows(const tensor *node, int64_t most, sample *reference);

// Only chooses those rows, for any node. SET_ROWS writes just a few of its own.
obstacle choose_written_rows(const tensor *node, int64_t most, sample *chosen);
