//! The exact f16 kernel. It sums each block in f32, and proves that the tensor core rounds to the same f16 value.
//!
//! The two sums differ by less than a margin that docs/reference/arithmetic.md derives. Where both ends of that margin round
//! alike, the result is known. The few other sums are made again in whole numbers, as the hardware makes them.

use crate::blocked::Stretch;
use crate::format::F16_MAX;
use crate::inner_loop::{Sums, TILE, UNROLL};
use crate::peaks::row_peak;
use crate::simd::{Line, Simd};
use crate::tensor_core::TensorCore;

/// Half a step of an f32, as a share of its size, with room for the roundings in the margin itself.
const ROUNDING: f32 = 1.001 / (1 << 24) as f32;

/// Two sizes multiply to 2^−14 at least, which covers the exponents of subnormals and every core's floor.
const SMALLEST_SIZE: f32 = 1.0 / 128.0;

/// A block's size, from the sum of its squares. Two of them multiply to a bound on its products and their sums.
#[inline(always)]
pub(super) fn size(squares: f32) -> f32 {
    if squares == 0.0 { 0.0 } else { squares.sqrt().max(SMALLEST_SIZE) }
}

/// What the margin takes of the accumulator's size, and of the two blocks' sizes multiplied.
pub(super) fn shares(core: TensorCore) -> (f32, f32) {
    let alignment = (core.block << 24) as f32 / (1 << core.kept_bits) as f32;
    ((alignment + 2.0) * ROUNDING, (alignment + core.block as f32 + 1.0) * ROUNDING)
}

/// The sizes of a stretch's blocks. The rows' are multiplied by their share.
pub(super) struct Sizes<'a, const W: usize> {
    pub(super) rows: &'a [[f32; TILE]],
    pub(super) columns: &'a [Line<W>],
}

/// Adds a stretch to `sums` as the tensor core would, and returns the largest partial sum.
#[inline(always)]
pub(super) fn add<const W: usize, const L: usize>(
    simd: impl Simd<W>,
    core: TensorCore,
    stretch: &Stretch<W>,
    sizes: &Sizes<W>,
    sums: &mut Sums<W>,
) -> f32 {
    // The length is not taken from L, or the compiler would unroll a whole block.
    let (steps, length) = (stretch.steps(), core.block / UNROLL);
    let (panel, own_share) = (stretch.panel.as_chunks::<L>().0, simd.splat(shares(core).0));
    let (mut buffers, mut peak) = ([*sums; 2], simd.splat(0.0));
    let [mut before, mut after] = buffers.each_mut();
    for (index, ((panel, row_sizes), column_sizes)) in panel.iter().zip(sizes.rows).zip(sizes.columns).enumerate() {
        let mut products = [[simd.splat(0.0); 2]; TILE];
        steps.add(simd, index * length..(index + 1) * length, &mut products);

        let (column_sizes, mut doubts) = (simd.load(column_sizes), [0; TILE]);
        for row in 0..TILE {
            let mut c = simd.load(&before[row]);
            for half in 0..2 {
                let (size, sum) = (simd.abs(c[half]), simd.add(c[half], products[row][half]));
                let margin = simd.mul_add(size, own_share, simd.mul(simd.splat(row_sizes[row]), column_sizes[half]));
                let (rounded, differ) = simd.round_both(simd.sub(sum, margin), simd.add(sum, margin));
                (c[half], peak) = (rounded, simd.larger(peak, size));
                doubts[row] |= u64::from(differ) << (half * W / 2);
            }
            after[row] = simd.line(c);
        }

        // Each test of a mask is a branch that cannot be foreseen, so a mask holds as many rows as fit.
        for (rows, first_row) in doubts.chunks(128 / W).zip((0..).step_by(128 / W)) {
            let mut doubts = rows.iter().rev().fold(0, |mask, &row| mask << W | u128::from(row));
            while doubts != 0 {
                let place = doubts.trailing_zeros() as usize;
                let (row, column) = (first_row + place / W, place % W);
                after[row].0[column] = in_whole_numbers::<L>(
                    core,
                    &stretch.tile[row].as_chunks().0[index],
                    &std::array::from_fn(|k| panel[k].0[column]),
                    before[row].0[column],
                );
                doubts &= doubts - 1;
            }
        }
        (before, after) = (after, before);
    }
    *sums = *before;
    for line in before.iter() {
        for c in simd.load(line) {
            peak = simd.larger(peak, simd.abs(c));
        }
    }
    row_peak(&simd.line([peak; 2]).0[..W / 2])
}

/// One block of finite operands, as [`TensorCore::dot`] adds it to `c`.
#[inline(always)]
fn in_whole_numbers<const L: usize>(core: TensorCore, a: &[f32; L], b: &[f32; L], c: f32) -> f32 {
    if !c.is_finite() {
        return c;
    }
    // A subnormal keeps the lowest exponent, and a zero falls below every floor.
    #[inline(always)]
    fn exponent(x: f32) -> i32 {
        if x == 0.0 { -127 } else { ((x.to_bits() >> 23 & 0xFF) as i32 - 127).max(-14) }
    }
    let mut largest = exponent(c).max(core.floor);
    for k in 0..L {
        largest = largest.max(exponent(a[k]) + exponent(b[k]));
    }
    // Products and their scaling are exact in f32, so cutting off the fraction is the hardware's alignment.
    let scale = f32::from_bits(((127 + core.kept_bits - largest) as u32) << 23);
    let mut total = 0;
    for k in 0..L {
        total += truncated(a[k] * b[k] * scale);
    }
    let unit = f64::from_bits(((1023 + largest - core.kept_bits) as u64) << 52);
    round_wide((f64::from(total) + f64::from(truncated(c * scale))) * unit)
}

/// A cast would also saturate, which keeps the loop from being vectorised.
#[inline(always)]
#[allow(unsafe_code)]
fn truncated(units: f32) -> i32 {
    // SAFETY: a finite term is below 4 · 2^largest, which is at most 2^27 units.
    unsafe { units.to_int_unchecked() }
}

/// Rounds to f16 in one step. Going through f32 would round twice.
#[inline(always)]
fn round_wide(x: f64) -> f32 {
    let leading = (x.to_bits() & (0x7FF << 52)).max((1023 - 14) << 52);
    let shifter = f64::from_bits(leading + (42 << 52));
    let size = ((x.abs() + shifter) - shifter) as f32;
    (if size > F16_MAX { f32::INFINITY } else { size }).copysign(x as f32)
}
