#include "sketch.h"

#include <stdlib.h>

#include "deviation.h"
#include "rows.h"
#include "seen.h"
#include "tensors.h"
#include "vectors.h"

// The sketches of a dense 3B model and its tower take under 40 MB. Those of many experts may not fit.
enum { MOST_BYTES = 128 << 20, PLACES = 1 << 16 };

// An estimate from 8 buckets is below a quarter of the truth for one row in 50, and a fault seldom has just one.
static const double SUSPICIOUS = LIMIT_OF_PRODUCTS / 4;

static struct {
    uint64_t key;
    float *rows;
} kept[PLACES];
static size_t kept_count, kept_bytes;

// NULL if the matrix cannot be read.
static float *new_sketch(const tensor *matrices, int64_t matrix) {
    int64_t length = matrices->ne[0], count = matrices->ne[1];
    row_reader reader;
    const float *signs = open_rows(&reader, matrices, true) ? seeded_signs(count) : NULL;
    float *rows = signs ? calloc(BUCKETS * (size_t)length, sizeof *rows) : NULL;
    for (int64_t row = 0; rows && row < count; row++) {
        add_scaled(rows + row % BUCKETS * length, read_row(&reader, matrix * count + row), signs[row], length);
    }
    close_rows(&reader);
    return rows;
}

static uint64_t key_of(const tensor *matrices, const char *weight) {
    // A draft model has the same names at other addresses. A copy on another backend has a new address each time.
    const tensor *root = root_of(matrices);
    bool stays = root->buffer && ggml.backend_buffer_get_usage(root->buffer) == USAGE_WEIGHTS;
    uint64_t place = stays ? (uint64_t)(uintptr_t)matrices->data : matrices->view_offs;
    uint64_t key = hash_text(scrambled(place) + (uint64_t)matrices->type, weight);
    return hash_bytes(hash_bytes(key, matrices->ne, sizeof matrices->ne), matrices->nb, sizeof matrices->nb);
}

static obstacle find_kept(const tensor *matrices, uint64_t key, int64_t matrix, const float **rows) {
    key = scrambled(key + (uint64_t)matrix);
    size_t place = key % PLACES;
    while (kept[place].rows && kept[place].key != key) place = (place + 1) % PLACES;
    if (!kept[place].rows) {
        size_t bytes = BUCKETS * (size_t)matrices->ne[0] * sizeof(float);
        if (kept_bytes + bytes > MOST_BYTES || kept_count == PLACES / 2) return NO_ROOM;
        kept[place].key = key;
        kept[place].rows = new_sketch(matrices, matrix);
        if (!kept[place].rows) return UNREADABLE;
        kept_bytes += bytes;
        kept_count++;
    }
    *rows = kept[place].rows;
    return NO_OBSTACLE;
}

// Fills in the estimated squared error and the energy of each row.
static obstacle estimate(const pairing *pairs, const char *weight, double *errors, double *energies) {
    const tensor *product = pairs->product, *matrices = product->src[0];
    row_reader input, output;
    bool is_readable = open_rows(&input, product->src[1], true);
    is_readable &= open_rows(&output, product, true);
    const float *signs = seeded_signs(product->ne[0]);
    obstacle found = is_readable && signs ? NO_OBSTACLE : UNREADABLE;
    uint64_t key = weight ? key_of(matrices, weight) : 0;
    const float *sketch = NULL;
    float *own = NULL;
    for (int64_t row = 0, sketched = -1; !found && row < row_count(product); row++) {
        int64_t matrix = matrix_for(pairs, row);
        if (matrix != sketched && weight) {
            found = find_kept(matrices, key, matrix, &sketch);
        } else if (matrix != sketched) {
            free(own);
            sketch = own = new_sketch(matrices, matrix);
            found = own ? NO_OBSTACLE : UNREADABLE;
        }
        if (found) break;
        sketched = matrix;

        float expected[BUCKETS], actual[BUCKETS];
        dot_with_each(sketch, read_row(&input, input_row_for(pairs, row)), matrices->ne[0], expected);
        energies[row] = sum_into_buckets(read_row(&output, row), signs, product->ne[0], actual);
        errors[row] = 0;
        for (int each = 0; each < BUCKETS; each++) {
            errors[row] += ((double)actual[each] - expected[each]) * ((double)actual[each] - expected[each]);
        }
    }
    free(own);
    close_rows(&output);
    close_rows(&input);
    return found;
}

obstacle screen(const pairing *pairs, const char *weight, suspects *found) {
    *found = (suspects){0};
    int64_t count = row_count(pairs->product);
    double *errors = malloc(2 * (size_t)count * sizeof *errors);
    if (!errors) return TOO_LARGE;
    double *energies = errors + count;
    obstacle in_the_way = estimate(pairs, weight, errors, energies);
    if (!in_the_way) found->usual_energy = median_of(energies, count);
    for (int64_t row = 0; !in_the_way && row < count; row++) {
        errors[row] /= energies[row] > found->usual_energy ? energies[row] : found->usual_energy;
        // Squares that are too large for f32 prove nothing, and the exact rows will tell.
        if (!__builtin_isfinite(energies[row])) errors[row] = __builtin_inf();
        if (!(errors[row] > SUSPICIOUS)) continue;
        int place = found->count < MOST_SUSPECTS ? found->count++ : MOST_SUSPECTS;
        for (; place > 0 && errors[found->rows[place - 1]] < errors[row]; place--) {
            if (place < MOST_SUSPECTS) found->rows[place] = found->rows[place - 1];
        }
        if (place < MOST_SUSPECTS) found->rows[place] = row;
    }
    free(errors);
    return in_the_way;
}
