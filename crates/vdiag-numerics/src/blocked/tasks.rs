//! Cuts a product into tasks, and takes each through its panels, stretches and tiles.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2};

use super::{Panels, Tiles, stretches};
use crate::elementwise::{ROW_MAJOR, row_of};
use crate::inner_loop::{Ahead, Steps, Sums, TILE, Tile, UNROLL};
use crate::isa::enabled;
use crate::simd::{Line, Simd};

/// More would spare reading the weights, and push the task's rows out of the second-level cache.
const MOST_TILES: usize = 16;
/// With fewer, a task would wait for its weights, or spend its time packing rows.
const FEWEST_TILES: usize = 6;
const FEWEST_COLUMNS: usize = 64;
/// So that no thread idles for long at the end.
const TASKS_PER_THREAD: usize = 8;

/// A row of the input, and its part of the output.
pub(crate) type Row<'a> = (&'a [f32], &'a mut [f32]);

/// Some rows, by some whole panels.
pub(crate) struct Task<'a> {
    pub(crate) rows: Vec<Row<'a>>,
    pub(crate) columns: Range<usize>,
}

/// What one call of an inner kernel multiplies.
pub(crate) struct Stretch<'a, const W: usize> {
    pub(crate) tile: Tile<'a>,
    pub(crate) panel: &'a [Line<W>],
    /// Which tile of the task and which panel of the weights they are, and the first k.
    pub(crate) at: [usize; 3],
    pub(crate) ahead: Ahead,
}

impl<'a, const W: usize> Stretch<'a, W> {
    #[inline(always)]
    pub(crate) fn steps(&self) -> Steps<'a, W> {
        let mut steps = Steps::new(self.tile, self.panel);
        steps.ahead = Some(self.ahead);
        steps
    }
}

pub(crate) fn rows<'a>(x: ArrayView2<'a, f32>, out: ArrayViewMut2<'a, f32>) -> impl Iterator<Item = Row<'a>> {
    let columns = out.ncols().max(1);
    let outputs = out.into_slice().expect(ROW_MAJOR).chunks_mut(columns);
    outputs.enumerate().map(move |(index, out)| (row_of(&x, index), out))
}

/// Into how many parts the tiles are cut, and the columns.
fn split(tiles: usize, columns: usize, threads: usize) -> (usize, usize) {
    let wanted = TASKS_PER_THREAD * threads;
    let by_rows = tiles.div_ceil(MOST_TILES).next_multiple_of(threads).max(wanted).min(tiles / FEWEST_TILES).max(1);
    (by_rows, wanted.div_ceil(by_rows).min(columns / FEWEST_COLUMNS).max(1))
}

/// `width` is that of a panel.
pub(crate) fn tasks(rows: Vec<Row>, width: usize) -> Vec<Task> {
    let Some(columns) = rows.first().map(|row| row.1.len()) else { return Vec::new() };
    let (tiles, panels) = (rows.len().div_ceil(TILE), columns.div_ceil(width));
    let (by_rows, by_columns) = split(tiles, columns, rayon::current_num_threads());
    let (mut rows, mut tasks) = (rows.into_iter(), Vec::new());
    for part in 0..by_rows {
        let own_tiles = tiles * (part + 1) / by_rows - tiles * part / by_rows;
        let mut rest = Vec::from_iter(rows.by_ref().take(own_tiles * TILE));
        let edge = |part: usize| columns.min(panels * part / by_columns * width);
        for columns in (0..by_columns).map(|part| edge(part)..edge(part + 1)) {
            let own =
                rest.iter_mut().map(|(x, out)| (*x, out.split_off_mut(..columns.len()).expect("the parts add up")));
            tasks.push(Task { rows: own.collect(), columns });
        }
    }
    tasks
}

impl Task<'_> {
    /// Writes the task's outputs. Each starts as `start`, and `kernel` adds one stretch after another.
    pub(crate) fn sweep<const W: usize>(
        &mut self,
        simd: impl Simd<W>,
        tiles: &Tiles,
        panels: &Panels,
        start: f32,
        mut kernel: impl FnMut(Stretch<W>, &mut Sums<W>),
    ) {
        let mut sums = vec![[Line::ZERO; TILE]; tiles.count()];
        let bytes_per_step = (UNROLL * size_of::<Line<W>>()).div_ceil(tiles.count());
        for (own, column) in self.columns.clone().step_by(W).enumerate() {
            enabled!(simd, sums.as_flattened_mut().iter_mut().for_each(|line| line.0 = [start; W]));
            for ks in stretches(panels.depth) {
                let panel = &panels.panel(column / W)[ks.clone()];
                for (index, sums) in sums.iter_mut().enumerate() {
                    // Each tile fetches its share of the weights that come next, so that the first need not wait for them.
                    let share = bytes_per_step * (ks.len() / UNROLL);
                    let start = panel.as_ptr_range().end.cast::<u8>().wrapping_add(index * share);
                    let (at, ahead) = ([index, column / W, ks.start], Ahead { start, bytes_per_step });
                    kernel(Stretch { tile: tiles.tile(&ks, index), panel, at, ahead }, sums);
                }
            }
            enabled!(simd, {
                for ((_, out), sums) in self.rows.iter_mut().zip(sums.as_flattened()) {
                    // Adding +0 clears −0, which a tensor core never returns.
                    out[own * W..].iter_mut().zip(&sums.0).for_each(|(out, sum)| *out = sum + 0.0);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_the_smallest_product_of_one_tile_of_smolvlm_has_several_tasks_for_each_of_64_threads() {
        let (by_rows, by_columns) = split(1024usize.div_ceil(TILE), 768, 64);
        assert!(by_rows * by_columns >= 4 * 64, "{by_rows} x {by_columns}");
        assert_eq!(split(1, 1, 64), (1, 1));
    }
}
