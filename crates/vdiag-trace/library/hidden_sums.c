#include "hidden_sums.h"

#include <stdlib.h>
#include <string.h>

#include "scan.h"
#include "vectors.h"

typedef struct {
    int64_t length, block;
    int32_t largest;
} block_sums;

static void take_in_blocks(void *data, const float *row) {
    block_sums *sums = data;
    for (int64_t start = 0; start + sums->block <= sums->length; start += sums->block) {
        float sum = 0;
        for (int64_t at = start; at < start + sums->block; at++) sum += row[at];
        if (bits_of(sum) > sums->largest) sums->largest = bits_of(sum);
    }
}

int32_t largest_block_sum(const tensor *product) {
    if (ggml.blck_size(product->src[0]->type) == 1) return -1;
    bool has_short_blocks = strcmp(ggml.type_name(product->src[0]->type), "q2_K") == 0;
    block_sums sums = {.length = product->src[1]->ne[0], .block = has_short_blocks ? 16 : 32};
    return for_each_row(product->src[1], take_in_blocks, &sums) ? sums.largest : -1;
}

typedef struct {
    int64_t length;
    // How many rows have been visited.
    int64_t visited;
    int64_t first_failed;
} row_search;

static void note_if_non_finite(void *data, const float *row) {
    row_search *search = data;
    for (int64_t at = 0; at < search->length && search->first_failed < 0; at++) {
        if (bits_of(row[at]) >= BITS_INFINITY) search->first_failed = search->visited;
    }
    search->visited++;
}

// The attention of one head and one token, worked out key by key as the kernels do it.
typedef struct {
    int64_t key_length, value_length, key_count;
    float scale, cap;
    float *query, *scores, *sums;
    // The cell of the cache that each key is in, with -1 for padding. NULL if they are the first cells, in order.
    int32_t *cells;
    // The key or value that is visited next.
    int64_t next;
    float highest_score;
    int32_t largest;
} one_query;

static void keep_query(void *data, const float *row) {
    one_query *own = data;
    memcpy(own->query, row, (size_t)own->key_length * sizeof *row);
}

static void keep_mask(void *data, const float *row) {
    one_query *own = data;
    memcpy(own->scores, row, (size_t)own->key_count * sizeof *row);
}

static void add_score(void *data, const float *key) {
    one_query *own = data;
    float score = 0;
    for (int64_t at = 0; at < own->key_length; at++) score += own->query[at] * key[at];
    score *= own->scale;
    own->scores[own->next++] += own->cap > 0 ? capped(score, own->cap) : score;
}

static void add_value(void *data, const float *value) {
    one_query *own = data;
    float score = own->scores[own->next++];
    if (score == -value_of(BITS_INFINITY)) return;
    // The highest score so far has the weight 1, so a new one scales the sums down.
    float highest = score > own->highest_score ? score : own->highest_score;
    float kept = exponential(own->highest_score - highest);
    float weight = exponential(score - highest);
    own->highest_score = highest;
    for (int64_t at = 0; at < own->value_length; at++) {
        own->sums[at] = kept * own->sums[at] + weight * value[at];
        if (bits_of(own->sums[at]) > own->largest) own->largest = bits_of(own->sums[at]);
    }
}

// Several heads may share one of the keys and values.
static bool for_rows_of_head(const tensor *cached, const tensor *queries, int64_t head, int64_t sequence,
                             row_visitor *visit, one_query *own) {
    int64_t first[3] = {0, head * cached->ne[2] / queries->ne[2], sequence * cached->ne[3] / queries->ne[3]};
    for (own->next = 0; own->next < own->key_count;) {
        // Neighbouring cells are read together.
        int64_t count = own->cells ? 1 : own->key_count;
        first[0] = own->cells ? own->cells[own->next] : 0;
        while (own->next + count < own->key_count && own->cells[own->next + count] == first[0] + count) count++;
        if (first[0] < 0) own->next++;
        else if (first[0] + count > cached->ne[1] || !for_rows_from(cached, first, count, visit, own)) return false;
    }
    return true;
}

int32_t largest_attention_sum(const tensor *attention) {
    const tensor *queries = attention->src[0];
    const tensor *keys = attention->src[1];
    const tensor *values = attention->src[2];
    const tensor *mask = attention->src[3];
    // From llama.cpp 1.0, sequences that share a cache each have a list of their cells.
    const tensor *cells = attention->src[5];
    int64_t key_count = cells ? cells->ne[0] : keys->ne[1];
    struct {
        float scale, alibi_bias, cap;
    } parameters;
    memcpy(&parameters, attention->op_params, sizeof parameters);
    row_search search = {.length = attention->ne[0], .first_failed = -1};
    for_each_row(attention, note_if_non_finite, &search);
    if (search.first_failed < 0 || parameters.alibi_bias != 0 || (mask && mask->ne[0] < key_count)) return -1;
    if (cells && (cells->type != TYPE_I32 || cells->ne[1] != attention->ne[3])) return -1;
    int64_t head = search.first_failed % attention->ne[1];
    int64_t token = search.first_failed / attention->ne[1] % attention->ne[2];
    int64_t sequence = search.first_failed / attention->ne[1] / attention->ne[2];

    one_query own = {.key_length = keys->ne[0], .value_length = values->ne[0], .key_count = key_count};
    own.scale = parameters.scale;
    own.cap = parameters.cap;
    own.highest_score = -value_of(BITS_INFINITY);
    own.query = calloc((size_t)(own.key_length + own.value_length + 2 * key_count), sizeof(float));
    if (!own.query) return -1;
    own.sums = own.query + own.key_length;
    own.scores = own.sums + own.value_length;
    if (cells) {
        own.cells = (int32_t *)(own.scores + key_count);
        ggml.backend_tensor_get(cells, own.cells, (size_t)sequence * cells->nb[1], (size_t)key_count * sizeof(int32_t));
    }

    bool is_known = for_rows_from(queries, (int64_t[]){token, head, sequence}, 1, keep_query, &own);
    if (mask) {
        int64_t first[3] = {token, head % mask->ne[2], sequence % mask->ne[3]};
        is_known &= for_rows_from(mask, first, 1, keep_mask, &own);
    }
    is_known &= for_rows_of_head(keys, queries, head, sequence, add_score, &own);
    is_known &= for_rows_of_head(values, queries, head, sequence, add_value, &own);
    free(own.query);
    return is_known ? own.largest : -1;
}
