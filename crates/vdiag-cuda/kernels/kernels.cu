// Everything between the matrix products. After a change, run compile.py to renew kernels.ptx.
//
// It uses no headers, warp shuffles or inline assembly, so the tests can compile the same source for the host.
// Matrices are row-major without gaps. Every parameter takes 8 bytes, but for a float.

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define MAX_THREADS 256

// All threads of the grid share `count` values.
#define FOR_EACH(i, count) \
    for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (u64)gridDim.x * blockDim.x)

// The threads of a block share one row.
#define FOR_EACH_IN_ROW(i, width) for (u64 i = threadIdx.x; i < (width); i += blockDim.x)

// Number formats

#define INFINITE 0x7F800000u

// As integers these order finite values below infinity, and infinity below NaN.
__device__ u32 magnitude(float x) { return __float_as_uint(x) & 0x7FFFFFFF; }

__device__ bool is_finite(float x) { return magnitude(x) < INFINITE; }

// Adding 2^13 times the leading bit leaves 10 fraction bits, and the adder does the rounding.
__device__ float round_f16(float x) {
    const u32 leading = min(max(magnitude(x) & INFINITE, (127u - 14) << 23), (127u + 16) << 23);
    const float shifter = __uint_as_float(leading + (13 << 23));
    const float size = (fabsf(x) + shifter) - shifter;
    return copysignf(size > 65504.0f ? __uint_as_float(INFINITE) : size, x);
}

// To nearest, with ties to even.
__device__ float without_low_bits(float x, u32 count) {
    const u32 bits = __float_as_uint(x);
    const u32 rounded = (bits + (1u << (count - 1)) - 1 + ((bits >> count) & 1)) >> count << count;
    return __uint_as_float(magnitude(x) > INFINITE ? 0x7FFFFFFF : rounded);
}

// A factor of 2^-112 moves f16's exponents, subnormals included, to the bottom of f32's.
__device__ u16 to_f16(float x) {
    const float rounded = round_f16(x);
    const u32 sign = __float_as_uint(x) >> 16 & 0x8000;
    if (!is_finite(rounded)) return sign | (magnitude(rounded) == INFINITE ? 0x7C00 : 0x7FFF);
    return sign | magnitude(rounded * __uint_as_float((127u - 112) << 23)) >> 13;
}

__device__ float from_f16(u16 bits) {
    const u32 sign = (bits & 0x8000u) << 16, rest = (bits & 0x7FFFu) << 13;
    if ((bits & 0x7C00) == 0x7C00) return __uint_as_float(sign | INFINITE | rest);
    return __uint_as_float(sign | rest) * __uint_as_float((127u + 112) << 23);
}

// Value by value. The enums have twins in kernels.rs.

enum Packing { PACK_F16, PACK_BF16, PACK_F16_SIZE };

KERNEL pack(u16* out, const float* x, u64 count, u64 packing) {
    FOR_EACH(i, count) {
        if (packing == PACK_BF16) out[i] = __float_as_uint(without_low_bits(x[i], 16)) >> 16;
        else out[i] = to_f16(packing == PACK_F16_SIZE ? fabsf(x[i]) : x[i]);
    }
}

KERNEL unpack_f16(float* out, const u16* x, u64 count) {
    FOR_EACH(i, count) out[i] = from_f16(x[i]);
}

enum Unary { GELU, GELU_TANH, QUICK_GELU, SILU, ROUND_F16, ROUND_BF16, ROUND_TF32, CLAMP };

__device__ float times_sigmoid(float x, float gate) { return x / (1.0f + expf(-gate)); }

__device__ float of_one(float x, u64 operation, float limit) {
    switch (operation) {
        case GELU: return 0.5f * x * (1.0f + erff(x * 0.70710678f));
        case GELU_TANH: return times_sigmoid(x, 1.595769f * x * (1.0f + 0.044715f * x * x));
        case QUICK_GELU: return times_sigmoid(x, 1.702f * x);
        case SILU: return times_sigmoid(x, x);
        case ROUND_F16: return round_f16(x);
        case ROUND_BF16: return without_low_bits(x, 16);
        case ROUND_TF32: return without_low_bits(x, 13);
        // Unlike fminf, comparisons let NaN through.
        default: return x > limit ? limit : x < -limit ? -limit : x;
    }
}

KERNEL unary(float* out, const float* x, u64 count, u64 operation, float limit) {
    FOR_EACH(i, count) out[i] = of_one(x[i], operation, limit);
}

enum Binary { ADD, MULTIPLY, ONE_SIDED, WHERE_OVERFLOWED };

__device__ float of_two(float x, float y, u64 operation) {
    switch (operation) {
        case ADD: return x + y;
        case MULTIPLY: return x * y;
        // From the sum of the products' sizes and their signed sum, the larger of the two signs' totals.
        case ONE_SIDED: return (x + fabsf(y)) / 2.0f;
        // Ranks the true results y that f16 turned into the non-finite x. The 1 sets a result of 0 apart.
        default: return !is_finite(x) && is_finite(y) ? 1.0f + fabsf(y) : 0.0f;
    }
}

// y repeats after `period` values.
KERNEL binary(float* out, const float* x, const float* y, u64 count, u64 period, u64 operation) {
    FOR_EACH(i, count) out[i] = of_two(x[i], y[i % period], operation);
}

// In each head, element j turns with element j + half. `cos` and `sin` are half a head wide.
KERNEL rotate(float* out, const float* x, const float* cos, const float* sin, u64 count, u64 width, u64 half) {
    FOR_EACH(i, count) {
        const u64 within = i % (2 * half), angle = i / width * half + within % half;
        out[i] = x[i] * cos[angle] + (within < half ? -x[i + half] : x[i - half]) * sin[angle];
    }
}

