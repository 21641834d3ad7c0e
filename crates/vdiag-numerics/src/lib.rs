//! The arithmetic of vdiag: number formats, a model of NVIDIA's tensor cores that is bit-exact per
//! instruction, the overflow bound that holds in any summation order, and the CPU kernels.
//!
//! Matrices are row-major `f32` arrays. Activations are `[rows, k]` and weights are `[columns, k]`.

mod attention;
mod blocked;
mod bound;
mod elementwise;
mod fingerprint;
mod format;
mod half_attention;
mod half_gemm;
mod inner_loop;
mod isa;
mod matmul;
mod overflow;
mod pairs;
mod peaks;
mod simd;
mod tensor_core;
mod vector_kernel;

pub use attention::attention;
pub use bound::{Bound, may_reach};
pub use elementwise::{Activation, NormKind, activate, add, clamp, multiply, normalise, rotate, round, rounded};
pub use fingerprint::{Fingerprint, RowPrint};
pub use format::{F16_MAX, F16_OVERFLOW, Format, Narrow, max_abs};
pub use half_attention::{ProductMeter, attention_in_f16, scaled_attention_in_f16};
pub use half_gemm::{HalfMeter, HalfWeights, fast_dot};
pub use isa::{kernel_name, vector_features, vectorised};
pub use matmul::{WideWeights, matmul};
pub use overflow::{Cause, Order, Overflow, Site};
pub use pairs::is_fast_in_bf16;
pub use peaks::{Peaks, peaks, relative_error};
pub use tensor_core::{CoreGeneration, Mode, TensorCore};
pub use vector_kernel::vector_kernel;

#[cfg(test)]
mod testing;
