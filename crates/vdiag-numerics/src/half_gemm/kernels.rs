//! Cuts an f16 GEMM into tasks and tiles, and feeds those to the inner kernels.

use ndarray::{ArrayView2, ArrayViewMut2};
use rayon::prelude::*;

use super::pack::{PAIR, PANEL, Panels, ROW_BIAS, TILE, exponent_byte, interleave, round_line};
use super::{HalfWeights, portable};
use crate::elementwise::{ROW_MAJOR, row_of};
use crate::format::{max_abs, round_f16};
use crate::peaks::row_peak;

const ROWS_PER_TASK: usize = 8 * TILE;

/// How much of k the exact kernel takes at a time, so that the weights stay in the first-level cache.
const EXACT_DEPTH: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    /// As the tensor core aligns and rounds.
    Exact,
    /// Summed in f32 and rounded to f16 after each block.
    PerBlock,
}

/// One row's share of a stretch of k against 32 columns.
pub(super) struct Stretch<'a> {
    pub(super) row: &'a [f32],
    pub(super) row_exponents: &'a [u8],
    pub(super) panels: [&'a [[f32; PANEL]]; 2],
    pub(super) exponents: &'a [[u8; PAIR]],
}

/// A row of the input and the row of the output that it adds to.
type Row<'a> = (&'a [f32], &'a mut [f32]);

impl HalfWeights {
    /// `out += x · weightsᵀ`, where `out` holds f16 values. Returns the largest partial sum.
    pub(super) fn accumulate(
        &self,
        x: ArrayView2<f32>,
        rounding: impl Fn(usize) -> Rounding,
        out: ArrayViewMut2<f32>,
    ) -> f32 {
        assert_eq!(x.ncols(), self.values.ncols(), "the operands of a matrix product must share k");
        let panels = self.panels.get_or_init(|| Panels::new(self.values.view(), self.core.block));
        let (mut exact, mut per_block, mut partial_max) = (Vec::new(), Vec::new(), 0.0);
        let columns = out.ncols().max(1);
        for (index, out) in out.into_slice().expect(ROW_MAJOR).chunks_mut(columns).enumerate() {
            let row = row_of(&x, index);
            match rounding(index) {
                Rounding::PerBlock => per_block.push((row, out)),
                // After an overflow most rows of a lane are NaN, and need no arithmetic.
                Rounding::Exact if row_peak(row).is_nan() => {
                    out.fill(f32::NAN);
                    partial_max = f32::NAN;
                }
                Rounding::Exact => exact.push((row, out)),
            }
        }
        let exact = exact.par_chunks_mut(ROWS_PER_TASK / 2).map(|rows| (rows, Rounding::Exact));
        let per_block = per_block.par_chunks_mut(ROWS_PER_TASK).map(|rows| (rows, Rounding::PerBlock));
        let tasks = exact.chain(per_block).with_max_len(1);
        max_abs(partial_max, tasks.map(|(rows, rounding)| self.task(panels, rows, rounding)).reduce(|| 0.0, max_abs))
    }

    fn task(&self, panels: &Panels, rows: &mut [Row], rounding: Rounding) -> f32 {
        let mut rounded = vec![0.0; rows.len() * panels.depth];
        let lines = rows.iter().zip(rounded.chunks_mut(panels.depth));
        let non_finite: Vec<Vec<usize>> = lines.map(|((row, _), out)| round_line(row, self.core.block, out)).collect();
        let mut partial_max = match rounding {
            Rounding::Exact => self.exact_rows(panels, &rounded, rows),
            Rounding::PerBlock => self.per_block_rows(panels, &rounded, rows),
        };

        for ((row, out), places) in rows.iter_mut().zip(non_finite) {
            let in_row = (0..if places.is_empty() { 0 } else { out.len() }).map(|column| (column, &places));
            for (column, places) in in_row.chain(panels.non_finite.iter().map(|(column, places)| (*column, places))) {
                for &k in places {
                    out[column] += round_f16(row[k]) * round_f16(self.values[[column, k]]);
                    if out[column].is_nan() {
                        break;
                    }
                }
                partial_max = max_abs(partial_max, out[column]);
            }
        }
        partial_max
    }

