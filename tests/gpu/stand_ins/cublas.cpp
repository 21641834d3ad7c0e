// A stand-in for libcublas: column-major GEMMs that hold their callers to NVIDIA's documentation.
// Its f16 accumulator rounds after every 8 products. That is like a tensor core, but not equal to one.

#include <algorithm>
#include <cmath>
#include <vector>

#include "contract.h"

extern "C" int stand_in_lt_version();

namespace {

enum Status { SUCCESS = 0, INVALID_VALUE = 7, ARCH_MISMATCH = 8, NOT_SUPPORTED = 15 };
enum Type { F32 = 0, F16 = 2, BF16 = 14 };
enum Compute { COMPUTE_16F = 64, COMPUTE_32F = 68, COMPUTE_32F_PEDANTIC = 69, COMPUTE_32F_FAST_TF32 = 77 };
const int TF32_MATH = 3, DEFAULT_ALGORITHM = -1, TENSOR_OP_ALGORITHM = 99;

struct Handle {
    int math_mode;
    int capability;
};

struct Operand {
    const void* address;
    Type type;
    int leading;
    long long stride;
    bool is_transposed;
};

size_t bytes_of(Type type) { return type == F32 ? 4 : 2; }

float from_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }

float to_tf32(float x) { return std::isnan(x) ? x : from_bits((__builtin_bit_cast(uint32_t, x) + 0x1000) & ~0x1FFFu); }

float load(const void* values, Type type, size_t index) {
    if (type == F32) return static_cast<const float*>(values)[index];
    if (type == F16) return static_cast<const _Float16*>(values)[index];
    return from_bits(uint32_t(static_cast<const uint16_t*>(values)[index]) << 16);
}

// The memory of one matrix of a batch, stored with `rows` rows and `columns` columns.
void* memory_of(const Operand& operand, int index, size_t rows, size_t columns) {
    const uint64_t address = reinterpret_cast<uint64_t>(operand.address) + index * operand.stride * bytes_of(operand.type);
    require(address % bytes_of(operand.type) == 0, "a matrix must be aligned to its type");
    return stand_in_memory(address, ((columns - 1) * operand.leading + rows) * bytes_of(operand.type));
}

// op(operand), which is `rows` by `columns`, column-major without gaps.
std::vector<float> read(const Operand& operand, int index, size_t rows, size_t columns, bool as_tf32) {
    const void* values = operand.is_transposed ? memory_of(operand, index, columns, rows) : memory_of(operand, index, rows, columns);
    std::vector<float> dense(stand_in_skips_work() ? 0 : rows * columns);
    for (size_t at = 0; at < dense.size(); at++) {
        const size_t row = at % rows, column = at / rows;
        const float x = load(values, operand.type, operand.is_transposed ? row * operand.leading + column : column * operand.leading + row);
        dense[at] = as_tf32 ? to_tf32(x) : x;
    }
    return dense;
}

// Adds a[:, from..to] · b[from..to] to `sums`.
void accumulate(std::vector<float>& sums, const float* a, const float* b, int from, int to, bool in_f16) {
    const size_t m = sums.size();
    for (int k = from; k < to; k++) {
        for (size_t i = 0; i < m; i++) sums[i] += a[k * m + i] * b[k];
        if (in_f16 && (k % 8 == 7 || k == to - 1)) {
            for (float& sum : sums) sum = _Float16(sum);
        }
    }
}

