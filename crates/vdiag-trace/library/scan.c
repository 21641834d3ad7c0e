#include "scan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "staging.h"
#include "system.h"
#include "tensors.h"
#include "vectors.h"

// Both are multiples of every quantized block.
enum { FETCHED_AT_ONCE = 1 << 20, DECODED_AT_ONCE = 1 << 12 };

typedef void decoder(const void *stored, void *floats, int64_t count);

typedef struct {
    peak peak;
    // If set, the places of the first and the last non-finite value are noted, in bytes from the tensor's start.
    bool locates;
    size_t first, last;
} findings;

static decoder *decoder_of(int type) {
    static struct {
        bool is_looked_up;
        decoder *decode;
    } decoders[256];
    if (type < 0 || type >= 256) return NULL;
    if (!decoders[type].is_looked_up) {
        char name[96];
        snprintf(name, sizeof name, "dequantize_row_%s", ggml.type_name(type));
        const char *symbol = type == TYPE_F16    ? "ggml_fp16_to_fp32_row"
                             : type == TYPE_BF16 ? "ggml_bf16_to_fp32_row"
                                                 : name;
        decoders[type].decode = ggml_symbol(symbol);
        decoders[type].is_looked_up = true;
    }
    return decoders[type].decode;
}

#ifdef __x86_64__
// ggml's own function for this takes one value at a time.
__attribute__((target("avx,f16c"))) static int64_t widen_with_f16c(const void *stored, float *floats, int64_t count) {
    for (int64_t at = 0; at + 8 <= count; at += 8) {
        _mm256_storeu_ps(floats + at,
                         _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)((const uint16_t *)stored + at))));
    }
    return count / 8 * 8;
}
#endif

void decode(int type, const void *stored, float *floats, int64_t count) {
    if (type == TYPE_F32) return (void)memcpy(floats, stored, (size_t)count * sizeof(float));
    int64_t done = 0;
#ifdef __x86_64__
    // Every processor with AVX2 has F16C.
    if (type == TYPE_F16 && has_avx2()) done = widen_with_f16c(stored, floats, count);
#endif
    if (done < count) decoder_of(type)((const uint16_t *)stored + done, floats + done, count - done);
}

bool holds_floats(const tensor *values) {
    return values->type == TYPE_F32 || values->type == TYPE_F16 || values->type == TYPE_BF16;
}

bool is_on_the_host(const tensor *values) {
    void *buffer = root_of(values)->buffer;
    return buffer && values->data && ggml.backend_buffer_is_host(buffer);
}

// A plain buffer of one GPU, and not one that is split or laid out for a kernel.
static bool is_plain_gpu_buffer(const char *name) {
    static const char *const backends[] = {"CUDA", "ROCm", "Vulkan", "MUSA"};
    for (size_t index = 0; index < sizeof backends / sizeof *backends; index++) {
        size_t length = strlen(backends[index]);
        if (strncmp(name, backends[index], length) == 0) return !name[length + strspn(name + length, "0123456789")];
    }
    return false;
}

bool can_read(const tensor *values) {
    return (values->type == TYPE_F32 || decoder_of(values->type)) && can_copy(values);
}

bool can_copy(const tensor *values) {
    void *buffer = root_of(values)->buffer;
    if (!buffer || !values->data) return false;
    if (ggml.backend_buffer_is_host(buffer) || ggml.backend_buffer_get_usage(buffer) != USAGE_WEIGHTS) return true;
    return is_plain_gpu_buffer(ggml.backend_buffer_name(buffer));
}

