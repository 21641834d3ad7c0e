//! Attention in tiles with a running softmax, so that memory grows linearly with the rows.

use std::ops::Range;

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut1, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use crate::blocked::{STRETCH, Tiles, stretches};
use crate::elementwise::{exp, unwritten};
use crate::inner_loop::{self, Sums, TILE, UNROLL};
use crate::isa::{Isa, enabled, with_simd};
use crate::simd::{Line, Simd};

/// These share each stretch of keys and values while it is in the cache.
const QUERIES_PER_TASK: usize = 128;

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
    attention_on(Isa::chosen(), [q.view(), k.view(), v.view()], heads, spans)
}

fn attention_on(isa: Isa, [q, k, v]: [ArrayView2<f32>; 3], heads: usize, spans: &[Range<usize>]) -> Array2<f32> {
    let head_size = q.ncols() / heads;
    let mut out = unwritten(q.dim());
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
        // After an overflow a lane is soon all NaN, which needs no arithmetic.
        if k.slice(part).iter().next().is_some_and(|key| key.is_nan()) {
            return out.fill(f32::NAN);
        }
        let (q, head) = (q.slice(part), Head::new(k.slice(part), v.slice(part)));
        let groups =
            q.axis_chunks_iter(Axis(0), QUERIES_PER_TASK).zip(out.axis_chunks_iter_mut(Axis(0), QUERIES_PER_TASK));
        groups
            .collect::<Vec<_>>()
            .into_par_iter()
            .for_each(|(q, out)| with_simd!(isa, |simd| head.attend(simd, q, out)));
    });
    out
}

/// One head's keys and values within one span.
///
/// Both products are made transposed, with queries as the columns. Scores then come out packed for the second
/// product, and the softmax runs down columns, where it needs no sums across a vector.
struct Head {
    rows: usize,
    /// The head's size and the number of rows, padded.
    size: usize,
    depth: usize,
    keys: Tiles,
    /// A row for each channel.
    values: Tiles,
}

/// A panel of queries on its way through the keys.
struct Queries<const W: usize> {
    /// Already scaled.
    panel: Vec<Line<W>>,
    /// The highest score so far, the total of `exp(score − top)`, and the values weighted by that.
    top: Line<W>,
    total: Line<W>,
    mixed: Vec<Sums<W>>,
}

impl Head {
    fn new(k: ArrayView2<f32>, v: ArrayView2<f32>) -> Self {
        let (rows, size, depth) = (k.nrows(), k.ncols().next_multiple_of(UNROLL), k.nrows().next_multiple_of(UNROLL));
        let v = v.as_standard_layout();
        let copy = |line: ArrayView1<f32>, out: &mut [f32]| ArrayViewMut1::from(&mut out[..line.len()]).assign(&line);
        let keys = Tiles::new(rows, size, |row, out| copy(k.row(row), out));
        Self {
            rows,
            size,
            depth,
            keys,
            values: Tiles::new(v.ncols(), depth, |channel, out| copy(v.column(channel), out)),
        }
    }

    fn queries<const W: usize>(&self, q: ArrayView2<f32>) -> Queries<W> {
        let (mut panel, scale) = (vec![Line::ZERO; self.size], (q.ncols() as f32).sqrt().recip());
        for (lane, query) in q.rows().into_iter().enumerate() {
            panel.iter_mut().zip(query).for_each(|(line, x)| line.0[lane] = x * scale);
        }
        Queries {
            panel,
            top: Line([f32::MIN; W]),
            total: Line::ZERO,
            mixed: vec![[Line::ZERO; TILE]; self.values.count()],
        }
    }

