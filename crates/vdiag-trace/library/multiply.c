#include "multiply.h"

#include <stdlib.h>
#include <string.h>

#include "rows.h"
#include "scan.h"
#include "tensors.h"
#include "vectors.h"

// So many rows of the input share one pass over the matrix.
enum { ROWS_AT_ONCE = 64 };

obstacle begin_pairing(pairing *pairs, const tensor *product) {
    *pairs = (pairing){.product = product};
    bool is_of_experts = kind_of(product) == OP_EXPERT_PRODUCT;
    if (product->src[is_of_experts ? 3 : 2]) return UNKNOWN_OP;
    if (!can_read(product->src[0]) || !can_read(product->src[1])) return UNREADABLE;
    if (!is_of_experts) return NO_OBSTACLE;
    const tensor *choices = product->src[2];
    if (!choices || choices->ne[0] * row_count(choices) != row_count(product)) return UNKNOWN_OP;
    pairs->experts = read_indexes(choices);
    for (int64_t row = 0; pairs->experts && row < row_count(product); row++) {
        if (pairs->experts[row] < 0 || pairs->experts[row] >= product->src[0]->ne[2]) return UNKNOWN_OP;
    }
    return pairs->experts ? NO_OBSTACLE : UNREADABLE;
}

void end_pairing(pairing *pairs) {
    free(pairs->experts);
}

int64_t matrix_for(const pairing *pairs, int64_t row) {
    if (pairs->experts) return pairs->experts[row];
    const tensor *product = pairs->product, *matrices = product->src[0];
    if (row < product->ne[1]) return 0;
    int64_t at[3];
    indexes_of(product, row, at);
    // Neighbouring heads share a matrix.
    return at[1] * matrices->ne[2] / product->ne[2] + matrices->ne[2] * (at[2] * matrices->ne[3] / product->ne[3]);
}

int64_t input_row_for(const pairing *pairs, int64_t row) {
    return pairs->experts ? broadcast_row(pairs->product->src[1], pairs->product, row) : row;
}

// Kernels round the input to suit the matrix: to 8 bits in blocks of up to 256 if that is quantized.
static double allowance_for(const tensor *product, const float *input, const float *column_energies) {
    const tensor *matrices = product->src[0];
    int64_t count = matrices->ne[0], block = ggml.blck_size(matrices->type);
    // NVIDIA's Blackwell rounds it to 4 bits for these.
    if (strstr(ggml.type_name(matrices->type), "fp4")) return rounding_energy(input, count, 32, 3, column_energies);
    if (!holds_floats(matrices)) return rounding_energy(input, count, block > 128 ? block : 128, 127, column_energies);
    return rounding_energy(input, count, 1, matrices->type == TYPE_BF16 ? 128 : 1024, column_energies);
}

typedef struct {
    const tensor *product;
    row_reader matrices;
    // The rows of the input, and where in the sample each belongs.
    float *inputs;
    int64_t places[ROWS_AT_ONCE];
    int64_t count;
    float *column_energies;
} batch;

static void multiply_batch(batch *rows, int64_t matrix, sample *reference) {
    int64_t length = rows->product->src[0]->ne[0];
    memset(rows->column_energies, 0, (size_t)length * sizeof(float));
    for (int64_t column = 0; column < reference->width; column++) {
        const float *weights = read_row(&rows->matrices, matrix * reference->width + column);
        for (int64_t at = 0; at < length; at++) rows->column_energies[at] += weights[at] * weights[at];
        for (int64_t row = 0; row < rows->count; row++) {
            values_at(reference, rows->places[row])[column] = dot(weights, rows->inputs + row * length, length);
        }
    }
    for (int64_t row = 0; row < rows->count; row++) {
        double allowance = allowance_for(rows->product, rows->inputs + row * length, rows->column_energies);
        reference->allowance[rows->places[row]] = allowance;
    }
}

obstacle multiply_rows(const pairing *pairs, sample *reference) {
    const tensor *product = pairs->product;
    int64_t length = product->src[0]->ne[0];
    batch rows = {.product = product};
    row_reader input;
    bool is_readable = open_rows(&rows.matrices, product->src[0], true);
    is_readable &= open_rows(&input, product->src[1], false);
    int64_t most = reference->count < ROWS_AT_ONCE ? reference->count : ROWS_AT_ONCE;
    rows.column_energies = malloc((size_t)((most + 1) * length) * sizeof(float));
    bool *is_done = calloc((size_t)reference->count, sizeof *is_done);
    obstacle found = !is_readable ? UNREADABLE : !rows.column_energies || !is_done ? TOO_LARGE : NO_OBSTACLE;

    for (int64_t first = 0; !found && first < reference->count; first++) {
        if (is_done[first]) continue;
        int64_t matrix = matrix_for(pairs, reference->rows[first]);
        rows.inputs = rows.column_energies + length;
        rows.count = 0;
        for (int64_t place = first; place < reference->count && rows.count < most; place++) {
            if (is_done[place] || matrix_for(pairs, reference->rows[place]) != matrix) continue;
            const float *values = read_row(&input, input_row_for(pairs, reference->rows[place]));
            memcpy(rows.inputs + rows.count * length, values, (size_t)length * sizeof(float));
            rows.places[rows.count++] = place;
            is_done[place] = true;
        }
        multiply_batch(&rows, matrix, reference);
    }
    free(is_done);
    free(rows.column_energies);
    close_rows(&input);
    close_rows(&rows.matrices);
    return found;
}