static inline __attribute__((always_inline)) peak raised(peak so_far, const int32_t *bits, int64_t count) {
    for (int64_t index = 0; index < count; index++) {
        int32_t absolute = bits[index] & INT32_MAX;
        int32_t finite = absolute & -(absolute < BITS_INFINITY);
        so_far.all = absolute > so_far.all ? absolute : so_far.all;
        so_far.finite = finite > so_far.finite ? finite : so_far.finite;
        so_far.positive = bits[index] > so_far.positive ? bits[index] : so_far.positive;
    }
    return so_far;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static peak raised_with_avx2(peak so_far, const int32_t *bits, int64_t count) {
    return raised(so_far, bits, count);
}
#endif

static peak raised_quickly(peak so_far, const int32_t *bits, int64_t count) {
#ifdef __x86_64__
    if (has_avx2()) return raised_with_avx2(so_far, bits, count);
#endif
    return raised(so_far, bits, count);
}

static size_t bytes_of(const tensor *values, int64_t count) {
    return (size_t)(count / ggml.blck_size(values->type)) * ggml.type_size(values->type);
}

static int64_t at_most(int64_t count, int64_t limit) {
    return count < limit ? count : limit;
}

// `bits` are those of the values from `offset` on.
static void take_in(findings *found, const tensor *values, size_t offset, const int32_t *bits, int64_t count) {
    found->peak = raised_quickly(found->peak, bits, count);
    for (int64_t index = 0; found->locates && found->peak.all >= BITS_INFINITY && index < count; index++) {
        if ((bits[index] & INT32_MAX) < BITS_INFINITY) continue;
        found->last = offset + bytes_of(values, index);
        if (found->first == SIZE_MAX) found->first = found->last;
    }
}

static uint64_t bytes_read;

void count_as_read(size_t bytes) {
    bytes_read += bytes;
}

uint64_t take_bytes_read(uint64_t least) {
    uint64_t taken = bytes_read >= least ? bytes_read : 0;
    bytes_read -= taken;
    return taken;
}

// The bytes of the tensor at work that were last fetched from a GPU.
static struct {
    size_t start, end;
    void *bytes;
} window;

// Each fetch waits for the GPU, and a view may have thousands of short runs. So the runs that follow come along.
static const char *fetch(const tensor *values, size_t start, size_t size) {
    if (is_on_the_host(values)) {
        bytes_read += size;
        return (const char *)values->data + start;
    }
    static int32_t ordinary[FETCHED_AT_ONCE];
    if (!window.bytes) window.bytes = take_staging(values, sizeof ordinary);
    if (!window.bytes) window.bytes = ordinary;
    if (start < window.start || start + size > window.end) {
        window.start = start;
        window.end = start + (size_t)at_most((int64_t)(ggml.nbytes(values) - start), sizeof ordinary);
        ggml.backend_tensor_get(values, window.bytes, start, window.end - start);
        bytes_read += window.end - start;
    }
    return (const char *)window.bytes + (start - window.start);
}

// So many values that lie side by side from `offset` on.
static void scan_run(findings *found, const tensor *values, size_t offset, int64_t count) {
    static int32_t decoded[DECODED_AT_ONCE];
    for (int64_t done = 0; done < count; done += FETCHED_AT_ONCE) {
        int64_t part = at_most(count - done, FETCHED_AT_ONCE);
        size_t start = offset + bytes_of(values, done);
        const char *stored = fetch(values, start, bytes_of(values, part));
        if (values->type == TYPE_F32) {
            take_in(found, values, start, (const int32_t *)stored, part);
            continue;
        }
        for (int64_t at = 0; at < part; at += DECODED_AT_ONCE) {
            int64_t length = at_most(part - at, DECODED_AT_ONCE);
            decode(values->type, stored + bytes_of(values, at), (float *)decoded, length);
            take_in(found, values, start + bytes_of(values, at), decoded, length);
        }
    }
}

// A view as runs of neighbouring values, in the order in which they lie in memory.
typedef struct {
    int64_t length, count;
    int64_t ne[4];
    size_t nb[4];
} runs;

static runs runs_of(const tensor *values) {
    runs all = {.length = 1, .count = 1};
    for (int axis = 0; axis < 4; axis++) {
        bool is_the_run = all.length == 1 && values->nb[axis] == ggml.type_size(values->type);
        if (is_the_run) all.length = values->ne[axis];
        int place = axis;
        for (; place > 0 && all.nb[place - 1] > values->nb[axis]; place--) {
            all.ne[place] = all.ne[place - 1];
            all.nb[place] = all.nb[place - 1];
        }
        all.ne[place] = is_the_run ? 1 : values->ne[axis];
        all.nb[place] = values->nb[axis];
        all.count *= all.ne[place];
    }
    return all;
}

static size_t offset_of(const runs *all, int64_t run) {
    size_t offset = 0;
    for (int axis = 0; axis < 4; axis++) {
        offset += (size_t)(run % all->ne[axis]) * all->nb[axis];
        run /= all->ne[axis];
    }
    return offset;
}

peak peak_of_the_first(const tensor *values, int64_t count) {
    findings found = {0};
    window.end = 0;
    scan_run(&found, values, 0, count);
    return found.peak;
}

peak peak_of(const tensor *values) {
    runs all = runs_of(values);
    int64_t count = all.length * all.count;
    if (ggml.nbytes(values) == bytes_of(values, count)) return peak_of_the_first(values, count);
    findings found = {0};
    window.end = 0;
    for (int64_t run = 0; run < all.count; run++) scan_run(&found, values, offset_of(&all, run), all.length);
    return found.peak;
}

static int64_t cell_at(const tensor *view, bool is_transposed, size_t offset) {
    const tensor *root = root_of(view);
    offset += (size_t)((const char *)view->data - (const char *)root->data);
    if (is_transposed) return (int64_t)(offset % view->nb[1] / view->nb[0]);
    // Older releases of llama.cpp keep a cache as one long row.
    if (root->ne[1] == 1 && root->ne[2] == 1) return (int64_t)(offset / view->nb[1]);
    // Newer ones have a row for each cell, and Ollama's engine a matrix.
    int axis = root->ne[2] > 1 && view->nb[1] == root->nb[2] ? 2 : 1;
    return (int64_t)(offset / root->nb[axis]) % root->ne[axis];
}

bool find_non_finite_cells(const tensor *view, bool is_transposed, int64_t cells[2]) {
    cells[0] = INT64_MAX;
    cells[1] = -1;
    runs all = runs_of(view);
    window.end = 0;
    for (int64_t run = 0; run < all.count; run++) {
        findings found = {.locates = true, .first = SIZE_MAX};
        scan_run(&found, view, offset_of(&all, run), all.length);
        if (found.first == SIZE_MAX) continue;
        int64_t first = cell_at(view, is_transposed, found.first);
        int64_t last = cell_at(view, is_transposed, found.last);
        if (first < cells[0]) cells[0] = first;
        if (last > cells[1]) cells[1] = last;
    }
    return cells[1] >= 0;
}

// Room for one decoded row, or NULL if the rows cannot be read. The caller frees it.
static float *begin_rows(const tensor *values) {
    window.end = 0;
    bool has_rows = values->nb[0] == ggml.type_size(values->type) && values->ne[0] > 1;
    bool is_readable = has_rows && values->ne[0] <= FETCHED_AT_ONCE && can_read(values);
    return is_readable ? malloc((size_t)values->ne[0] * sizeof(float)) : NULL;
}

static const float *row_at(const tensor *values, size_t offset, float *room) {
    const char *stored = fetch(values, offset, bytes_of(values, values->ne[0]));
    if (values->type == TYPE_F32) return (const float *)stored;
    decode(values->type, stored, room, values->ne[0]);
    return room;
}

bool for_each_row(const tensor *values, row_visitor *visit, void *data) {
    float *room = begin_rows(values);
    if (!room) return false;
    runs all = runs_of(values);
    for (int64_t run = 0; run < all.count; run++) visit(data, row_at(values, offset_of(&all, run), room));
    free(room);
    return true;
}

bool for_rows_from(const tensor *values, const int64_t first[3], int64_t count, row_visitor *visit, void *data) {
    float *room = begin_rows(values);
    if (!room) return false;
    size_t matrix = (size_t)first[1] * values->nb[2] + (size_t)first[2] * values->nb[3];
    for (int64_t row = first[0]; row < first[0] + count; row++) {
        visit(data, row_at(values, matrix + (size_t)row * values->nb[1], room));
    }
    free(room);
    return true;
}

typedef struct {
    int64_t length;
    int32_t largest;
} squared_norms;

static void take_in_norm(void *data, const float *row) {
    squared_norms *norms = data;
    float sum = dot(row, row, norms->length);
    if (bits_of(sum) > norms->largest) norms->largest = bits_of(sum);
}

float largest_squared_norm(const tensor *values) {
    squared_norms norms = {.length = values->ne[0]};
    return value_of(for_each_row(values, take_in_norm, &norms) ? norms.largest : BITS_INFINITY);
}

float value_of(int32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

int32_t bits_of(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}
