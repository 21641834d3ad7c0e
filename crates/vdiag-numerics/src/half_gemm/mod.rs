//! The GEMM with an f16 accumulator: screened by the bound, and emulated exactly where that cannot clear it.

mod exact;
mod explain;
mod kernels;
mod operands;
mod per_block;
mod screen;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use half::f16;
use ndarray::{ArcArray2, Array2, ArrayView2, Axis};

use self::kernels::Rounding;
use self::operands::HalfPanels;
use crate::bound::{Bound, may_reach};
use crate::elementwise::unwritten;
use crate::format::{F16_OVERFLOW, max_abs};
use crate::isa::Isa;
use crate::overflow::Overflow;
use crate::tensor_core::{CoreGeneration, TensorCore};

/// A weight matrix, ready for products that round both operands and every partial sum to f16.
pub struct HalfWeights {
    /// `[columns, k]`, not yet rounded.
    values: ArcArray2<f32>,
    core: TensorCore,
    isa: Isa,
    bound: Bound,
    /// The largest Euclidean norm of a column's rounded weights.
    norm: f32,
    /// Most products are cleared by norms alone, so packing waits until a kernel runs.
    panels: OnceLock<HalfPanels>,
}

/// What happened, or would happen, inside one f16 GEMM.
#[derive(Clone, Debug, PartialEq)]
pub struct HalfMeter {
    /// No partial sum exceeds this in any summation order. It is loose where it is below the watched level.
    pub bound: f32,
    /// The largest partial sum in the emulated order, if the rows that could hold it were emulated.
    pub partial_max: Option<f32>,
    /// How many rows went through the exact kernel.
    pub exact_rows: usize,
    /// Set if the product made a non-finite value out of finite ones.
    pub overflow: Option<Overflow>,
}

impl HalfMeter {
    /// Whether the bound leaves an overflow open, in some summation order.
    pub fn may_overflow(&self) -> bool {
        may_reach(self.bound, F16_OVERFLOW)
    }
}

impl HalfWeights {
    /// `values` is `[columns, k]`, row-major.
    pub fn new(values: ArcArray2<f32>, family: CoreGeneration) -> Self {
        let core = TensorCore::half(family);
        let norm = screen::norms(values.view()).into_iter().fold(0.0, max_abs);
        Self {
            bound: Bound::new(family, values.ncols()),
            values,
            core,
            isa: Isa::chosen(),
            norm,
            panels: OnceLock::new(),
        }
    }

    /// The memory that its packed forms take so far. The values that it was given are shared, and not counted.
    pub fn packed_bytes(&self) -> usize {
        self.panels.get().map_or(0, HalfPanels::bytes)
    }

    /// `x · weightsᵀ` as one chain in rising k.
    ///
    /// Rows that could overflow are exact, as are all rows if `all_exact`. The others are summed in f32
    /// and rounded after each block. The bound is tightened wherever it reaches `watch`.
    pub fn multiply(&self, x: ArrayView2<f32>, watch: f32, all_exact: bool) -> (Array2<f32>, HalfMeter) {
        let bounds = self.row_bounds(x, watch.min(F16_OVERFLOW));
        let exact: Vec<bool> = bounds.iter().map(|&bound| all_exact || may_reach(bound, F16_OVERFLOW)).collect();
        let mut out = unwritten((x.nrows(), self.values.nrows()));
        let rounding = |row: usize| if exact[row] { Rounding::Exact } else { Rounding::PerBlock };
        let partial_max = self.accumulate(x, rounding, 0.0, out.view_mut());
        let bound = bounds.into_iter().fold(0.0, max_abs);
        let meter = HalfMeter {
            bound,
            partial_max: Some(partial_max),
            exact_rows: exact.iter().filter(|&&exact| exact).count(),
            overflow: if partial_max.is_finite() { None } else { self.explain(x, out.view()) },
        };
        (out, meter)
    }

    /// Meters the product without making it. Only rows whose bound reaches `watch` are emulated.
    pub fn judge(&self, x: ArrayView2<f32>, watch: f32) -> HalfMeter {
        let watch = watch.min(F16_OVERFLOW);
        let bounds = self.row_bounds(x, watch);
        let (flagged, cleared): (Vec<usize>, Vec<usize>) =
            (0..x.nrows()).partition(|&row| may_reach(bounds[row], watch));
        let cleared_bound = cleared.iter().map(|&row| bounds[row]).fold(0.0, max_abs);
        let bound = bounds.iter().copied().fold(0.0, max_abs);
        if flagged.is_empty() {
            return HalfMeter { bound, partial_max: None, exact_rows: 0, overflow: None };
        }

        let x = x.select(Axis(0), &flagged);
        let mut out = unwritten((x.nrows(), self.values.nrows()));
        let partial_max = self.accumulate(x.view(), |_| Rounding::Exact, 0.0, out.view_mut());
        let overflow = self.explain(x.view(), out.view());
        HalfMeter {
            bound,
            partial_max: may_reach(partial_max, cleared_bound).then_some(partial_max),
            exact_rows: flagged.len(),
            overflow: overflow.map(|overflow| Overflow { row: flagged[overflow.row], ..overflow }),
        }
    }
}

/// [`TensorCore::dot`] for f16 bits and an f16 accumulator, computed by this CPU's fast exact kernel.
pub fn fast_dot(family: CoreGeneration, a: &[u32], b: &[u32], c: u32) -> u32 {
    let row = |bits: &[u32]| Array2::from_shape_fn((1, bits.len()), |(_, k)| f16::from_bits(bits[k] as u16).to_f32());
    let mut out = row(&[c]);
    HalfWeights::new(row(b).into(), family).accumulate(row(a).view(), |_| Rounding::Exact, out[[0, 0]], out.view_mut());
    if out[[0, 0]].is_nan() { 0x7FFF } else { f16::from_f32(out[[0, 0]]).to_bits().into() }
}