// Moving values

KERNEL gather_rows(float* out, const float* x, const u64* rows, u64 count, u64 width) {
    FOR_EACH(i, count) out[i] = x[rows[i / width] * width + i % width];
}

// Copies blocks of `rows` by `size` values, which start at `origins` in x, one after another.
KERNEL gather_heads(float* out, const float* x, const u64* origins, u64 count, u64 rows, u64 size, u64 width,
                    u64 transposed) {
    FOR_EACH(i, count) {
        const u64 within = i % (rows * size);
        const u64 row = transposed ? within % rows : within / size, column = transposed ? within / rows : within % size;
        out[i] = x[origins[i / (rows * size)] + row * width + column];
    }
}

KERNEL scatter_heads(float* out, const float* x, const u64* origins, u64 count, u64 rows, u64 size, u64 width) {
    FOR_EACH(i, count) out[origins[i / (rows * size)] + i / size % rows * width + i % size] = x[i];
}

// A block for each row

// So many threads fold side by side. A block has at least 32.
#define PARTS 8

// Folds one value from each thread, always in the same order, and gives every thread the result.
template <typename T, typename Fold>
__device__ T across_block(T value, Fold fold) {
    __shared__ T values[MAX_THREADS];
    __shared__ T parts[PARTS];
    values[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < PARTS) {
        for (u32 other = threadIdx.x + PARTS; other < blockDim.x; other += PARTS) value = fold(value, values[other]);
        parts[threadIdx.x] = value;
    }
    __syncthreads();
    value = parts[0];
    for (u32 part = 1; part < PARTS; part++) value = fold(value, parts[part]);
    return value;
}

struct Sum {
    template <typename T>
    __device__ T operator()(T a, T b) const { return a + b; }
};

struct Larger {
    template <typename T>
    __device__ T operator()(T a, T b) const { return b > a ? b : a; }
};

KERNEL normalise(float* out, const float* x, const float* weight, u64 width, u64 subtracts_mean, float epsilon) {
    const float* row = x + blockIdx.x * width;
    float sum = 0.0f, squares = 0.0f;
    FOR_EACH_IN_ROW(i, width) sum += row[i];
    const float mean = subtracts_mean ? across_block(sum, Sum()) / width : 0.0f;
    FOR_EACH_IN_ROW(i, width) squares += (row[i] - mean) * (row[i] - mean);
    const float scale = 1.0f / sqrtf(across_block(squares, Sum()) / width + epsilon);
    FOR_EACH_IN_ROW(i, width) out[blockIdx.x * width + i] = (row[i] - mean) * scale * weight[i];
}

// In place. A NaN score need not become the top: its own weight is NaN, and so is the total.
KERNEL softmax(float* scores, u64 width, float scale) {
    float* row = scores + blockIdx.x * width;
    float top = -3.4028235e38f, total = 0.0f;
    FOR_EACH_IN_ROW(i, width) top = Larger()(top, row[i]);
    top = across_block(top, Larger());
    FOR_EACH_IN_ROW(i, width) total += expf((row[i] - top) * scale);
    total = across_block(total, Sum());
    FOR_EACH_IN_ROW(i, width) row[i] = expf((row[i] - top) * scale) / total;
}

// Meters

// For each row: the bits of its largest size, the first column that has it, and how many values are non-finite.
KERNEL row_peaks(u32* out, const float* x, u64 width) {
    const float* row = x + blockIdx.x * width;
    u64 best = 0;
    u32 non_finite = 0;
    FOR_EACH_IN_ROW(i, width) {
        best = Larger()(best, (u64)magnitude(row[i]) << 32 | ~(u32)i);
        non_finite += !is_finite(row[i]);
    }
    best = across_block(best, Larger());
    non_finite = across_block(non_finite, Sum());
    if (threadIdx.x == 0) {
        u32* own = out + 3 * (u64)blockIdx.x;
        own[0] = best >> 32;
        own[1] = ~(u32)best;
        own[2] = non_finite;
    }
}

// `out` starts as zeros. Each task takes one column of `strip` rows.
KERNEL column_peaks(u32* out, const float* x, u64 tasks, u64 rows, u64 width, u64 strip) {
    FOR_EACH(task, tasks) {
        const u64 column = task % width, first = task / width * strip;
        u32 peak = 0;
        for (u64 row = first; row < first + strip && row < rows; row++) {
            peak = max(peak, magnitude(x[row * width + column]));
        }
        atomicMax(out + column, peak);
    }
}

// Each row's Euclidean norm after rounding to f16.
KERNEL row_norms(float* out, const float* x, u64 width) {
    float squares = 0.0f;
    FOR_EACH_IN_ROW(i, width) {
        const float rounded = round_f16(x[blockIdx.x * width + i]);
        squares += rounded * rounded;
    }
    squares = across_block(squares, Sum());
    if (threadIdx.x == 0) out[blockIdx.x] = sqrtf(squares);
}

// For each row: the sum of the squared differences, and that of the reference's squares.
KERNEL row_errors(double* out, const float* x, const float* reference, u64 width) {
    double error = 0.0, size = 0.0;
    FOR_EACH_IN_ROW(i, width) {
        const float truth = reference[blockIdx.x * width + i];
        const double difference = x[blockIdx.x * width + i] - truth;
        error += difference * difference;
        size += (double)truth * truth;
    }
    error = across_block(error, Sum());
    size = across_block(size, Sum());
    if (threadIdx.x == 0) {
        out[2 * (u64)blockIdx.x] = error;
        out[2 * (u64)blockIdx.x + 1] = size;
    }
}