    fn attend<const W: usize>(&self, simd: impl Simd<W>, q: ArrayView2<f32>, mut out: ArrayViewMut2<f32>) {
        let mut panels = Vec::from_iter(q.axis_chunks_iter(Axis(0), W).map(|q| self.queries(q)));
        let mut scores = [[Line::ZERO; TILE]; STRETCH / TILE];
        for keys in stretches(self.depth) {
            for queries in &mut panels {
                enabled!(simd, self.score(simd, &keys, &queries.panel, &mut scores));
                let (weights, padding) =
                    scores.as_flattened_mut()[..keys.len()].split_at_mut(keys.end.min(self.rows) - keys.start);
                padding.fill(Line::ZERO);
                enabled!(simd, queries.soften(weights));
                enabled!(simd, self.mix(simd, &keys, &scores.as_flattened()[..keys.len()], &mut queries.mixed));
            }
        }
        for (index, mut out) in out.rows_mut().into_iter().enumerate() {
            let (queries, lane) = (&panels[index / W], index % W);
            let scale = queries.total.0[lane].recip();
            out.iter_mut().zip(queries.mixed.as_flattened()).for_each(|(out, line)| *out = line.0[lane] * scale);
        }
    }

    #[inline(always)]
    fn score<const W: usize>(
        &self,
        simd: impl Simd<W>,
        keys: &Range<usize>,
        queries: &[Line<W>],
        scores: &mut [Sums<W>],
    ) {
        for (tile, scores) in (keys.start / TILE..self.keys.count()).zip(scores) {
            let mut c = [[simd.splat(0.0); 2]; TILE];
            for channels in stretches(self.size) {
                c = inner_loop::plus_product(simd, c, self.keys.tile(&channels, tile), &queries[channels]);
            }
            inner_loop::store(simd, c, scores);
        }
    }

    #[inline(always)]
    fn mix<const W: usize>(&self, simd: impl Simd<W>, keys: &Range<usize>, weights: &[Line<W>], mixed: &mut [Sums<W>]) {
        for (tile, sums) in mixed.iter_mut().enumerate() {
            let c = inner_loop::plus_product(simd, inner_loop::load(simd, sums), self.values.tile(keys, tile), weights);
            inner_loop::store(simd, c, sums);
        }
    }
}

impl<const W: usize> Queries<W> {
    /// Turns more `scores` into weights, and rescales what was mixed earlier to match them.
    #[inline(always)]
    fn soften(&mut self, scores: &mut [Line<W>]) {
        let (mut top, mut fade, mut total) = (self.top.0, [0.0; W], [0.0; W]);
        for line in scores.iter() {
            // A NaN score need not become the top: its own weight is NaN, and so is the total.
            for (top, &score) in top.iter_mut().zip(&line.0) {
                *top = if score > *top { score } else { *top };
            }
        }
        for line in scores {
            for lane in 0..W {
                line.0[lane] = exp(line.0[lane] - top[lane]);
                total[lane] += line.0[lane];
            }
        }
        for lane in 0..W {
            fade[lane] = exp(self.top.0[lane] - top[lane]);
            self.total.0[lane] = self.total.0[lane] * fade[lane] + total[lane];
        }
        for line in self.mixed.as_flattened_mut() {
            line.0.iter_mut().zip(fade).for_each(|(sum, fade)| *sum *= fade);
        }
        self.top.0 = top;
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
        for (heads, size, isa) in Isa::available().map(|isa| (3, 10, isa)).chain([(1, 257, Isa::chosen())]) {
            let [q, k, v] = [1, 2, 3].map(|seed| noise(700, heads * size, seed) * 4.0);
            let got = attention_on(isa, [q.view(), k.view(), v.view()], heads, &spans);
            for (&got, want) in got.iter().zip(obvious(&q, &k, &v, heads, &spans)) {
                assert!((f64::from(got) - want).abs() < 1e-4, "{got} is not {want}");
            }
        }
    }

    #[test]
    fn a_nan_key_spoils_its_span_and_head_only() {
        for place in [[30, 5], [20, 4]] {
            let [q, mut k, v] = [1, 2, 3].map(|seed| noise(600, 8, seed));
            k[place] = f32::NAN;
            for ((row, column), value) in attention(q.view(), k.view(), v.view(), 2, &[0..20, 20..600]).indexed_iter() {
                assert_eq!(value.is_nan(), row >= 20 && column >= 4);
            }
        }
    }
}
