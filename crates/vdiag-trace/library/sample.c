#include "sample.h"

#include <stdlib.h>
#include <string.h>

#include "rows.h"
#include "seen.h"

// Only --recompute asks for so many values.
enum { MOST_VALUES = 1 << 28 };

bool new_sample(sample *made, int64_t count, int64_t width) {
    *made = (sample){.count = count, .width = width};
    if (count < 1 || width < 1 || count > MOST_VALUES / width) return false;
    made->rows = calloc((size_t)count, sizeof *made->rows);
    made->values = calloc((size_t)(count * width), sizeof *made->values);
    made->allowance = calloc((size_t)count, sizeof *made->allowance);
    return made->rows && made->values && made->allowance;
}

void free_sample(sample *done) {
    free(done->rows);
    free(done->values);
    free(done->allowance);
    *done = (sample){0};
}

bool choose_rows(sample *made, int64_t total, int64_t most, int64_t width) {
    int64_t count = total < most ? total : most;
    if (!new_sample(made, count, width)) return false;
    // Kernels go wrong at the edges of their tiles most of all.
    int64_t edge = (count + 3) / 4;
    for (int64_t index = 0; index < count; index++) {
        if (index >= count - edge) {
            made->rows[index] = total - (count - index);
        } else if (index < edge) {
            made->rows[index] = index;
        } else {
            int64_t stride = (total - 2 * edge) / (count - 2 * edge);
            made->rows[index] =
                edge + (index - edge) * stride + (int64_t)(scrambled((uint64_t)index) % (uint64_t)stride);
        }
    }
    return true;
}

float *values_at(const sample *of, int64_t index) {
    return of->values + index * of->width;
}

bool read_like(sample *made, const tensor *node, const sample *like) {
    row_reader reader;
    bool is_read = open_rows(&reader, node, like->count == row_count(node));
    is_read &= new_sample(made, like->count, like->width);
    for (int64_t index = 0; is_read && index < like->count; index++) {
        made->rows[index] = like->rows[index];
        memcpy(values_at(made, index), read_row(&reader, like->rows[index]), (size_t)like->width * sizeof(float));
    }
    close_rows(&reader);
    return is_read;
}

double rounding_energy(const float *row, int64_t count, int64_t block, float levels, const float *weights) {
    // A GPU may flush to zero what is below the normal numbers of f16.
    const float least_error = 0x1p-14f;
    double energy = 0;
    for (int64_t start = 0; start < count; start += block) {
        int64_t end = start + block < count ? start + block : count;
        float largest = 0;
        for (int64_t at = start; at < end; at++) {
            if (__builtin_fabsf(row[at]) > largest) largest = __builtin_fabsf(row[at]);
        }
        float half_step = largest / levels / 2 > least_error ? largest / levels / 2 : least_error;
        for (int64_t at = start; at < end; at++) {
            double error = __builtin_fabsf(row[at]) < half_step ? row[at] : half_step;
            energy += error * error * (weights ? weights[at] : 1);
        }
    }
    return energy;
}