    fn exact_rows(&self, panels: &Panels, rounded: &[f32], rows: &mut [Row]) -> f32 {
        let row_exponents: Vec<u8> = rounded.iter().map(|&x| exponent_byte(x, ROW_BIAS)).collect();
        let mut partial_max = 0.0;
        let mut sums = vec![[0.0; PAIR]; rows.len()];
        for pair in 0..self.values.nrows().div_ceil(PAIR) {
            load(&mut sums, rows, pair);
            for start in (0..panels.depth).step_by(EXACT_DEPTH) {
                let ks = start..panels.depth.min(start + EXACT_DEPTH);
                for (index, sums) in sums.iter_mut().enumerate() {
                    let stretch = Stretch {
                        row: &rounded[index * panels.depth..][ks.clone()],
                        row_exponents: &row_exponents[index * panels.depth..][ks.clone()],
                        panels: [0, 1].map(|side| &panels.panel(2 * pair + side)[ks.clone()]),
                        exponents: &panels.exponents(pair)[ks.clone()],
                    };
                    partial_max = max_abs(partial_max, self.exact_kernel(&stretch, sums));
                }
            }
            store(&sums, rows, pair);
        }
        partial_max
    }

    fn per_block_rows(&self, panels: &Panels, rounded: &[f32], rows: &mut [Row]) -> f32 {
        let mut tiles = vec![[0.0; TILE]; rows.len().div_ceil(TILE) * panels.depth];
        for (lines, tile) in rounded.chunks(TILE * panels.depth).zip(tiles.chunks_mut(panels.depth)) {
            interleave(lines, tile);
        }
        let mut partial_max = 0.0;
        for panel in 0..self.values.nrows().div_ceil(PANEL) {
            for (tile, rows) in tiles.chunks(panels.depth).zip(rows.chunks_mut(TILE)) {
                let mut sums = [[0.0; PANEL]; TILE];
                load(&mut sums, rows, panel);
                partial_max = max_abs(partial_max, self.per_block_kernel(tile, panels.panel(panel), &mut sums));
                store(&sums, rows, panel);
            }
        }
        partial_max
    }

    #[allow(unsafe_code)]
    fn exact_kernel(&self, stretch: &Stretch, sums: &mut [f32; PAIR]) -> f32 {
        #[cfg(target_arch = "x86_64")]
        if self.isa.avx2() {
            // SAFETY: `Isa` says so only where the CPU has the kernel's features.
            if let Some(partial_max) = unsafe { super::avx2::exact(self.core, stretch, sums) } {
                return partial_max;
            }
        }
        portable::exact(self.core, stretch, sums)
    }

    #[allow(unsafe_code)]
    fn per_block_kernel(&self, tile: &[[f32; TILE]], panel: &[[f32; PANEL]], sums: &mut [[f32; PANEL]; TILE]) -> f32 {
        #[cfg(target_arch = "x86_64")]
        if self.isa.avx2() {
            // SAFETY: `Isa` says so only where the CPU has the kernel's features.
            return unsafe { super::avx2::per_block(self.core.block, tile, panel, sums) };
        }
        portable::per_block(self.core.block, tile, panel, sums)
    }
}

/// Copies the `group`th `N` outputs of each row into `sums`, with zeros past the last column.
fn load<const N: usize>(sums: &mut [[f32; N]], rows: &[Row], group: usize) {
    for (sums, (_, out)) in sums.iter_mut().zip(rows) {
        *sums = [0.0; N];
        sums.iter_mut().zip(&out[group * N..]).for_each(|(sum, &out)| *sum = out);
    }
}

fn store<const N: usize>(sums: &[[f32; N]], rows: &mut [Row], group: usize) {
    for (sums, (_, out)) in sums.iter().zip(rows) {
        // Adding +0 clears −0, which a tensor core never returns.
        out[group * N..].iter_mut().zip(sums).for_each(|(out, &sum)| *out = sum + 0.0);
    }
}
