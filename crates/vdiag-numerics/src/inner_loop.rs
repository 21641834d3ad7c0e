//! The loop that every matrix product goes through. It multiplies a *tile* of 6 rows by a *panel* of `W` columns, with a
//! [`Line`] for each k. `W` is two vectors: 64 columns with AVX-512, and otherwise 16.

use std::ops::Range;

use crate::simd::{Line, Simd};

pub(crate) const TILE: usize = 6;

pub(crate) type Tile<'a> = [&'a [f32]; TILE];
pub(crate) type Sums<const W: usize> = [Line<W>; TILE];
pub(crate) type Registers<S, const W: usize> = [[<S as Simd<W>>::Vector; 2]; TILE];

/// The inner loop takes this many values of k at a time, and depths are padded to match. With more, the compiler
/// reorders the products until they no longer fit the registers.
pub(crate) const UNROLL: usize = 4;

/// A tile and a panel in steps of [`UNROLL`]. Their lengths are known to agree, which spares the loop its checks.
pub(crate) struct Steps<'a, const W: usize> {
    tile: [&'a [[f32; UNROLL]]; TILE],
    panel: &'a [[Line<W>; UNROLL]],
    pub(crate) ahead: Option<Ahead>,
}

/// Weights that are needed soon. They are fetched a little with each step, since a burst of fetches would hold the loop up.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    pub(crate) start: *const u8,
    pub(crate) bytes_per_step: usize,
}

impl<'a, const W: usize> Steps<'a, W> {
    #[inline(always)]
    pub(crate) fn new([a, b, c, d, e, f]: Tile<'a>, panel: &'a [Line<W>]) -> Self {
        #[inline(always)]
        fn cut(row: &[f32], count: usize) -> &[[f32; UNROLL]] {
            &row.as_chunks().0[..count]
        }
        let (panel, count) = (panel.as_chunks().0, panel.len() / UNROLL);
        Self {
            tile: [cut(a, count), cut(b, count), cut(c, count), cut(d, count), cut(e, count), cut(f, count)],
            panel,
            ahead: None,
        }
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.panel.len()
    }

    /// `c += tile · panel` in f32, over some of the steps.
    #[inline(always)]
    pub(crate) fn add<S: Simd<W>>(&self, simd: S, steps: Range<usize>, c: &mut Registers<S, W>) {
        self.add_by(
            simd,
            steps,
            c,
            #[inline(always)]
            |a, b, c| simd.mul_add(a, b, c),
        );
    }

    /// The same, with `mul_add` as `a·b + c`.
    #[inline(always)]
    pub(crate) fn add_by<S: Simd<W>>(
        &self,
        simd: S,
        steps: Range<usize>,
        c: &mut Registers<S, W>,
        mul_add: impl Fn(S::Vector, S::Vector, S::Vector) -> S::Vector,
    ) {
        for step in steps {
            // With AVX2's 16 registers, a fetch in the loop makes the compiler spill the sums.
            if let Some(Ahead { start, bytes_per_step }) = self.ahead.filter(|_| W > 32) {
                simd.prefetch(start.wrapping_add(step * bytes_per_step));
                simd.prefetch(start.wrapping_add(step * bytes_per_step + bytes_per_step / 2));
            }
            for k in 0..UNROLL {
                let b = simd.load(&self.panel[step][k]);
                for (c, row) in c.iter_mut().zip(&self.tile) {
                    let a = simd.splat(row[step][k]);
                    *c = [mul_add(a, b[0], c[0]), mul_add(a, b[1], c[1])];
                }
            }
        }
    }
}

#[inline(always)]
pub(crate) fn load<S: Simd<W>, const W: usize>(simd: S, sums: &Sums<W>) -> Registers<S, W> {
    let mut c = [[simd.splat(0.0); 2]; TILE];
    for row in 0..TILE {
        c[row] = simd.load(&sums[row]);
    }
    c
}

#[inline(always)]
pub(crate) fn store<S: Simd<W>, const W: usize>(simd: S, c: Registers<S, W>, sums: &mut Sums<W>) {
    for row in 0..TILE {
        sums[row] = simd.line(c[row]);
    }
}

/// `c + tile · panel` in f32.
#[inline(always)]
pub(crate) fn plus_product<S: Simd<W>, const W: usize>(
    simd: S,
    mut c: Registers<S, W>,
    tile: Tile,
    panel: &[Line<W>],
) -> Registers<S, W> {
    let steps = Steps::new(tile, panel);
    steps.add(simd, 0..steps.count(), &mut c);
    c
}
