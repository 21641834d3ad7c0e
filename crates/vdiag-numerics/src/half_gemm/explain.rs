//! Says why an f16 product overflowed.

use ndarray::{ArrayView2, Axis};

use super::HalfWeights;
use crate::elementwise::row_of;
use crate::format::{F16_OVERFLOW, round_f16};
use crate::matmul::matmul;
use crate::peaks::peaks;

/// Which value did not fit in f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Input,
    Weight,
    /// Only a sum on the way: the result would have fitted.
    PartialSum,
    Output,
}

/// The worst overflow of one GEMM.
#[derive(Clone, Debug, PartialEq)]
pub struct Overflow {
    pub cause: Cause,
    /// How many outputs of finite rows are non-finite.
    pub outputs: u64,
    pub row: usize,
    /// The input's channel for [`Cause::Input`], otherwise the output's.
    pub channel: usize,
    /// The size of the value that did not fit, computed in wide arithmetic.
    pub size: f32,
    /// The size of that output's true result, for the two causes that are sums.
    pub result: Option<f32>,
    /// Whether it is proven that no summation order avoids the overflow.
    pub every_order: bool,
}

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
        let of_operand =
            |cause, channel, size| Overflow { cause, outputs, row, channel, size, result: None, every_order: true };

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

        let (mut sum, mut sum_of_sizes, mut partial_max) = (0f64, 0f64, 0f64);
        let blocks = row_of(&x, row).chunks(self.core.block);
        for (a, b) in blocks.zip(row_of(&self.values.view(), channel).chunks(self.core.block)) {
            for product in a.iter().zip(b).map(|(&a, &b)| f64::from(round_f16(a) * round_f16(b))) {
                sum += product;
                sum_of_sizes += product.abs();
            }
            partial_max = partial_max.max(sum.abs());
        }
        let fits = sum.abs() < f64::from(F16_OVERFLOW);
        Some(Overflow {
            cause: if fits { Cause::PartialSum } else { Cause::Output },
            outputs,
            row,
            channel,
            size: if fits { partial_max } else { sum.abs() } as f32,
            result: Some(sum.abs() as f32),
            every_order: self.bound.overflows_in_every_order(sum, sum_of_sizes),
        })
    }
}
