// Reports the peaks of products with weights. A reply repeats them for every token, so only a new high is sent.
#pragma once

#include "fault.h"

// From now on each product is new again.
void forget_products(void);

void report_product(const measured_node *measured, const tensor *weight, peak input);
