#include "deviation.h"

#include <stdlib.h>

#include "vectors.h"

// From 1e9 down, a value means "masked".
static const float MASKED = -1e9f;

// Sums over values, each over the energy of its row.
typedef struct {
    double error, energy;
} sums;

static bool is_compared(float actual, float reference, bool counts_non_finite) {
    if (!__builtin_isfinite(reference) || (reference <= MASKED && actual <= MASKED)) return false;
    return counts_non_finite || __builtin_isfinite(actual);
}

static double squared_error(float actual, float reference) {
    double difference = (double)actual - reference;
    return __builtin_isfinite(actual) ? difference * difference : __builtin_inf();
}

static sums of_a_row(const float *actual, const float *reference, int64_t width, bool counts_non_finite) {
    sums row = {0};
    for (int64_t at = 0; at < width; at++) {
        if (!is_compared(actual[at], reference[at], counts_non_finite)) continue;
        row.error += squared_error(actual[at], reference[at]);
        row.energy += (double)reference[at] * reference[at];
    }
    return row;
}

// How many columns, from the first or the last on, must go before the others are sound.
static int64_t width_of_the_edge(const sums *columns, int64_t width, bool is_the_last, double limit) {
    int64_t sound = 0;
    sums rest = {0};
    for (int64_t count = 1; count <= width; count++) {
        const sums *column = &columns[is_the_last ? count - 1 : width - count];
        rest = (sums){rest.error + column->error, rest.energy + column->energy};
        if (rest.error <= limit / 10 * rest.energy && column->error <= limit * (column->energy + rest.energy / count)) {
            sound = count;
        }
    }
    return width - sound;
}

static void describe(deviation *found, const sample *actual, const sample *reference, const double *errors,
                     const double *energies) {
    int64_t width = reference->width;
    sums *columns = calloc((size_t)width, sizeof *columns);
    if (!columns) return;
    // Under a mild fault, many rows stay a little below the limit.
    double least = found->error < 10 * found->limit ? found->limit / 10 : found->limit;
    double shared = 0, own = 0, right = 0;
    for (int64_t index = 0; index < reference->count; index++) {
        bool is_off = errors[index] > least;
        found->first_rows += is_off && found->first_rows == index;
        found->last_rows = is_off ? found->last_rows + 1 : 0;
        found->wrong_rows += is_off;
        for (int64_t at = 0; is_off && at < width; at++) {
            float value = values_at(actual, index)[at], wanted = values_at(reference, index)[at];
            if (!is_compared(value, wanted, true)) continue;
            columns[at].error += squared_error(value, wanted) / energies[index];
            columns[at].energy += (double)wanted * wanted / energies[index];
            shared += (double)value * wanted / energies[index];
            own += (double)value * value / energies[index];
            right += (double)wanted * wanted / energies[index];
        }
    }
    found->first_columns = width_of_the_edge(columns, width, false, found->limit);
    found->last_columns = width_of_the_edge(columns, width, true, found->limit);
    found->factor = right > 0 ? shared / right : 1;
    found->is_scaled = right > 0 && own - found->factor * shared <= found->limit / 10 * own;
    free(columns);
}

deviation deviation_of(const sample *actual, const sample *reference, double limit, bool counts_non_finite) {
    // Below this, the squares of f32 values mean nothing.
    const double least_energy = 1e-30;
    int64_t count = reference->count;
    deviation found = {.limit = limit, .rows = count};
    double *errors = calloc(2 * (size_t)count, sizeof *errors);
    if (!errors) return found;
    double *energies = errors + count;
    for (int64_t index = 0; index < count; index++) {
        sums row = of_a_row(values_at(actual, index), values_at(reference, index), reference->width, counts_non_finite);
        errors[index] = row.error > reference->allowance[index] ? row.error - reference->allowance[index] : 0;
        energies[index] = row.energy;
    }
    double usual = reference->usual_energy > 0 ? reference->usual_energy : median_of(energies, count);
    for (int64_t index = 0; index < count; index++) {
        energies[index] = (energies[index] > usual ? energies[index] : usual) + least_energy;
        errors[index] /= energies[index];
        if (errors[index] > found.error) found.error = errors[index];
    }
    if (is_wrong(&found)) describe(&found, actual, reference, errors, energies);
    free(errors);
    return found;
}

bool is_wrong(const deviation *found) {
    return found->error > found->limit;
}
