//! Bounds each row's partial sums: by norms first, and by the sums themselves only where those fall short.

use ndarray::{ArrayView2, Axis};
use rayon::prelude::*;

use super::HalfWeights;
use crate::bound::may_reach;
use crate::elementwise::{for_each_row, mapped, row_of};
use crate::format::round_f16;
use crate::isa::vectorised;
use crate::matmul::matmul;
use crate::peaks::peaks;
use crate::simd::sum_of;

/// Keeps the tight bound's scratch memory small however many rows are flagged.
const ROWS_AT_ONCE: usize = 1024;

/// The Euclidean norm of each row after rounding to f16.
pub(super) fn norms(x: ArrayView2<f32>) -> Vec<f32> {
    let norm = |index: usize| {
        vectorised(
            #[inline(always)]
            || sum_of(row_of(&x, index), |x| round_f16(x).powi(2)).sqrt(),
        )
    };
    (0..x.nrows()).into_par_iter().with_min_len(16).map(norm).collect()
}

impl HalfWeights {
    /// For each row of `x`, a size that no partial sum of any of its outputs exceeds in any order.
    pub(super) fn row_bounds(&self, x: ArrayView2<f32>, watch: f32) -> Vec<f32> {
        let mut bounds: Vec<f32> = norms(x).into_iter().map(|norm| self.bound.by_norms(norm, self.norm)).collect();
        let flagged: Vec<usize> =
            (0..x.nrows()).filter(|&row| bounds[row].is_finite() && may_reach(bounds[row], watch)).collect();
        if flagged.is_empty() {
            return bounds;
        }

        let size = |x: f32| round_f16(x).abs();
        let (weights, weight_sizes) = (mapped(self.values.view(), round_f16), mapped(self.values.view(), size));
        for rows in flagged.chunks(ROWS_AT_ONCE) {
            let x = x.select(Axis(0), rows);
            let sums = matmul(mapped(x.view(), round_f16).view(), weights.view());
            let mut one_sided = matmul(mapped(x.view(), size).view(), weight_sizes.view());
            for_each_row(one_sided.view_mut(), |index, row| {
                // The larger of the positive and the negative products' totals.
                row.iter_mut()
                    .zip(row_of(&sums.view(), index))
                    .for_each(|(sizes, sum)| *sizes = (*sizes + sum.abs()) / 2.0);
            });
            for (&row, one_sided) in rows.iter().zip(peaks(one_sided.view()).by_row) {
                bounds[row] = self.bound.on_partial_sums(one_sided);
            }
        }
        bounds
    }
}
