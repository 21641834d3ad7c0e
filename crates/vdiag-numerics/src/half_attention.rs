//! Unfused attention whose two products have an f16 accumulator.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use crate::elementwise::{exp, for_each_row, unwritten};
use crate::format::max_abs;
use crate::peaks::peaks;
use crate::{CoreGeneration, HalfMeter, HalfWeights, Overflow};

/// Keeps the scores linear in the rows.
const QUERY_TILE: usize = 256;

/// One of attention's products over all heads. An overflow's channel is the first of its head.
#[derive(Clone, Debug, PartialEq)]
pub struct ProductMeter {
    pub output_max: f32,
    pub half: HalfMeter,
}

impl ProductMeter {
    /// The meter of two parts of one product.
    pub fn merged(self, other: Self) -> Self {
        let (a, b) = (self.half, other.half);
        let outputs = a.overflow.iter().chain(&b.overflow).map(|overflow| overflow.outputs).sum();
        let worst = a.overflow.into_iter().chain(b.overflow).max_by(|a, b| a.size.total_cmp(&b.size));
        let half = HalfMeter {
            bound: max_abs(a.bound, b.bound),
            partial_max: a.partial_max.zip(b.partial_max).map(|(a, b)| max_abs(a, b)),
            exact_rows: a.exact_rows + b.exact_rows,
            overflow: worst.map(|worst| Overflow { outputs, ..worst }),
        };
        Self { output_max: max_abs(self.output_max, other.output_max), half }
    }
}

/// As [`attention`](crate::attention()), with meters for `q·kᵀ` and for the mixing of `v`.
///
/// As in ggml, the scores must fit in f16 before they are scaled, and the softmax is in f32. `watch` and
/// `all_exact` are those of [`HalfWeights::multiply`].
pub fn attention_in_f16(
    qkv: [ArrayView2<f32>; 3],
    heads: usize,
    spans: &[Range<usize>],
    emulation: (CoreGeneration, f32, bool),
) -> (Array2<f32>, [ProductMeter; 2]) {
    let scale = ((qkv[0].ncols() / heads) as f32).sqrt().recip();
    scaled_attention_in_f16(qkv, (heads, scale), spans, emulation)
}

/// As [`attention_in_f16`], with the scores multiplied by `scale` and not divided by the root of a head's size.
pub fn scaled_attention_in_f16(
    [q, k, v]: [ArrayView2<f32>; 3],
    (heads, scale): (usize, f32),
    spans: &[Range<usize>],
    (family, watch, all_exact): (CoreGeneration, f32, bool),
) -> (Array2<f32>, [ProductMeter; 2]) {
    let head_size = q.ncols() / heads;
    let packed = |x: ArrayView2<f32>| x.as_standard_layout().into_owned();
    let of_head = |(span, first): (Range<usize>, usize)| {
        let part = s![span.clone(), first..first + head_size];
        let [keys, values] = [k.slice(part), v.slice(part).t()].map(|x| HalfWeights::new(packed(x).into(), family));
        let q = q.slice(part);
        let of_tile = |(start, q): (usize, ArrayView2<f32>)| {
            let product = |x: ArrayView2<f32>, weights: &HalfWeights| {
                let (out, mut half) = weights.multiply(x, watch, all_exact);
                half.overflow.iter_mut().for_each(|at| (at.row, at.channel) = (start + at.row, first));
                let output_max = peaks(out.view()).max_abs();
                (out, ProductMeter { output_max, half })
            };
            let (mut weights, scoring) = product(packed(q).view(), &keys);
            for_each_row(weights.view_mut(), |_, row| softmax(row, scale));
            let (mixed, mixing) = product(weights.view(), &values);
            (start, first, mixed, [scoring, mixing])
        };
        span.step_by(QUERY_TILE).zip(q.axis_chunks_iter(Axis(0), QUERY_TILE)).map(of_tile).collect::<Vec<_>>()
    };
    let tasks = spans.iter().flat_map(|span| (0..heads).map(|head| (span.clone(), head * head_size)));
    let tiles: Vec<_> = tasks.collect::<Vec<_>>().into_par_iter().flat_map_iter(of_head).collect();

    let mut out = unwritten(q.dim());
    let meters = tiles.into_iter().map(|(start, first, mixed, meters)| {
        out.slice_mut(s![start..start + mixed.nrows(), first..first + head_size]).assign(&mixed);
        meters
    });
    let meters = meters.reduce(|[a, b], [c, d]| [a.merged(c), b.merged(d)]).expect("there is a row to attend to");
    (out, meters)
}

fn softmax(scores: &mut [f32], scale: f32) {
    let top = scores.iter().fold(f32::MIN, |top, &score| top.max(score));
    scores.iter_mut().for_each(|score| *score = exp((*score - top) * scale));
    let total: f32 = scores.iter().sum();
    scores.iter_mut().for_each(|weight| *weight /= total);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::noise;
    use crate::{Cause, attention};

    const SPANS: [Range<usize>; 2] = [0..40, 40..340];

    fn in_f16(qkv: &[Array2<f32>; 3]) -> (Array2<f32>, [ProductMeter; 2]) {
        attention_in_f16(qkv.each_ref().map(|x| x.view()), 2, &SPANS, (CoreGeneration::Ampere, 49e3, true))
    }

    #[test]
    fn is_close_to_f32_attention() {
        let qkv = [1, 2, 3].map(|seed| noise(340, 24, seed) * 2.0);
        let (got, meters) = in_f16(&qkv);
        let error =
            crate::relative_error(got.view(), attention(qkv[0].view(), qkv[1].view(), qkv[2].view(), 2, &SPANS).view());
        assert!((1e-5..5e-3).contains(&error), "{error}");
        assert!(meters.iter().all(|meter| meter.half.overflow.is_none() && meter.half.exact_rows == 680));
    }

    #[test]
    fn a_score_must_fit_before_it_is_scaled() {
        let mut qkv = [1, 2, 3].map(|seed| noise(340, 24, seed));
        (qkv[0][[330, 13]], qkv[1][[50, 13]]) = (300.0, 300.0);
        let (out, [scoring, _]) = in_f16(&qkv);
        let overflow = scoring.half.overflow.unwrap();
        assert_eq!((overflow.cause, overflow.row, overflow.channel, overflow.outputs), (Cause::Output, 330, 12, 1));
        for ((row, column), value) in out.indexed_iter() {
            assert_eq!(value.is_nan(), row == 330 && column >= 12);
        }
    }
}
