// Works out rows of flash attention in f32. The CPU's own kernel sums in f16, so it is no reference.
#pragma once

#include "sample.h"

// Fills in the rows that `reference` lists.
obstacle attend_rows(const tensor *attention, sample *reference);
