#include "copies.h"

#include <stdlib.h>
#include <string.h>

#include "rows.h"
#include "scan.h"
#include "tensors.h"

bool only_moves_values(const tensor *node) {
    return kind_of(node) == OP_STORE || kind_of(node) == OP_CONTIGUOUS || is_op(node, "GET_ROWS");
}

// `chosen` lists rows of the source, and gets those of the node that they go to.
static obstacle scatter(const tensor *node, sample *chosen) {
    const tensor *source = node->src[0], *list = node->src[1];
    if (list->ne[0] != source->ne[1] || source->ne[2] != node->ne[2] || source->ne[3] != node->ne[3]) return UNKNOWN_OP;
    int64_t *cells = read_indexes(list);
    obstacle found = cells ? NO_OBSTACLE : UNREADABLE;
    for (int64_t index = 0; !found && index < chosen->count; index++) {
        int64_t at[3];
        indexes_of(source, chosen->rows[index], at);
        int64_t cell = cells[at[0] + list->ne[0] * row_with(list, at[1] % list->ne[1], at[2] % list->ne[2], 0)];
        if (cell < 0 || cell >= node->ne[1]) found = UNKNOWN_OP;
        chosen->rows[index] = row_with(node, cell, at[1], at[2]);
    }
    free(cells);
    return found;
}

obstacle choose_written_rows(const tensor *node, int64_t most, sample *chosen) {
    bool is_scattered = is_op(node, "SET_ROWS");
    if (!choose_rows(chosen, row_count(is_scattered ? node->src[0] : node), most, node->ne[0])) return TOO_LARGE;
    return is_scattered ? scatter(node, chosen) : NO_OBSTACLE;
}

static obstacle gather(const tensor *node, row_reader *source, sample *reference) {
    const tensor *table = node->src[0], *list = node->src[1];
    bool has_its_shape = list->ne[0] * row_count(list) == row_count(node) && table->ne[0] == node->ne[0];
    if (!has_its_shape || table->ne[2] != node->ne[2] || table->ne[3] != node->ne[3]) return UNKNOWN_OP;
    int64_t *rows = read_indexes(list);
    obstacle found = rows ? NO_OBSTACLE : UNREADABLE;
    for (int64_t index = 0; !found && index < reference->count; index++) {
        int64_t at[3], row = rows[reference->rows[index]];
        indexes_of(node, reference->rows[index], at);
        if (row < 0 || row >= table->ne[1]) found = UNKNOWN_OP;
        else
            memcpy(values_at(reference, index), read_row(source, row_with(table, row, at[1], at[2])),
                   (size_t)node->ne[0] * sizeof(float));
    }
    free(rows);
    return found;
}

// The values keep their order, and the rows may have another length.
static void copy(row_reader *source, sample *reference) {
    int64_t length = source->values->ne[0], last_row = -1;
    const float *values = NULL;
    for (int64_t index = 0; index < reference->count; index++) {
        for (int64_t done = 0, part; done < reference->width; done += part) {
            int64_t place = reference->rows[index] * reference->width + done;
            if (place / length != last_row) values = read_row(source, last_row = place / length);
            part =
                length - place % length < reference->width - done ? length - place % length : reference->width - done;
            memcpy(values_at(reference, index) + done, values + place % length, (size_t)part * sizeof(float));
        }
    }
}

static void allow_for_the_type(const tensor *node, sample *reference) {
    if (node->type == TYPE_F32) return;
    // Types of 4 or 5 bits may have uneven steps, or cut off one side.
    float levels = holds_floats(node) ? 128 : strcmp(ggml.type_name(node->type), "q8_0") == 0 ? 100 : 3;
    for (int64_t index = 0; index < reference->count; index++) {
        reference->allowance[index] =
            rounding_energy(values_at(reference, index), reference->width, ggml.blck_size(node->type), levels, NULL);
    }
}

obstacle move_rows(const tensor *node, int64_t most, sample *reference) {
    const tensor *from = node->src[0];
    bool is_scattered = is_op(node, "SET_ROWS"), is_gathered = is_op(node, "GET_ROWS");
    if (!choose_rows(reference, row_count(is_scattered ? from : node), most, node->ne[0])) return TOO_LARGE;
    bool has_as_many = from->ne[0] * row_count(from) == node->ne[0] * row_count(node);
    if (is_scattered ? from->ne[0] != node->ne[0] : !is_gathered && !has_as_many) return UNKNOWN_OP;
    row_reader source;
    obstacle found = open_rows(&source, from, false) ? NO_OBSTACLE : can_read(from) ? TOO_LARGE : UNREADABLE;
    if (!found && is_gathered) found = gather(node, &source, reference);
    else if (!found) copy(&source, reference);
    close_rows(&source);
    if (!found && is_scattered) found = scatter(node, reference);
    if (!found) allow_for_the_type(node, reference);
    return found;
}
