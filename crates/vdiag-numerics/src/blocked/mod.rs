//! What all matrix products share: packed operands, the inner loop, and the split into tasks.
//!
//! The inner loop multiplies a *tile* of 6 rows by a *panel* of 16 columns. It takes a *stretch* of k at a time, so that
//! the panel's part stays in the first-level cache for all the tiles of a task. Every output is one chain in rising k,
//! so no result depends on how the work is split.

mod pack;
mod tasks;

use std::ops::Range;

pub(crate) use self::pack::{Panels, Tiles};
pub(crate) use self::tasks::{Row, Stretch, Task, rows, tasks};
use crate::simd::{LANES, Simd};

pub(crate) const TILE: usize = 6;
pub(crate) const PANEL: usize = 2 * LANES;
/// A multiple of the tile, and of every tensor core's block.
pub(crate) const STRETCH: usize = 240;

/// One value for each column of a panel. It fills a cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct Line(pub(crate) [f32; PANEL]);

pub(crate) type Tile<'a> = [&'a [f32]; TILE];
pub(crate) type Sums = [Line; TILE];
pub(crate) type Registers<S> = [[<S as Simd>::Vector; 2]; TILE];

impl Line {
    #[inline(always)]
    pub(crate) fn halves(&self) -> &[[f32; LANES]] {
        self.0.as_chunks().0
    }

    #[inline(always)]
    pub(crate) fn halves_mut(&mut self) -> &mut [[f32; LANES]] {
        self.0.as_chunks_mut().0
    }

    #[inline(always)]
    pub(crate) fn load<S: Simd>(&self, simd: S) -> [S::Vector; 2] {
        [simd.load(&self.halves()[0]), simd.load(&self.halves()[1])]
    }
}

pub(crate) fn stretches(depth: usize) -> impl Iterator<Item = Range<usize>> {
    (0..depth).step_by(STRETCH).map(move |start| start..depth.min(start + STRETCH))
}

/// The inner loop takes this many values of k at a time, and depths are padded to match. With more, the compiler
/// reorders the products until they no longer fit the registers.
pub(crate) const UNROLL: usize = 4;

/// A tile and a panel in steps of [`UNROLL`]. Their lengths are known to agree, which spares the loop its checks.
pub(crate) struct Steps<'a> {
    tile: [&'a [[f32; UNROLL]]; TILE],
    panel: &'a [[Line; UNROLL]],
}

impl<'a> Steps<'a> {
    #[inline(always)]
    pub(crate) fn new([a, b, c, d, e, f]: Tile<'a>, panel: &'a [Line]) -> Self {
        #[inline(always)]
        fn cut(row: &[f32], count: usize) -> &[[f32; UNROLL]] {
            &row.as_chunks().0[..count]
        }
        let (panel, count) = (panel.as_chunks().0, panel.len() / UNROLL);
        Self { tile: [cut(a, count), cut(b, count), cut(c, count), cut(d, count), cut(e, count), cut(f, count)], panel }
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.panel.len()
    }

    /// `c += tile · panel` in f32, over some of the steps.
    #[inline(always)]
    pub(crate) fn add<S: Simd>(&self, simd: S, steps: Range<usize>, c: &mut Registers<S>) {
        for step in steps {
            for k in 0..UNROLL {
                let b = self.panel[step][k].load(simd);
                for (c, row) in c.iter_mut().zip(&self.tile) {
                    let a = simd.splat(row[step][k]);
                    *c = [simd.mul_add(a, b[0], c[0]), simd.mul_add(a, b[1], c[1])];
                }
            }
        }
    }
}

#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, sums: &Sums) -> Registers<S> {
    let mut c = [[simd.splat(0.0); 2]; TILE];
    for row in 0..TILE {
        c[row] = sums[row].load(simd);
    }
    c
}

#[inline(always)]
pub(crate) fn store<S: Simd>(simd: S, c: Registers<S>, sums: &mut Sums) {
    for row in 0..TILE {
        let halves = sums[row].halves_mut();
        (halves[0], halves[1]) = (simd.values(c[row][0]), simd.values(c[row][1]));
    }
}

/// `c + tile · panel` in f32.
#[inline(always)]
pub(crate) fn plus_product<S: Simd>(simd: S, mut c: Registers<S>, tile: Tile, panel: &[Line]) -> Registers<S> {
    let steps = Steps::new(tile, panel);
    steps.add(simd, 0..steps.count(), &mut c);
    c
}
