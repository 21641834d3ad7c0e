#include "rows.h"

#include <stdlib.h>
#include <string.h>

#include "scan.h"
#include "staging.h"
#include "tensors.h"

enum { READ_AHEAD = 1 << 20, LONGEST_ROW = 1 << 25 };

int64_t row_count(const tensor *values) {
    return values->ne[1] * values->ne[2] * values->ne[3];
}

void indexes_of(const tensor *values, int64_t row, int64_t indexes[3]) {
    for (int axis = 0; axis < 3; axis++) {
        indexes[axis] = row % values->ne[axis + 1];
        row /= values->ne[axis + 1];
    }
}

int64_t row_with(const tensor *values, int64_t first, int64_t second, int64_t third) {
    return first + values->ne[1] * (second + values->ne[2] * third);
}

int64_t broadcast_row(const tensor *operand, const tensor *node, int64_t row) {
    int64_t at[3];
    indexes_of(node, row, at);
    return row_with(operand, at[0] % operand->ne[1], at[1] % operand->ne[2], at[2] % operand->ne[3]);
}

static size_t start_of(const tensor *values, int64_t row) {
    if (row < values->ne[1]) return (size_t)row * values->nb[1];
    int64_t at[3];
    indexes_of(values, row, at);
    return (size_t)at[0] * values->nb[1] + (size_t)at[1] * values->nb[2] + (size_t)at[2] * values->nb[3];
}

static bool has_gaps_in_a_row(const tensor *values) {
    return values->ne[0] > 1 && values->nb[0] != ggml.type_size(values->type);
}

static size_t span_of_a_row(const tensor *values) {
    return (size_t)(values->ne[0] / ggml.blck_size(values->type) - 1) * values->nb[0] + ggml.type_size(values->type);
}

bool open_rows(row_reader *reader, const tensor *values, bool reads_ahead) {
    *reader = (row_reader){.values = values, .ahead = reads_ahead ? READ_AHEAD : 0};
    // The rows of a transposed tensor begin in each other's first gap, so one fetch serves them all.
    if (has_gaps_in_a_row(values) && values->nb[0] > reader->ahead) reader->ahead = values->nb[0];

    if (!can_read(values) || values->ne[0] < 1 || values->ne[0] % ggml.blck_size(values->type) != 0) return false;
    if (has_gaps_in_a_row(values) && !holds_floats(values)) return false;
    bool is_fetched = !is_on_the_host(values);
    if ((is_fetched ? span_of_a_row(values) : (size_t)values->ne[0] * sizeof(float)) > LONGEST_ROW) return false;
    if (is_fetched) reader->fetched = take_staging(values, span_of_a_row(values) + reader->ahead);
    reader->decoded = malloc((size_t)values->ne[0] * sizeof(float));
    return reader->decoded && (reader->fetched || !is_fetched);
}

void close_rows(row_reader *reader) {
    release_staging(reader->fetched);
    free(reader->decoded);
    *reader = (row_reader){0};
}

static const char *stored_row(row_reader *reader, int64_t row) {
    const tensor *values = reader->values;
    size_t start = start_of(values, row);
    size_t span = span_of_a_row(values);
    if (!reader->fetched) {
        count_as_read((size_t)(values->ne[0] / ggml.blck_size(values->type)) * ggml.type_size(values->type));
        return (const char *)values->data + start;
    }
    if (start < reader->start || start + span > reader->end) {
        size_t end = start + span + reader->ahead;
        reader->start = start;
        reader->end = end < ggml.nbytes(values) ? end : ggml.nbytes(values);
        ggml.backend_tensor_get(values, reader->fetched, start, reader->end - start);
        count_as_read(reader->end - start);
    }
    return reader->fetched + (start - reader->start);
}

const float *read_row(row_reader *reader, int64_t row) {
    const tensor *values = reader->values;
    const char *stored = stored_row(reader, row);
    if (has_gaps_in_a_row(values)) {
        for (int64_t at = 0; at < values->ne[0]; at++) {
            decode(values->type, stored + (size_t)at * values->nb[0], reader->decoded + at, 1);
        }
    } else if (values->type == TYPE_F32) {
        return (const float *)stored;
    } else {
        decode(values->type, stored, reader->decoded, values->ne[0]);
    }
    return reader->decoded;
}

bool can_write_rows(const tensor *values) {
    return (values->type == TYPE_F32 || values->type == TYPE_F16) && !has_gaps_in_a_row(values);
}

void write_row(tensor *values, int64_t row, const float *floats, int64_t count) {
    enum { AT_ONCE = 1 << 12 };
    static uint16_t halves[AT_ONCE];
    size_t start = start_of(values, row);
    if (values->type == TYPE_F32) return ggml.backend_tensor_set(values, floats, start, (size_t)count * sizeof(float));
    for (int64_t done = 0; done < count; done += AT_ONCE) {
        int64_t part = count - done < AT_ONCE ? count - done : AT_ONCE;
        ggml.fp32_to_fp16_row(floats + done, halves, part);
        ggml.backend_tensor_set(values, halves, start + (size_t)done * sizeof *halves, (size_t)part * sizeof *halves);
    }
}

void *copy_bytes(const tensor *values) {
    size_t size = ggml.nbytes(values);
    void *bytes = can_copy(values) && size > 0 ? malloc(size) : NULL;
    if (!bytes) return NULL;
    if (is_on_the_host(values)) memcpy(bytes, values->data, size);
    else ggml.backend_tensor_get(values, bytes, 0, size);
    count_as_read(size);
    return bytes;
}

int64_t *read_indexes(const tensor *indexes) {
    bool is_wide = strcmp(ggml.type_name(indexes->type), "i64") == 0;
    char *bytes = is_wide || indexes->type == TYPE_I32 ? copy_bytes(indexes) : NULL;
    int64_t *all = bytes ? malloc((size_t)(indexes->ne[0] * row_count(indexes)) * sizeof *all) : NULL;
    for (int64_t at = 0; all && at < indexes->ne[0] * row_count(indexes); at++) {
        char *stored = bytes + start_of(indexes, at / indexes->ne[0]) + (size_t)(at % indexes->ne[0]) * indexes->nb[0];
        all[at] = is_wide ? *(int64_t *)stored : *(int32_t *)stored;
    }
    free(bytes);
    return all;
}
