//! Gives each row of an f16 GEMM its kernel, and adds what the kernels leave out: the non-finite products.

use ndarray::{ArrayView2, ArrayViewMut2};
use rayon::prelude::*;

use super::operands::{HalfPanels, round_line};
use super::{HalfWeights, exact, per_block};
use crate::blocked::{self, Row, Task, Tiles};
use crate::format::{max_abs, round_f16};
use crate::inner_loop::TILE;
use crate::isa::{enabled, with_simd};
use crate::peaks::row_peak;
use crate::simd::{Line, Simd};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    /// As the tensor core aligns and rounds.
    Exact,
    /// Summed in f32 and rounded to f16 after each block.
    PerBlock,
}

impl HalfWeights {
    /// `out = start + x · weightsᵀ`, where `start` is an f16 value. Returns the largest partial sum.
    pub(super) fn accumulate(
        &self,
        x: ArrayView2<f32>,
        rounding: impl Fn(usize) -> Rounding,
        start: f32,
        mut out: ArrayViewMut2<f32>,
    ) -> f32 {
        assert_eq!(x.ncols(), self.values.ncols(), "the operands of a matrix product must share k");
        let (mut exact, mut per_block, mut partial_max) = (Vec::<Row>::new(), Vec::<Row>::new(), 0.0);
        for (index, (row, out)) in blocked::rows(x.view(), out.view_mut()).enumerate() {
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
        if exact.is_empty() && per_block.is_empty() {
            return partial_max;
        }
        max_abs(partial_max, with_simd!(self.isa, |simd| self.run_tasks(simd, exact, per_block, start)))
    }

    fn run_tasks<const W: usize>(&self, simd: impl Simd<W>, exact: Vec<Row>, per_block: Vec<Row>, start: f32) -> f32 {
        let packed = self.panels.get_or_init(|| HalfPanels::new(simd, self.values.view(), self.core.block));
        let sizes = (!exact.is_empty()).then(|| packed.sizes());
        let exact = blocked::tasks(exact, W).into_par_iter().map(|task| (task, sizes));
        let tasks = exact.chain(blocked::tasks(per_block, W).into_par_iter().map(|task| (task, None))).with_max_len(1);
        let run = |(task, sizes): (Task, Option<&[Line<W>]>)| match self.core.block {
            4 => self.run::<W, 4>(simd, task, packed, sizes, start),
            8 => self.run::<W, 8>(simd, task, packed, sizes, start),
            _ => self.run::<W, 16>(simd, task, packed, sizes, start),
        };
        tasks.map(run).reduce(|| 0.0, max_abs)
    }

    /// With the sizes of the weights' blocks, the task is exact.
    fn run<const W: usize, const L: usize>(
        &self,
        simd: impl Simd<W>,
        mut task: Task,
        packed: &HalfPanels,
        column_sizes: Option<&[Line<W>]>,
        start: f32,
    ) -> f32 {
        let (panels, blocks, share) = (&packed.panels, packed.panels.depth / L, exact::shares(self.core).1);
        let (mut non_finite, mut partial_max) = (Vec::new(), 0.0);
        let mut row_sizes = vec![[0.0; TILE]; column_sizes.map_or(0, |_| task.rows.len().div_ceil(TILE) * blocks)];
        let tiles = Tiles::new(task.rows.len(), panels.depth, |row, out| {
            non_finite.push(round_line(task.rows[row].0, L, out));
            for (sizes, block) in row_sizes.iter_mut().skip(row / TILE * blocks).zip(out.as_chunks::<L>().0) {
                sizes[row % TILE] = share * exact::size(block.iter().map(|x| x * x).sum());
            }
        });

        task.sweep(simd, &tiles, panels, start, |stretch, sums| {
            let [tile, panel, k] = stretch.at;
            let peak = match column_sizes {
                Some(columns) => {
                    let sizes = exact::Sizes {
                        rows: &row_sizes[tile * blocks + k / L..],
                        columns: &columns[panel * blocks + k / L..],
                    };
                    enabled!(simd, exact::add::<W, L>(simd, self.core, &stretch, &sizes, sums))
                }
                None => enabled!(simd, per_block::add(simd, self.core.block, &stretch, sums)),
            };
            partial_max = max_abs(partial_max, peak);
        });
        max_abs(partial_max, self.add_non_finite(&mut task, &non_finite, packed))
    }

    /// `in_rows` has each row's non-finite places. Returns the largest output that this touches.
    fn add_non_finite(&self, task: &mut Task, in_rows: &[Vec<usize>], packed: &HalfPanels) -> f32 {
        let in_columns = packed.non_finite.iter().filter(|(column, _)| task.columns.contains(column));
        let mut peak = 0.0;
        for ((row, out), places) in task.rows.iter_mut().zip(in_rows) {
            let in_row = task.columns.clone().take_while(|_| !places.is_empty()).map(|column| (column, places));
            for (column, places) in in_row.chain(in_columns.clone().map(|(column, places)| (*column, places))) {
                let out = &mut out[column - task.columns.start];
                for &k in places {
                    *out += round_f16(row[k]) * round_f16(self.values[[column, k]]);
                    if out.is_nan() {
                        break;
                    }
                }
                peak = max_abs(peak, *out);
            }
        }
        peak
    }
}
