//! Operands in the order that the inner loop reads them, padded with zeros.

use std::any::Any;
use std::ops::Range;

use rayon::prelude::*;

use super::stretches;
use crate::inner_loop::{TILE, Tile};
use crate::simd::{Line, Simd};

/// Lines of the width that one instruction set has. Its type does not say which, since that is chosen at run time.
pub(crate) struct Lines(Box<dyn Any + Send + Sync>, usize);

impl Lines {
    pub(crate) fn new<const W: usize>(lines: Vec<Line<W>>) -> Self {
        let bytes = size_of_val(lines.as_slice());
        Self(Box::new(lines), bytes)
    }

    pub(crate) fn all<const W: usize>(&self) -> &[Line<W>] {
        self.0.downcast_ref::<Vec<Line<W>>>().expect("weights are multiplied by the set that packed them")
    }

    pub(crate) fn bytes(&self) -> usize {
        self.1
    }
}

/// Weights: for each panel, a line for each k.
pub(crate) struct Panels {
    pub(crate) depth: usize,
    pub(crate) lines: Lines,
}

impl Panels {
    /// `fill` writes one column's weights over zeros. What it returns is given back, by column.
    pub(crate) fn new<T: Send, const W: usize>(
        _simd: impl Simd<W>,
        columns: usize,
        depth: usize,
        fill: impl Fn(usize, &mut [f32]) -> T + Sync,
    ) -> (Self, Vec<T>) {
        let count = columns.div_ceil(W) * depth;
        let mut lines: Vec<Line<W>> = rayon::iter::repeat_n(Line::ZERO, count).with_min_len(4096).collect();
        let pack = |scratch: &mut Vec<f32>, (index, panel): (usize, &mut [Line<W>])| {
            scratch.clear();
            scratch.resize(W * depth, 0.0);
            let own = (index * W..columns).zip(scratch.chunks_mut(depth));
            let found = Vec::from_iter(own.map(|(column, out)| fill(column, out)));
            interleave(scratch, panel);
            found
        };
        let found = lines.par_chunks_mut(depth).enumerate().map_init(Vec::new, pack).flatten_iter().collect();
        (Self { depth, lines: Lines::new(lines) }, found)
    }

    pub(crate) fn panel<const W: usize>(&self, index: usize) -> &[Line<W>] {
        &self.lines.all()[index * self.depth..][..self.depth]
    }
}

/// Transposes `W` consecutive `columns`, each as long as `panel`.
fn interleave<const W: usize>(columns: &[f32], panel: &mut [Line<W>]) {
    let depth = panel.len();
    // More columns at once would evict one another where the depth is a multiple of a power of two.
    for (first, columns) in (0..W).step_by(8).zip(columns.chunks(8 * depth)) {
        let columns: [&[f32]; 8] = std::array::from_fn(|column| &columns[column * depth..][..depth]);
        for (k, line) in panel.iter_mut().enumerate() {
            for (out, column) in line.0[first..first + 8].iter_mut().zip(columns) {
                *out = column[k];
            }
        }
    }
}

/// Rows of the other operand: for each stretch, each row's part of it.
pub(crate) struct Tiles {
    rows: usize,
    values: Vec<f32>,
}

impl Tiles {
    /// `fill` writes one row. What it leaves alone stays zero, as long as it is the same for every row.
    pub(crate) fn new(rows: usize, depth: usize, mut fill: impl FnMut(usize, &mut [f32])) -> Self {
        let padded = rows.next_multiple_of(TILE);
        let (mut values, mut whole) = (vec![0.0; padded * depth], vec![0.0; depth]);
        for row in 0..rows {
            fill(row, &mut whole);
            for ks in stretches(depth) {
                values[ks.start * padded + row * ks.len()..][..ks.len()].copy_from_slice(&whole[ks]);
            }
        }
        Self { rows: padded, values }
    }

    pub(crate) fn count(&self) -> usize {
        self.rows / TILE
    }

    /// `ks` is one of the [`stretches`].
    #[inline(always)]
    pub(crate) fn tile(&self, ks: &Range<usize>, index: usize) -> Tile<'_> {
        let (start, length) = (ks.start * self.rows + index * TILE * ks.len(), ks.len());
        let all = &self.values[start..][..TILE * length];
        std::array::from_fn(|row| &all[row * length..][..length])
    }
}
