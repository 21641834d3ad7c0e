//! ggml's block types in which each value has a small number of its own, and the block has the scales.

use std::array::from_fn;

use super::scalars::{e4m3, field, half_at};

/// Twice the values of FP4.
const FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
const NON_LINEAR: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// ggml's usual packing: `run` values lie in the lowest bits of `run` bytes, the next `run` in the bits above, and so on.
fn striped(bytes: &[u8], width: usize, run: usize, index: usize) -> u8 {
    let stripes = 8 / width;
    bytes[index / (run * stripes) * run + index % run] >> (index / run % stripes * width) & ((1 << width) - 1)
}

fn less(number: u8, zero: i8) -> f32 {
    f32::from(number as i8 - zero)
}

fn looked_up(table: &[i8; 16], number: u8) -> f32 {
    table[usize::from(number)].into()
}

/// A scale, and 32 signed bytes.
pub(super) fn q8_0(block: &[u8; 34]) -> [f32; 32] {
    let scale = half_at(block, 0);
    from_fn(|index| scale * f32::from(block[2 + index] as i8))
}

/// A scale, and a sign for each value.
pub(super) fn q1_0(block: &[u8; 18]) -> [f32; 128] {
    let scale = half_at(block, 0);
    from_fn(|index| if field(&block[2..], 1, index) == 1 { scale } else { -scale })
}

pub(super) fn q2_0(block: &[u8; 18]) -> [f32; 64] {
    let scale = half_at(block, 0);
    from_fn(|index| scale * less(field(&block[2..], 2, index) as u8, 1))
}

pub(super) fn q4_0(block: &[u8; 18]) -> [f32; 32] {
    let scale = half_at(block, 0);
    from_fn(|index| scale * less(striped(&block[2..], 4, 16, index), 8))
}

pub(super) fn q4_1(block: &[u8; 20]) -> [f32; 32] {
    let (scale, minimum) = (half_at(block, 0), half_at(block, 2));
    from_fn(|index| scale * f32::from(striped(&block[4..], 4, 16, index)) + minimum)
}

/// 32 high bits, and then the low four of each value.
fn five_bits(bytes: &[u8], index: usize) -> u8 {
    (field(bytes, 1, index) as u8) << 4 | striped(&bytes[4..], 4, 16, index)
}

pub(super) fn q5_0(block: &[u8; 22]) -> [f32; 32] {
    let scale = half_at(block, 0);
    from_fn(|index| scale * less(five_bits(&block[2..], index), 16))
}

pub(super) fn q5_1(block: &[u8; 24]) -> [f32; 32] {
    let (scale, minimum) = (half_at(block, 0), half_at(block, 2));
    from_fn(|index| scale * f32::from(five_bits(&block[4..], index)) + minimum)
}

/// A 4-bit scale and minimum for each 16 values, 2 bits for each value, and two units.
pub(super) fn q2_k(block: &[u8; 84]) -> [f32; 256] {
    let (scale_unit, minimum_unit) = (half_at(block, 80), half_at(block, 82));
    from_fn(|index| {
        let group = block[index / 16];
        scale_unit * f32::from(group & 15) * f32::from(striped(&block[16..], 2, 32, index))
            - minimum_unit * f32::from(group >> 4)
    })
}

/// 1 high and 2 low bits for each value, a 6-bit scale for each 16 values, and a unit.
pub(super) fn q3_k(block: &[u8; 110]) -> [f32; 256] {
    let unit = half_at(block, 108);
    let scales: [f32; 16] =
        from_fn(|group| unit * less(striped(&block[104..], 2, 4, group) << 4 | striped(&block[96..], 4, 8, group), 32));
    from_fn(|index| {
        scales[index / 16] * less(striped(block, 1, 32, index) << 2 | striped(&block[32..], 2, 32, index), 4)
    })
}