Status gemm(Handle* handle, int m, int n, int k, const void* alpha, Operand a, Operand b, const void* beta, Operand c,
            int batch, Compute compute, int algorithm) {
    if (std::min({m, n, k, batch}) < 1 || a.leading < (a.is_transposed ? k : m) || b.leading < (b.is_transposed ? n : k) ||
        c.leading < m) return INVALID_VALUE;
    const bool is_listed = compute == COMPUTE_16F           ? a.type == F16 && c.type == F16
                           : compute == COMPUTE_32F_FAST_TF32 ? a.type == F32 && c.type == F32
                           : compute == COMPUTE_32F || compute == COMPUTE_32F_PEDANTIC ? c.type == F32 || c.type == a.type
                                                                                      : false;
    if (!is_listed || a.type != b.type || (algorithm != DEFAULT_ALGORITHM && algorithm != TENSOR_OP_ALGORITHM)) return NOT_SUPPORTED;
    if (a.type == BF16 && stand_in_capability() < 80) return ARCH_MISMATCH;
    if (setting("FAULT") == "13-refuses" && stand_in_lt_version() == 13) return ARCH_MISMATCH;
    const Type factors = compute == COMPUTE_16F ? F16 : F32;
    require(load(alpha, factors, 0) == 1 && load(beta, factors, 0) == 0, "alpha and beta are 1 and 0 in the compute type");
    require(batch == 1 || c.stride >= (long long)c.leading * n, "the outputs of a batch must not overlap");
    require(a.type != F32 || algorithm != TENSOR_OP_ALGORITHM, "the tensor-op algorithm may narrow f32 to f16");
    log_line("gemm %s%s m=%d n=%d k=%d lda=%d ldb=%d ldc=%d types=%d,%d,%d compute=%d math=%d algorithm=%d batch=%d\n",
             a.is_transposed ? "T" : "N", b.is_transposed ? "T" : "N", m, n, k, a.leading, b.leading, c.leading, a.type,
             b.type, c.type, compute, handle->math_mode, algorithm, batch);

    const std::string fault = setting("FAULT");
    const bool allows_tf32 = compute == COMPUTE_32F_FAST_TF32 || (compute == COMPUTE_32F && handle->math_mode == TF32_MATH);
    const bool as_tf32 = a.type == F32 && ((allows_tf32 && stand_in_capability() >= 80) || fault == "tf32-always");
    const bool in_f16 = compute == COMPUTE_16F && fault != "wide-sums";
    // A split sums the second and fourth quarters of k apart from the others.
    const int parts = fault == "split-k" ? 4 : 1;
    for (int index = 0; index < batch; index++) {
        const std::vector<float> left = read(a, index, m, k, as_tf32), right = read(b, index, k, n, as_tf32);
        void* out = memory_of(c, index, m, n);
        for (size_t j = 0; j < size_t(n) && !stand_in_skips_work(); j++) {
            std::vector<float> sums[2] = {std::vector<float>(m), std::vector<float>(m)};
            for (int part = 0; part < parts; part++) {
                accumulate(sums[part % 2], left.data(), &right[j * k], k * part / parts, k * (part + 1) / parts, in_f16);
            }
            for (int i = 0; i < m; i++) {
                const float sum = fault == "zero-gemm" && in_f16 ? 0 : sums[0][i] + sums[1][i];
                require(c.type != BF16, "the stand-in writes no bf16");
                if (c.type == F16) static_cast<_Float16*>(out)[j * c.leading + i] = sum;
                else static_cast<float*>(out)[j * c.leading + i] = sum;
            }
        }
    }
    return SUCCESS;
}

}  // namespace

extern "C" {

Status cublasGetProperty(int part, int* value) { return *value = part == 0 ? stand_in_lt_version() : part, SUCCESS; }

Status cublasCreate_v2(Handle** handle) {
    require(stand_in_capability() >= (stand_in_lt_version() == 13 ? 75 : 50), "cuBLAS 13 has dropped older cards");
    return *handle = new Handle{0, stand_in_capability()}, SUCCESS;
}

Status cublasDestroy_v2(Handle* handle) {
    require(stand_in_capability() == handle->capability, "a handle must go while its own GPU is current");
    return delete handle, SUCCESS;
}

Status cublasSetMathMode(Handle* handle, int mode) { return handle->math_mode = mode, SUCCESS; }

Status cublasGemmStridedBatchedEx(Handle* handle, int trans_a, int trans_b, int m, int n, int k, const void* alpha,
                                  const void* a, Type a_type, int lda, long long stride_a, const void* b, Type b_type,
                                  int ldb, long long stride_b, const void* beta, void* c, Type c_type, int ldc,
                                  long long stride_c, int batch, Compute compute, int algorithm) {
    return gemm(handle, m, n, k, alpha, {a, a_type, lda, stride_a, trans_a != 0}, {b, b_type, ldb, stride_b, trans_b != 0},
                beta, {c, c_type, ldc, stride_c, false}, batch, compute, algorithm);
}

Status cublasGemmEx(Handle* handle, int trans_a, int trans_b, int m, int n, int k, const void* alpha, const void* a,
                    Type a_type, int lda, const void* b, Type b_type, int ldb, const void* beta, void* c, Type c_type,
                    int ldc, Compute compute, int algorithm) {
    return cublasGemmStridedBatchedEx(handle, trans_a, trans_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                                      c, c_type, ldc, 0, 1, compute, algorithm);
}
}
