//! Operands in the order that the inner loop reads them, padded with zeros.

use std::ops::Range;

use rayon::prelude::*;

use super::{Line, PANEL, TILE, Tile, stretches};

/// Weights: for each panel, a line for each k.
pub(crate) struct Panels {
    pub(crate) depth: usize,
    lines: Vec<Line>,
}

impl Panels {
    /// `fill` writes one column's weights over zeros. What it returns is given back, by column.
    pub(crate) fn new<T: Send>(
        columns: usize,
        depth: usize,
        fill: impl Fn(usize, &mut [f32]) -> T + Sync,
    ) -> (Self, Vec<T>) {
        let count = columns.div_ceil(PANEL) * depth;
        let mut lines: Vec<Line> = rayon::iter::repeat_n(Line::default(), count).with_min_len(4096).collect();
        let pack = |scratch: &mut Vec<f32>, (index, panel): (usize, &mut [Line])| {
            scratch.clear();
            scratch.resize(PANEL * depth, 0.0);
            let own = (index * PANEL..columns).zip(scratch.chunks_mut(depth));
            let found = Vec::from_iter(own.map(|(column, out)| fill(column, out)));
            interleave(scratch, panel);
            found
        };
        let found = lines.par_chunks_mut(depth).enumerate().map_init(Vec::new, pack).flatten_iter().collect();
        (Self { depth, lines }, found)
    }

    pub(crate) fn panel(&self, index: usize) -> &[Line] {
        &self.lines[index * self.depth..][..self.depth]
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(self.lines())
    }

    pub(crate) fn lines(&self) -> &[Line] {
        &self.lines
    }
}

/// Transposes 16 consecutive `columns`, each as long as `panel`.
fn interleave(columns: &[f32], panel: &mut [Line]) {
    let depth = panel.len();
    let columns: [&[f32]; PANEL] = std::array::from_fn(|column| &columns[column * depth..][..depth]);
    for (k, line) in panel.iter_mut().enumerate() {
        for (out, column) in line.0.iter_mut().zip(columns) {
            *out = column[k];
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
