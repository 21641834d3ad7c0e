#include "products.h"

#include <string.h>

#include "channel.h"
#include "seen.h"

// A product that finds no room here is sent every time.
enum { PLACES = 1 << 13, PLACES_TRIED = 8 };

typedef struct {
    uint64_t key;
    int32_t peaks[4];
} reported;

static reported table[PLACES];

void forget_products(void) {
    memset(table, 0, sizeof table);
}

static bool is_news(uint64_t key, const int32_t peaks[4]) {
    for (uint64_t tried = 0; tried < PLACES_TRIED; tried++) {
        reported *known = &table[(key + tried) % PLACES];
        if (known->key && known->key != key) continue;
        bool is_new = !known->key;
        known->key = key;
        for (int index = 0; index < 4; index++) {
            is_new |= peaks[index] > known->peaks[index];
            if (peaks[index] > known->peaks[index]) known->peaks[index] = peaks[index];
        }
        return is_new;
    }
    return true;
}

void report_product(const measured_node *measured, const tensor *weight, peak input) {
    const char *backend = ggml.backend_name(measured->backend);
    uint64_t flags = measured->is_clamped + 2 * measured->is_emulated;
    int32_t peaks[4] = {input.all, input.finite, measured->output.all, measured->output.finite};
    if (!is_news(hash_text(hash_text(flags, measured->weight), backend), peaks)) return;

    put("{\"product\":{");
    put_name("weight", measured->weight);
    put_name("stored", ggml.type_name(weight->type));
    put_name("backend", backend);
    put("\"input\":[%d,%d],\"output\":[%d,%d],", peaks[0], peaks[1], peaks[2], peaks[3]);
    put("\"clamped\":%s,\"emulated\":%s}}\n", measured->is_clamped ? "true" : "false",
        measured->is_emulated ? "true" : "false");
}
