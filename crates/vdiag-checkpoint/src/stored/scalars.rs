//! The types in which each value has bytes of its own.

pub(super) fn single(bytes: &[u8; 4]) -> [f32; 1] {
    [f32::from_le_bytes(*bytes)]
}

/// Without a branch or a call, so that the loop around it vectorises.
#[inline(always)]
pub(super) fn half(bytes: &[u8; 2]) -> [f32; 1] {
    let bits = u16::from_le_bytes(*bytes);
    let (sign, size) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7FFF));
    let subnormal = (size as i32 as f32 / (1 << 24) as f32).to_bits();
    let other = (size << 13) + if size >= 0x7C00 { 224 << 23 } else { 112 << 23 };
    [f32::from_bits(sign | if size < 0x400 { subnormal } else { other })]
}

pub(super) fn bfloat(bytes: &[u8; 2]) -> [f32; 1] {
    [f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16)]
}

/// It has no infinity, and only its last code is NaN. Moved one bit down, its fields are those of an f16.
pub(super) fn e4m3(&[byte]: &[u8; 1]) -> [f32; 1] {
    let [value] = half(&(u16::from(byte & 0x80) << 8 | u16::from(byte & 0x7F) << 7).to_le_bytes());
    [if byte & 0x7F == 0x7F { f32::NAN } else { value * 256.0 }]
}

/// The high byte of an f16.
pub(super) fn e5m2(&[byte]: &[u8; 1]) -> [f32; 1] {
    half(&[0, byte])
}

pub(super) fn e8m0(&[byte]: &[u8; 1]) -> [f32; 1] {
    [if byte == u8::MAX { f32::NAN } else { 2f64.powi(i32::from(byte) - 127) as f32 }]
}

pub(super) fn signed_byte(&[byte]: &[u8; 1]) -> [f32; 1] {
    [f32::from(byte as i8)]
}

pub(super) fn word(bytes: &[u8; 4]) -> [f32; 1] {
    [u32::from_le_bytes(*bytes) as f32]
}

/// The f16 at a byte of a block.
pub(super) fn half_at(block: &[u8], at: usize) -> f32 {
    half(&[block[at], block[at + 1]])[0]
}

/// The `index`th field of `width` bits, with the lowest bits of the first byte first. It is at most 16 bits wide.
pub(crate) fn field(bytes: &[u8], width: usize, index: usize) -> u16 {
    bits_at(bytes, index * width, width)
}

pub(super) fn bits_at(bytes: &[u8], start: usize, width: usize) -> u16 {
    let around = bytes[start / 8..(start + width).div_ceil(8)].iter().rev();
    (around.fold(0, |word, &byte| word << 8 | u32::from(byte)) >> (start % 8) & ((1 << width) - 1)) as u16
}
