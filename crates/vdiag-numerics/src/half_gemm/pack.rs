//! Operands as the kernels read them: rounded to f16, finite, and padded with zeros to whole blocks.

use std::sync::OnceLock;

use ndarray::ArrayView2;
use rayon::prelude::*;

use crate::elementwise::row_of;
use crate::format::round_f16;
use crate::isa::vectorised;
use crate::peaks::row_peak;

/// The columns of a panel.
pub(super) const PANEL: usize = 16;
/// The columns that the exact kernel takes at once: two panels.
pub(super) const PAIR: usize = 2 * PANEL;
/// The rows that the block-rounding kernel takes at once.
pub(super) const TILE: usize = 6;

/// Exponent bytes of the two operands add up to the product's f32 exponent field.
pub(super) const ROW_BIAS: u8 = 63;
const COLUMN_BIAS: u8 = 64;

/// The exponent of an f16 value plus `bias`, or 0 for a zero: its products then fall below every floor.
#[inline(always)]
pub(super) fn exponent_byte(x: f32, bias: u8) -> u8 {
    let field = ((x.to_bits() >> 23) as u8).max(127 - 14);
    if x == 0.0 { 0 } else { field - (127 - bias) }
}

/// Rounds `line` into `out` and returns the places that are then non-finite.
///
/// From the first block that holds one, `out` is zero. The sum is non-finite from that block on, where
/// finite products no longer matter, so the caller has only to add the non-finite products afterwards.
pub(super) fn round_line(line: &[f32], block: usize, out: &mut [f32]) -> Vec<usize> {
    let peak = vectorised(
        #[inline(always)]
        || {
            out.iter_mut().zip(line).for_each(|(out, &x)| *out = round_f16(x));
            row_peak(&out[..line.len()])
        },
    );
    if peak.is_finite() {
        return Vec::new();
    }
    let places: Vec<usize> = (0..line.len()).filter(|&k| !out[k].is_finite()).collect();
    out[places[0] / block * block..].fill(0.0);
    places
}

/// Weights in panels of 16 columns, with k outermost in each.
pub(super) struct Panels {
    /// k, rounded up to whole blocks.
    pub(super) depth: usize,
    values: Vec<[f32; PANEL]>,
    /// For each pair of panels. Only the exact kernel reads them.
    exponents: OnceLock<Vec<[u8; PAIR]>>,
    /// The columns that hold non-finite weights, each with their places.
    pub(super) non_finite: Vec<(usize, Vec<usize>)>,
}

impl Panels {
    pub(super) fn new(weights: ArrayView2<f32>, block: usize) -> Self {
        let (columns, depth) = (weights.nrows(), weights.ncols().max(1).next_multiple_of(block));
        let mut values = vec![[0.0; PANEL]; columns.next_multiple_of(PAIR) / PANEL * depth];
        let fill = |(index, panel): (usize, &mut [[f32; PANEL]])| {
            let mut non_finite = Vec::new();
            let mut lines = vec![0.0; PANEL * depth];
            for (column, line) in (index * PANEL..columns).zip(lines.chunks_mut(depth)) {
                let places = round_line(row_of(&weights, column), block, line);
                if !places.is_empty() {
                    non_finite.push((column, places));
                }
            }
            interleave(&lines, panel);
            non_finite
        };
        let non_finite = values.par_chunks_mut(depth).enumerate().flat_map_iter(fill).collect();
        Self { depth, values, exponents: OnceLock::new(), non_finite }
    }

    pub(super) fn panel(&self, index: usize) -> &[[f32; PANEL]] {
        &self.values[index * self.depth..][..self.depth]
    }

    pub(super) fn exponents(&self, pair: usize) -> &[[u8; PAIR]] {
        let all = self.exponents.get_or_init(|| {
            let of_pair = |pair: usize| self.panel(2 * pair).iter().zip(self.panel(2 * pair + 1));
            let bytes = |(left, right): (&[f32; PANEL], &[f32; PANEL])| {
                std::array::from_fn(|j| exponent_byte(if j < PANEL { left[j] } else { right[j - PANEL] }, COLUMN_BIAS))
            };
            (0..self.values.len() / self.depth / 2).flat_map(of_pair).map(bytes).collect()
        });
        &all[pair * self.depth..][..self.depth]
    }
}

/// Transposes up to `N` consecutive `lines`, each as long as `out`, so that k is outermost.
pub(super) fn interleave<const N: usize>(lines: &[f32], out: &mut [[f32; N]]) {
    for (lane, line) in lines.chunks_exact(out.len()).enumerate().take(N) {
        out.iter_mut().zip(line).for_each(|(out, &x)| out[lane] = x);
    }
}