/// Two units, and a 6-bit scale and minimum for each of 8 groups, applied to each value's `number`.
fn in_eight_groups(block: &[u8], number: impl Fn(usize) -> u8) -> [f32; 256] {
    let (scale_unit, minimum_unit, packed) = (half_at(block, 0), half_at(block, 2), &block[4..16]);
    let groups: [(f32, f32); 8] = from_fn(|group| {
        // The last four groups keep their two high bits in the spare bits of the first four.
        let (scale, minimum) = match group {
            0..4 => (packed[group] & 63, packed[group + 4] & 63),
            _ => {
                (packed[group + 4] & 15 | packed[group - 4] >> 6 << 4, packed[group + 4] >> 4 | packed[group] >> 6 << 4)
            }
        };
        (scale_unit * f32::from(scale), minimum_unit * f32::from(minimum))
    });
    from_fn(|index| groups[index / 32].0 * f32::from(number(index)) - groups[index / 32].1)
}

pub(super) fn q4_k(block: &[u8; 144]) -> [f32; 256] {
    in_eight_groups(block, |index| striped(&block[16..], 4, 32, index))
}

pub(super) fn q5_k(block: &[u8; 176]) -> [f32; 256] {
    in_eight_groups(block, |index| striped(&block[16..], 1, 32, index) << 4 | striped(&block[48..], 4, 32, index))
}

/// 4 low and 2 high bits for each value, a signed scale for each 16 values, and a unit.
pub(super) fn q6_k(block: &[u8; 210]) -> [f32; 256] {
    let unit = half_at(block, 208);
    from_fn(|index| {
        let number = striped(&block[128..], 2, 32, index) << 4 | striped(block, 4, 64, index);
        unit * f32::from(block[192 + index / 16] as i8) * less(number, 32)
    })
}

/// Each byte is a fraction whose first digits in base 3 are five values, or four in the last bytes.
pub(super) fn tq1_0(block: &[u8; 54]) -> [f32; 256] {
    let scale = half_at(block, 52);
    from_fn(|index| {
        let (first_byte, run, within) = match index {
            0..160 => (0, 32, index),
            160..240 => (32, 16, index - 160),
            _ => (48, 4, index - 240),
        };
        let fraction = block[first_byte + within % run].wrapping_mul(3u8.pow((within / run) as u32));
        scale * less(((u16::from(fraction) * 3) >> 8) as u8, 1)
    })
}

pub(super) fn tq2_0(block: &[u8; 66]) -> [f32; 256] {
    let scale = half_at(block, 64);
    from_fn(|index| scale * less(striped(block, 2, 32, index), 1))
}

/// A power of two, and an FP4 for each value.
pub(super) fn mxfp4(block: &[u8; 17]) -> [f32; 32] {
    let scale = 2f64.powi(i32::from(block[0]) - 128) as f32;
    from_fn(|index| scale * looked_up(&FP4, striped(&block[1..], 4, 16, index)))
}

/// An FP8 without a sign for each 16 values, and an FP4 for each value.
pub(super) fn nvfp4(block: &[u8; 36]) -> [f32; 64] {
    // A scale has no sign and no NaN. ggml reads E4M3's NaN as 0, or with the unused bit set as a number.
    let scales: [f32; 4] = from_fn(|group| match block[group] {
        0x7F => 0.0,
        0xFF => 240.0,
        bits => e4m3(&[bits & 0x7F])[0] / 2.0,
    });
    from_fn(|index| scales[index / 16] * looked_up(&FP4, striped(&block[4..], 4, 8, index)))
}

pub(super) fn iq4_nl(block: &[u8; 18]) -> [f32; 32] {
    let scale = half_at(block, 0);
    from_fn(|index| scale * looked_up(&NON_LINEAR, striped(&block[2..], 4, 16, index)))
}

/// A unit, 2 high and 4 low bits of a scale for each 32 values, and 4 bits for each value.
pub(super) fn iq4_xs(block: &[u8; 136]) -> [f32; 256] {
    let scale = |group| less((field(&block[2..], 2, group) << 4 | field(&block[4..], 4, group)) as u8, 32);
    let scales: [f32; 8] = from_fn(|group| half_at(block, 0) * scale(group));
    from_fn(|index| scales[index / 32] * looked_up(&NON_LINEAR, striped(&block[8..], 4, 16, index)))
}
