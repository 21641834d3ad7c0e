//! Says why an f16 product overflowed.

use ndarray::{ArrayView2, Axis};

use super::HalfWeights;
use crate::elementwise::row_of;
use crate::format::F16_OVERFLOW;
use crate::matmul::matmul;
use crate::overflow::{Cause, Order, Overflow, Site};
use crate::peaks::peaks;

/// The index and size of the largest of `values`.
fn largest<I>(values: impl Iterator<Item = (I, f32)>) -> Option<(I, f32)> {
    values.map(|(index, value)| (index, value.abs())).max_by(|a, b| a.1.total_cmp(&b.1))
}

impl HalfWeights {
    /// Looks for non-finite values in `out` that were not inherited from `x`.
    pub(super) fn explain(&self, x: ArrayView2<f32>, out: ArrayView2<f32>) -> Option<Overflow> {
        let (inputs, outputs) = (peaks(x).by_row, peaks(out).by_row);
        let rows: Vec<usize> = (0..x.nrows()).filter(|&i| inputs[i].is_finite() && !outputs[i].is_finite()).collect();
        let (row, size) = largest(rows.iter().map(|&row| (row, inputs[row])))?;
        let outputs = rows.iter().flat_map(|&row| row_of(&out, row)).filter(|out| !out.is_finite()).count() as u64;
        let of_operand = |cause, channel, size| Overflow::of_operand(cause, Site { outputs, row, channel }, size);

        if size >= F16_OVERFLOW {
            let (channel, _) = largest(row_of(&x, row).iter().copied().enumerate())?;
            return Some(of_operand(Cause::Input, channel, size));
        }
        if !self.norm.is_finite() {
            let (channel, size) = largest(peaks(self.values.view()).by_row.into_iter().enumerate())?;
            return Some(of_operand(Cause::Weight, channel, size));
        }

        // Of the outputs that overflowed, the one with the largest true result shows the most.
        let results = matmul(x.select(Axis(0), &rows).view(), self.values.view());
        let results = results.indexed_iter().map(|((index, channel), &result)| ((rows[index], channel), result));
        let ((row, channel), _) = largest(results.filter(|&(at, _)| !out[at].is_finite()))?;

        let operands = [row_of(&x, row), row_of(&self.values.view(), channel)];
        Some(self.bound.explain(operands, Site { outputs, row, channel }, Order::RisingK))
    }
}
