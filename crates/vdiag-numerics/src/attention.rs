//! Attention in tiles with a running softmax, so that memory grows linearly with the rows.

use std::ops::Range;

use gemm::Parallelism;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use crate::elementwise::{ROW_MAJOR, exp, zeros};
use crate::isa::{sum_of, vectorised};
use crate::matmul::{Update, product};

const QUERY_TILE: usize = 256;
const KEY_TILE: usize = 256;

/// `softmax(q·kᵀ / √head size)·v` for each head, in f32.
///
/// A row attends to the rows of its own span. The spans must follow one another and cover all rows.
pub fn attention(
    q: ArrayView2<f32>,
    k: ArrayView2<f32>,
    v: ArrayView2<f32>,
    heads: usize,
    spans: &[Range<usize>],
) -> Array2<f32> {
    let head_size = q.ncols() / heads;
    let mut out = zeros(q.dim());
    let mut tasks = Vec::new();
    let mut rest = out.view_mut();
    for span in spans {
        let (mut rows, later) = rest.split_at(Axis(0), span.len());
        rest = later;
        for head in 0..heads {
            let (columns, other_heads) = rows.split_at(Axis(1), head_size);
            rows = other_heads;
            tasks.push((s![span.clone(), head * head_size..(head + 1) * head_size], columns));
        }
    }
    assert!(rest.is_empty(), "the spans must cover all rows");

    tasks.into_par_iter().for_each(|(part, mut out)| {
        // One head's keys and values are copied out, so that they stay in the cache for all its queries.
        let (q, k, v) = (q.slice(part), k.slice(part).to_owned(), v.slice(part).to_owned());
        let tiles = q.axis_chunks_iter(Axis(0), QUERY_TILE).zip(out.axis_chunks_iter_mut(Axis(0), QUERY_TILE));
        tiles.collect::<Vec<_>>().into_par_iter().for_each(|(q, out)| attend(q, k.view(), v.view(), out));
    });
    out
}

fn attend(q: ArrayView2<f32>, k: ArrayView2<f32>, v: ArrayView2<f32>, mut out: ArrayViewMut2<f32>) {
    let (queries, head_size) = q.dim();
    let q = &q * (head_size as f32).sqrt().recip();
    let mut sums = Array2::zeros(q.dim());
    let mut softmaxes = vec![Softmax { top: f32::MIN, total: 0.0 }; queries];
    let mut buffer = vec![0.0; queries * KEY_TILE.min(k.nrows())];

    for (k, v) in k.axis_chunks_iter(Axis(0), KEY_TILE).zip(v.axis_chunks_iter(Axis(0), KEY_TILE)) {
        let keys = k.nrows();
        let mut scores = ArrayViewMut2::from_shape((queries, keys), &mut buffer[..queries * keys]).expect(ROW_MAJOR);
        product(scores.view_mut(), q.view(), k.t(), Update::Replace, Parallelism::None);
        let score_rows = scores.as_slice_mut().expect(ROW_MAJOR).chunks_exact_mut(keys);
        let sum_rows = sums.as_slice_mut().expect(ROW_MAJOR).chunks_exact_mut(head_size);
        vectorised(
            #[inline(always)]
            || {
                for ((softmax, scores), sums) in softmaxes.iter_mut().zip(score_rows).zip(sum_rows) {
                    softmax.take_in(scores, sums);
                }
            },
        );
        product(sums.view_mut(), scores.view(), v, Update::Add, Parallelism::None);
    }
    for ((mut out, sums), softmax) in out.rows_mut().into_iter().zip(sums.rows()).zip(softmaxes) {
        out.zip_mut_with(&sums, |out, sum| *out = sum / softmax.total);
    }
}

/// One query's softmax so far: its highest score, and the total of `exp(score − top)`.
#[derive(Clone)]
struct Softmax {
    top: f32,
    total: f32,
}

impl Softmax {
    /// Turns more `scores` into weights, and rescales the earlier weighted `sums` to match them.
    #[inline(always)]
    fn take_in(&mut self, scores: &mut [f32], sums: &mut [f32]) {
        // A NaN score need not become the top: its own weight is NaN, and so is the total.
        let top = scores.iter().fold(self.top, |top, &score| top.max(score));
        scores.iter_mut().for_each(|score| *score = exp(*score - top));
        let fade = exp(self.top - top);
        sums.iter_mut().for_each(|sum| *sum *= fade);
        *self = Self { top, total: self.total * fade + sum_of(scores, |weight| weight) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::noise;

    fn obvious(q: &Array2<f32>, k: &Array2<f32>, v: &Array2<f32>, heads: usize, spans: &[Range<usize>]) -> Array2<f64> {
        let size = q.ncols() / heads;
        let mut out = Array2::zeros(q.dim());
        for (span, head) in spans.iter().flat_map(|span| (0..heads).map(move |head| (span, head))) {
            let part = s![span.clone(), head * size..(head + 1) * size];
            let [q, k, v] = [q, k, v].map(|x| x.slice(part).mapv(f64::from));
            let weights = (q.dot(&k.t()) / (size as f64).sqrt()).exp();
            out.slice_mut(part).assign(&(weights.dot(&v) / weights.sum_axis(Axis(1)).insert_axis(Axis(1))));
        }
        out
    }

    #[test]
    fn equals_the_untiled_formula() {
        let spans = [0..1, 1..65, 65..700];
        let [q, k, v] = [1, 2, 3].map(|seed| noise(700, 30, seed) * 4.0);
        let got = attention(q.view(), k.view(), v.view(), 3, &spans);
        for (&got, want) in got.iter().zip(obvious(&q, &k, &v, 3, &spans)) {
            assert!((f64::from(got) - want).abs() < 1e-4, "{got} is not {want}");
        }
    }

    #[test]
    fn a_nan_key_spoils_its_span_and_head_only() {
        let [q, mut k, v] = [1, 2, 3].map(|seed| noise(600, 8, seed));
        k[[30, 5]] = f32::NAN;
        for ((row, column), value) in attention(q.view(), k.view(), v.view(), 2, &[0..20, 20..600]).indexed_iter() {
            assert_eq!(value.is_nan(), row >= 20 && column >= 4);
        }
    }
}
