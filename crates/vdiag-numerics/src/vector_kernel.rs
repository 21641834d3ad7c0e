//! The arithmetic of ggml's CUDA kernel for a few tokens (`mul_mat_vec_f`) with F16 weights.
//!
//! The terms are dealt out to lanes, two for each thread. Each lane keeps its sum in f16, and the lanes are then added
//! in f32. So a result past 65,504 may be right, and a small one may overflow.

use ndarray::{Array2, ArrayView1, ArrayView2};
use rayon::prelude::*;

use crate::format::{F16_OVERFLOW, max_abs, round_f16};
use crate::{Cause, Overflow, Site};

const LANES_IN_A_WARP: usize = 64;
const MOST_WARPS: usize = 8;

/// The kernel takes the fewest warps that give each lane the fewest terms.
fn lanes_for(k: usize) -> usize {
    let choices = (1..=MOST_WARPS).map(|warps| warps * LANES_IN_A_WARP);
    choices.min_by_key(|&lanes| k.div_ceil(lanes)).expect("there are choices")
}

fn dot(input: ArrayView1<f32>, weights: ArrayView1<f32>) -> f32 {
    let mut sums = [0f32; MOST_WARPS * LANES_IN_A_WARP];
    let lanes = lanes_for(input.len());
    for (lane, (&x, &weight)) in (0..lanes).cycle().zip(input.iter().zip(&weights)) {
        // The GPU fuses the multiplication with the addition, so the product is not rounded.
        sums[lane] = round_f16(sums[lane] + round_f16(x) * weight);
    }
    sums[..lanes].iter().sum()
}

/// Why that output is non-finite, although its operands are finite.
fn explain(input: ArrayView1<f32>, weights: ArrayView1<f32>, site: Site) -> Overflow {
    let largest_input = input.fold(0.0, |peak, &x| max_abs(peak, x));
    if largest_input >= F16_OVERFLOW {
        let channel = input.iter().position(|x| x.abs() == largest_input).unwrap_or_default();
        return Overflow::of_operand(Cause::Input, Site { channel, ..site }, largest_input);
    }
    let mut sums = vec![0f64; lanes_for(input.len())];
    let mut largest_sum = F16_OVERFLOW;
    for (lane, (&x, &weight)) in (0..sums.len()).cycle().zip(input.iter().zip(&weights)) {
        sums[lane] += f64::from(round_f16(x)) * f64::from(weight);
        largest_sum = max_abs(largest_sum, sums[lane] as f32);
    }
    let result = sums.iter().sum::<f64>().abs() as f32;
    let (cause, size) = if result >= F16_OVERFLOW { (Cause::Output, result) } else { (Cause::PartialSum, largest_sum) };
    let Site { outputs, row, channel } = site;
    Overflow { cause, outputs, row, channel, size, result: Some(result), every_order: false }
}

/// `weights` hold f16 values. Gives the result, and its worst overflow.
pub fn vector_kernel(input: ArrayView2<f32>, weights: ArrayView2<f32>) -> (Array2<f32>, Option<Overflow>) {
    let (rows, channels) = (input.nrows(), weights.nrows());
    let sums = (0..rows * channels).into_par_iter().map(|at| dot(input.row(at / channels), weights.row(at % channels)));
    let output = Array2::from_shape_vec((rows, channels), sums.collect()).expect("there is a sum for each");

    let is_finite = |values: ArrayView1<f32>| values.iter().all(|value| value.is_finite());
    let failed: Vec<(usize, usize)> = output
        .indexed_iter()
        .filter(|&((row, channel), sum)| {
            !sum.is_finite() && is_finite(input.row(row)) && is_finite(weights.row(channel))
        })
        .map(|(place, _)| place)
        .collect();
    let outputs = failed.len() as u64;
    let overflows = failed
        .iter()
        .map(|&(row, channel)| explain(input.row(row), weights.row(channel), Site { outputs, row, channel }));
    (output, overflows.max_by(|a, b| a.size.total_cmp(&b.size)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One row of `k` inputs, which are 0 but for `terms`, against weights of 200.
    fn product(k: usize, terms: &[(usize, f32)]) -> (f32, Option<(Cause, f32)>) {
        let mut input = Array2::zeros((1, k));
        terms.iter().for_each(|&(at, value)| input[(0, at)] = value);
        let (output, overflow) = vector_kernel(input.view(), Array2::from_elem((1, k), 200.0).view());
        (output[(0, 0)], overflow.map(|overflow| (overflow.cause, overflow.size)))
    }

    #[test]
    fn the_lanes_are_twice_the_block_size_that_ggml_launches() {
        assert_eq!([2, 128, 576, 1536, 2048, 11_008].map(lanes_for), [64, 128, 320, 512, 512, 512]);
    }

    #[test]
    fn only_terms_of_one_lane_overflow_together() {
        assert_eq!(product(1024, &[(0, 200.0), (1, 200.0), (2, 200.0)]), (120_000.0, None));
        assert_eq!(product(1024, &[(0, 200.0), (512, 200.0)]), (f32::INFINITY, Some((Cause::Output, 80_000.0))));
        let cancelled = product(1024, &[(0, 200.0), (512, 200.0), (1, -300.0)]);
        assert_eq!(cancelled, (f32::INFINITY, Some((Cause::PartialSum, 80_000.0))));
        assert_eq!(product(64, &[(9, -70_000.0)]), (f32::NEG_INFINITY, Some((Cause::Input, 70_000.0))));
    }

    #[test]
    fn a_lane_rounds_to_f16_and_nan_from_before_is_no_overflow() {
        assert_eq!(product(1024, &[(0, 200.0), (512, 0.0625)]).0, 40_000.0);
        let (sum, overflow) = product(64, &[(3, f32::NAN)]);
        assert!(sum.is_nan() && overflow.is_none());
    }
}
