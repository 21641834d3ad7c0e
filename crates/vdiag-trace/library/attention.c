#include "attention.h"

#include <stdlib.h>
#include <string.h>

#include "rows.h"
#include "scan.h"
#include "vectors.h"

enum { QUERIES, KEYS, VALUES, MASK, SINKS, CELLS, OPERANDS };

typedef struct {
    const tensor *node;
    row_reader readers[CELLS];
    struct {
        float scale, alibi_bias, cap;
    } parameters;
    // From llama.cpp 1.0, sequences that share a cache each have a list of their cells, with -1 for padding.
    int64_t *cells;
    int64_t key_count;
    // For each key, its score and the variance that rounding the query may give that.
    float *scores, *variances;
    // For each of the query's values, the square of its rounding error at most.
    float *rounding, *scratch;
} work;

// Kernels round the query to suit the keys.
static void note_the_rounding(work *own, const float *query) {
    const tensor *keys = own->node->src[KEYS];
    float largest = 0;
    for (int64_t at = 0; at < keys->ne[0]; at++) {
        if (__builtin_fabsf(query[at]) > largest) largest = __builtin_fabsf(query[at]);
    }
    for (int64_t at = 0; at < keys->ne[0]; at++) {
        float error = !holds_floats(keys) ? largest / 254 : query[at] * (keys->type == TYPE_BF16 ? 0x1p-8f : 0x1p-10f);
        own->rounding[at] = error * error;
    }
}

// -1 for a key that is masked.
static int64_t row_in_the_cache(const work *own, int operand, int64_t key, int64_t head, int64_t sequence) {
    const tensor *cached = own->node->src[operand], *queries = own->node->src[QUERIES];
    int64_t cell = own->cells ? own->cells[sequence * own->key_count + key] : key;
    if (cell < 0 || cell >= cached->ne[1] || own->scores[key] == -__builtin_inff()) return -1;
    return row_with(cached, cell, head * cached->ne[2] / queries->ne[2], sequence * cached->ne[3] / queries->ne[3]);
}

// Returns the highest score.
static float score_the_keys(work *own, int64_t head, int64_t token, int64_t sequence) {
    const tensor *queries = own->node->src[QUERIES], *mask = own->node->src[MASK];
    size_t bytes = (size_t)own->key_count * sizeof(float);
    if (mask) {
        int64_t row = row_with(mask, token, head % mask->ne[2], sequence % mask->ne[3]);
        memcpy(own->scores, read_row(&own->readers[MASK], row), bytes);
    } else {
        memset(own->scores, 0, bytes);
    }
    const float *query = read_row(&own->readers[QUERIES], row_with(queries, token, head, sequence));
    note_the_rounding(own, query);
    float scale = own->parameters.scale, cap = own->parameters.cap, highest = -__builtin_inff();
    for (int64_t index = 0; index < own->key_count; index++) {
        int64_t row = row_in_the_cache(own, KEYS, index, head, sequence);
        if (row < 0) continue;
        const float *key = read_row(&own->readers[KEYS], row);
        float score = scale * dot(query, key, queries->ne[0]);
        own->scores[index] += cap != 0 ? capped(score, cap) : score;
        for (int64_t at = 0; at < queries->ne[0]; at++) own->scratch[at] = key[at] * key[at];
        own->variances[index] = scale * scale * dot(own->rounding, own->scratch, queries->ne[0]);
        if (own->scores[index] > highest || own->scores[index] != own->scores[index]) highest = own->scores[index];
    }
    return highest;
}

static void attend(work *own, sample *reference, int64_t index) {
    int64_t at[3], width = reference->width;
    indexes_of(own->node, reference->rows[index], at);
    int64_t head = at[0], token = at[1], sequence = at[2];
    float highest = score_the_keys(own, head, token, sequence);
    float sink = own->node->src[SINKS] ? read_row(&own->readers[SINKS], 0)[head] : -__builtin_inff();
    if (sink > highest) highest = sink;

    float *mixed = values_at(reference, index);
    double total = exponential(sink - highest), spread = 0, spread_of_values = 0;
    for (int64_t key = 0; key < own->key_count; key++) {
        int64_t row = row_in_the_cache(own, VALUES, key, head, sequence);
        float weight = row < 0 ? 0 : exponential(own->scores[key] - highest);
        if (weight == 0) continue;
        const float *value = read_row(&own->readers[VALUES], row);
        add_scaled(mixed, value, weight, width);
        total += weight;
        spread += (double)weight * weight * own->variances[key];
        spread_of_values += (double)weight * weight * own->variances[key] * dot(value, value, width);
    }
    // A row without any key has no defined result, and NaN keeps it from being compared.
    for (int64_t column = 0; column < width; column++) mixed[column] = (float)(mixed[column] / total);
    // A score that is off by d moves the result by d times its weight times the value's distance from the result.
    reference->allowance[index] = 2 * (spread_of_values + spread * dot(mixed, mixed, width)) / (total * total);
}

static bool is_as_known(const work *own) {
    tensor *const *operands = own->node->src;
    const tensor *mask = operands[MASK], *cells = operands[CELLS];
    if (own->parameters.alibi_bias != 0 || operands[OPERANDS]) return false;
    if (mask && (mask->ne[0] < own->key_count || mask->ne[1] < own->node->ne[2])) return false;
    if (cells && row_count(cells) != own->node->ne[3]) return false;
    if (operands[SINKS] && operands[SINKS]->ne[0] != own->node->ne[1]) return false;
    return operands[VALUES]->ne[0] == own->node->ne[0] && operands[KEYS]->ne[0] == operands[QUERIES]->ne[0] &&
           operands[QUERIES]->ne[2] == own->node->ne[1] && operands[QUERIES]->ne[1] == own->node->ne[2];
}

obstacle attend_rows(const tensor *attention, sample *reference) {
    const tensor *cells = attention->src[CELLS];
    work own = {.node = attention, .key_count = cells ? cells->ne[0] : attention->src[KEYS]->ne[1]};
    memcpy(&own.parameters, attention->op_params, sizeof own.parameters);
    if (!is_as_known(&own)) return UNKNOWN_OP;

    bool is_readable = !cells || (own.cells = read_indexes(cells));
    for (int operand = 0; operand < CELLS; operand++) {
        bool reads_ahead = operand == KEYS || operand == VALUES;
        if (attention->src[operand])
            is_readable &= open_rows(&own.readers[operand], attention->src[operand], reads_ahead);
    }
    int64_t length = attention->src[QUERIES]->ne[0];
    own.scores = malloc(2 * (size_t)(own.key_count + length) * sizeof(float));
    obstacle found = !is_readable ? UNREADABLE : !own.scores ? TOO_LARGE : NO_OBSTACLE;
    if (!found) {
        own.variances = own.scores + own.key_count;
        own.rounding = own.variances + own.key_count;
        own.scratch = own.rounding + length;
        for (int64_t index = 0; index < reference->count; index++) attend(&own, reference, index);
    }
    for (int operand = 0; operand < CELLS; operand++) close_rows(&own.readers[operand]);
    free(own.scores);
    free(own.cells);
    return found;
}
