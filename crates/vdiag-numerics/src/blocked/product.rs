//! Runs the tasks of a product that sums in f32.

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use super::tasks::{Stretch, Task, rows, tasks};
use super::{Panels, Tiles};
use crate::elementwise::unwritten;
use crate::inner_loop::Sums;
use crate::simd::Simd;

/// `copy` puts a row of `x` into the form that `kernel` reads.
pub(crate) fn product_by<const W: usize>(
    simd: impl Simd<W>,
    x: ArrayView2<f32>,
    panels: &Panels,
    (columns, k): (usize, usize),
    copy: impl Fn(&[f32], &mut [f32]) + Sync,
    kernel: impl Fn(Stretch<W>, &mut Sums<W>) + Sync,
) -> Array2<f32> {
    assert_eq!(x.ncols(), k, "the operands of a matrix product must share k");
    let mut out = unwritten((x.nrows(), columns));
    let tasks = tasks(rows(x.view(), out.view_mut()).collect(), W);
    tasks.into_par_iter().with_max_len(1).for_each(|mut task: Task| {
        // After an overflow a lane is soon all NaN, which needs no arithmetic.
        if task.rows.iter().all(|(x, _)| x.first().is_some_and(|x| x.is_nan())) {
            return task.rows.iter_mut().for_each(|(_, out)| out.fill(f32::NAN));
        }
        let tiles = Tiles::new(task.rows.len(), panels.depth, |row, out| copy(task.rows[row].0, out));
        task.sweep(simd, &tiles, panels, 0.0, &kernel);
    });
    out
}
