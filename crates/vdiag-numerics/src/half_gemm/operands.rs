//! Operands as the f16 kernels read them: rounded to f16, and finite.

use std::sync::OnceLock;

use ndarray::ArrayView2;
use rayon::prelude::*;

use super::exact;
use crate::blocked::{Lines, Panels};
use crate::elementwise::row_of;
use crate::format::round_f16;
use crate::isa::vectorised;
use crate::peaks::row_peak;
use crate::simd::{Line, Simd};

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

pub(super) struct HalfPanels {
    /// Their depth is whole blocks.
    pub(super) panels: Panels,
    block: usize,
    /// A line for each block of each panel. Only the exact kernel reads them.
    sizes: OnceLock<Lines>,
    /// The columns that hold non-finite weights, each with their places.
    pub(super) non_finite: Vec<(usize, Vec<usize>)>,
}

impl HalfPanels {
    pub(super) fn new<const W: usize>(simd: impl Simd<W>, weights: ArrayView2<f32>, block: usize) -> Self {
        let depth = weights.ncols().max(1).next_multiple_of(block);
        let (panels, places) =
            Panels::new(simd, weights.nrows(), depth, |column, out| round_line(row_of(&weights, column), block, out));
        let non_finite = places.into_iter().enumerate().filter(|(_, places)| !places.is_empty()).collect();
        Self { panels, block, sizes: OnceLock::new(), non_finite }
    }

    pub(super) fn bytes(&self) -> usize {
        self.panels.lines.bytes() + self.sizes.get().map_or(0, Lines::bytes)
    }

    pub(super) fn sizes<const W: usize>(&self) -> &[Line<W>] {
        let of_block = |lines: &[Line<W>]| {
            let mut squares = Line::<W>::ZERO;
            for line in lines {
                squares.0.iter_mut().zip(line.0).for_each(|(sum, x)| *sum += x * x);
            }
            Line(squares.0.map(exact::size))
        };
        let blocks = self.panels.lines.all().par_chunks(self.block).with_min_len(1024);
        self.sizes.get_or_init(|| Lines::new(blocks.map(of_block).collect())).all()
    }
}
