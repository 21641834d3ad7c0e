// Has the server's own CPU code compute a node on f32 copies of its operands, on one thread.
//
// ggml aborts on what it cannot compute, so only operations that are known to take f32 get here.
#pragma once

#include "sample.h"

// Whether some of the node's rows can be computed without the others.
bool works_row_by_row(const tensor *node);

// Makes `reference` with up to `most` rows, before `node` runs. `free_sample` must follow either way.
obstacle compute_on_the_cpu(const tensor *node, int64_t most, sample *reference);
