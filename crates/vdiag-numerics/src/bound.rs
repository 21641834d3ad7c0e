//! What an f16-accumulated sum can reach, whatever its order. docs/reference/arithmetic.md has the argument.

use crate::format::{F16_OVERFLOW, max_abs};
use crate::tensor_core::{CoreGeneration, TensorCore};

/// A library may cut k into this many parts. Each adds a part-filled block and a merge.
const MAX_SPLITS: usize = 32;

/// The most that one finite rounding to f16 moves a sum.
const LARGEST_ROUNDING: f64 = 16.0;

/// The error limits of a sum of `k` products on one tensor core.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    core: TensorCore,
    roundings: f64,
    /// What the roundings can multiply a sum by. This is the tighter limit for small sums.
    growth: f64,
    /// Covers the f32 error of the sums that are passed in.
    allowance: f64,
}

impl Bound {
    pub fn new(family: CoreGeneration, k: usize) -> Self {
        let core = TensorCore::half(family);
        let roundings = (k.div_ceil(core.block) + 2 * MAX_SPLITS) as f64;
        let allowance = 1.0 + (k as f64 * f64::from(f32::EPSILON)).max(1e-3);
        Self { core, roundings, growth: (1.0 + 2f64.powi(-11)).powf(roundings), allowance }
    }

    pub(crate) fn block(&self) -> usize {
        self.core.block
    }

    /// A loose bound from the operands' Euclidean norms. By Cauchy-Schwarz their product is at least the sum of the
    /// products' sizes.
    pub fn by_norms(&self, a: f32, b: f32) -> f32 {
        if a.is_finite() && b.is_finite() { self.on_partial_sums(a * b) } else { max_abs(a, b) }
    }

    /// A size that no partial sum exceeds, if neither the positive nor the negative products add up
    /// to more than `one_sided`. Below 65,520 it rules out overflow.
    pub fn on_partial_sums(&self, one_sided: f32) -> f32 {
        let sum = f64::from(one_sided) * self.allowance;
        let by_steps = sum + LARGEST_ROUNDING * self.roundings;
        let by_growth = (sum + 2f64.powi(-25) * self.roundings) * self.growth;
        // Both are NaN or neither is.
        (by_steps.min(by_growth) as f32).next_up()
    }

    /// Whether the true `result` is past the ceiling by more than rounding and alignment can take away.
    pub(crate) fn overflows_in_every_order(&self, result: f64, sum_of_sizes: f64) -> bool {
        let unit = 2f64.powi(-self.core.kept_bits);
        let alignment = (self.core.block + 1) as f64 * unit * (sum_of_sizes + 65_536.0 * self.roundings);
        result.abs() - alignment - LARGEST_ROUNDING * self.roundings >= f64::from(F16_OVERFLOW)
    }
}

/// Whether `bound` leaves it open that a value reaches `level`. A NaN bound does.
pub fn may_reach(bound: f32, level: f32) -> bool {
    bound.is_nan() || bound >= level
}
