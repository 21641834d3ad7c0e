//! The cheap f16 kernel: it sums each block in f32, and rounds the running sum to f16 after it.

use crate::blocked::Stretch;
use crate::inner_loop::{self, Sums, UNROLL};
use crate::peaks::row_peak;
use crate::simd::Simd;

/// Adds a stretch to `sums`, and returns the largest partial sum.
#[inline(always)]
pub(super) fn add<const W: usize>(simd: impl Simd<W>, block: usize, stretch: &Stretch<W>, sums: &mut Sums<W>) -> f32 {
    let (steps, length) = (stretch.steps(), block / UNROLL);
    let (mut c, mut peak, mut first) = (inner_loop::load(simd, sums), simd.splat(0.0), 0);
    while first < steps.count() {
        steps.add(simd, first..first + length, &mut c);
        first += length;
        for c in c.as_flattened_mut() {
            *c = simd.round_f16(*c);
            peak = simd.larger(peak, simd.abs(*c));
        }
    }
    inner_loop::store(simd, c, sums);
    row_peak(&simd.line([peak; 2]).0[..W / 2])
}
