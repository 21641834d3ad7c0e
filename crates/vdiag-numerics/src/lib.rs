//! The arithmetic of vdiag: number formats, a model of NVIDIA's tensor cores that is bit-exact per
//! instruction, the overflow bound that holds in any summation order, and the CPU kernels.
//!
//! Matrices are row-major `f32` arrays. Activations are `[rows, k]` and weights are `[columns, k]`.
//!
//! ```
//! use ndarray::array;
//! use vdiag_numerics::{Cause, Family, HalfWeights};
//!
//! // 80,000 after the first eight terms, 0 in the end.
//! let mut x = vec![0.0; 16];
//! (x[0], x[1], x[8], x[9]) = (200.0, 200.0, -200.0, -200.0);
//! let weights = ndarray::ArcArray2::from_elem((1, 16), 200.0);
//! let x = ndarray::Array1::from(x).insert_axis(ndarray::Axis(0));
//!
//! let ampere = HalfWeights::new(weights.clone(), Family::Ampere).judge(x.view(), 49_128.0);
//! assert_eq!(ampere.overflow.unwrap().cause, Cause::PartialSum);
//! let (hopper, _) = HalfWeights::new(weights, Family::Hopper).multiply(x.view(), 49_128.0, false);
//! assert_eq!(hopper, array![[0.0]]);
//! ```

mod attention;
mod blocked;
mod bound;
mod elementwise;
mod format;
mod half_attention;
mod half_gemm;
mod inner_loop;
mod isa;
mod matmul;
mod overflow;
mod peaks;
mod simd;
mod tensor_core;
mod vector_kernel;

pub use attention::attention;
pub use bound::{Bound, may_reach};
pub use elementwise::{Activation, NormKind, activate, add, clamp, multiply, normalise, rotate, rounded};
pub use format::{F16_MAX, F16_OVERFLOW, Format, Narrow, max_abs};
pub use half_attention::{ProductMeter, attention_in_f16, scaled_attention_in_f16};
pub use half_gemm::{HalfMeter, HalfWeights, fast_dot};
pub use isa::{kernel_name, vector_features};
pub use matmul::{WideWeights, matmul};
pub use overflow::{Cause, Order, Overflow, Site};
pub use peaks::{Peaks, peaks, relative_error};
pub use tensor_core::{Family, Mode, TensorCore};
pub use vector_kernel::vector_kernel;

#[cfg(test)]
mod testing;
