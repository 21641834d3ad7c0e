//! Attention as batches of cuBLAS products. Short spans go many at once, and long ones in tiles of queries.

use std::collections::BTreeMap;
use std::ops::Range;

use vdiag_numerics::{ProductMeter, max_abs};
use vdiag_tower::Arithmetic;

use crate::gemm::Weights;
use crate::kernels::Matrix;
use crate::{Cuda, Error};

/// The most scores that exist at once: 256 MB.
pub(crate) const SCORES_AT_ONCE: usize = 1 << 26;

/// Grids have at most this many layers, and cuBLAS may give each product of a batch one.
const MAX_BATCH: usize = 65_535;

/// Which of attention's two products, and the first row and column of each head in the batch.
type Stage<'a> = (usize, &'a [(usize, usize)]);

/// What most towers multiply their scores by.
pub(crate) fn usual_scale(q: &Matrix, heads: usize) -> f32 {
    ((q.columns / heads) as f32).sqrt().recip()
}

impl Cuda {
    pub(crate) fn attend(
        &self,
        qkv: [&Matrix; 3],
        heads: usize,
        spans: &[Range<usize>],
        scores_at_once: usize,
    ) -> Result<Matrix, Error> {
        let heads = (heads, usual_scale(qkv[0], heads));
        self.in_tiles(qkv, heads, spans, scores_at_once, |x, weights, _| self.product(x, weights, Arithmetic::F32))
    }

    pub(crate) fn attend_in_f16(
        &self,
        qkv: [&Matrix; 3],
        heads: (usize, f32),
        spans: &[Range<usize>],
        (scores_at_once, watch): (usize, f32),
    ) -> Result<(Matrix, [ProductMeter; 2]), Error> {
        let mut meters: [Option<ProductMeter>; 2] = [None, None];
        let out = self.in_tiles(qkv, heads, spans, scores_at_once, |x, weights, (stage, corners)| {
            let ((out, mut half), rows) = (self.metered(x, weights, watch)?, weights.shape(x).rows);
            if let Some(at) = &mut half.overflow {
                let (first_row, first_column) = corners[at.row / rows];
                (at.row, at.channel) = (first_row + at.row % rows, first_column);
            }
            let output_max = self.gpu.row_peaks(&out)?.iter().map(|row| row.size).fold(0.0, max_abs);
            let both = meters[stage].take().into_iter().chain([ProductMeter { output_max, half }]);
            meters[stage] = both.reduce(ProductMeter::merged);
            Ok(out)
        })?;
        Ok((out, meters.map(|meter| meter.expect("there is a row to attend to"))))
    }

    fn in_tiles(
        &self,
        [q, k, v]: [&Matrix; 3],
        (heads, scale): (usize, f32),
        spans: &[Range<usize>],
        scores_at_once: usize,
        mut product: impl FnMut(&Matrix, &Weights, Stage) -> Result<Matrix, Error>,
    ) -> Result<Matrix, Error> {
        assert_eq!(spans.iter().map(Range::len).sum::<usize>(), q.rows, "the spans must cover all rows");
        let (gpu, size) = (&self.gpu, q.columns / heads);
        let mut by_length = BTreeMap::<usize, Vec<(usize, usize)>>::new();
        for span in spans {
            by_length.entry(span.len()).or_default().extend((0..heads).map(|head| (span.start, head * size)));
        }

        let mut out = gpu.matrix(q.dim())?;
        for (length, corners) in by_length {
            let tile = (scores_at_once / length).clamp(1, length);
            for corners in corners.chunks((scores_at_once / (tile * length)).clamp(1, MAX_BATCH)) {
                let whole = gpu.heads(corners, (length, size), q.dim())?;
                let keys = Weights::new(gpu.gather_heads(k, &whole, false)?, corners.len());
                let values = Weights::new(gpu.gather_heads(v, &whole, true)?, corners.len());
                for start in (0..length).step_by(tile) {
                    let corners = Vec::from_iter(corners.iter().map(|&(row, column)| (row + start, column)));
                    let queries = gpu.heads(&corners, (tile.min(length - start), size), q.dim())?;
                    let scores = product(&gpu.gather_heads(q, &queries, false)?, &keys, (0, &corners))?;
                    let shares = gpu.softmax(scores, scale)?;
                    gpu.scatter_heads(&mut out, &product(&shares, &values, (1, &corners))?, &queries)?;
                }
            }
        }
        Ok(out)
    }
}
