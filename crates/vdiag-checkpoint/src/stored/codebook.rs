//! ggml's block types in which a number picks 4 or 8 values at once from a codebook.
//!
//! The codebooks are part of the GGUF format. `tests/oracle/stored_types.py` writes them out from the `gguf` package.

use std::array::from_fn;

use super::scalars::{bits_at, field, half, half_at};

/// One signed byte for each value of each entry, with the books one after another.
const BOOKS: &[u8; 33_792] = include_bytes!("codebooks.bin");

/// Where a book starts, and how many values an entry has.
type Book = (usize, usize);
const IQ1: Book = (0, 8);
const IQ2_XXS: Book = (16_384, 8);
const IQ2_XS: Book = (18_432, 8);
const IQ2_S: Book = (22_528, 8);
const IQ3_XXS: Book = (30_720, 4);
const IQ3_S: Book = (31_744, 4);

/// The value that `entry` has for the `index`th value of a block.
fn value((start, length): Book, entry: u16, index: usize) -> f32 {
    f32::from(BOOKS[start + usize::from(entry) * length + index % length] as i8)
}

fn sign(bit: u16) -> f32 {
    if bit == 0 { 1.0 } else { -1.0 }
}

/// Seven bits give eight signs, since an even number of them is negative.
fn sign_among_eight(seven: u16, index: usize) -> f32 {
    sign((seven | (seven.count_ones() as u16 & 1) << 7) >> (index % 8) & 1)
}

/// `word` has seven sign bits for each 8 of 32 values, and then their scale.
fn with_scale_and_sign(word: &[u8], unit: f32, value: f32, index: usize) -> f32 {
    unit * (0.5 + f32::from(bits_at(word, 28, 4))) * value * sign_among_eight(field(word, 7, index % 32 / 8), index)
}

pub(super) fn iq2_xxs(block: &[u8; 66]) -> [f32; 256] {
    from_fn(|index| {
        let group = &block[2 + index / 32 * 8..];
        let value = value(IQ2_XXS, group[index % 32 / 8].into(), index);
        with_scale_and_sign(&group[4..], half_at(block, 0) / 4.0, value, index)
    })
}

pub(super) fn iq3_xxs(block: &[u8; 98]) -> [f32; 256] {
    from_fn(|index| {
        let value = value(IQ3_XXS, block[2 + index / 4].into(), index);
        with_scale_and_sign(&block[66 + index / 32 * 4..], half_at(block, 0) / 2.0, value, index)
    })
}

pub(super) fn iq2_xs(block: &[u8; 74]) -> [f32; 256] {
    from_fn(|index| {
        let scale = half_at(block, 0) * (0.5 + f32::from(field(&block[66..], 4, index / 16))) / 4.0;
        let word = field(&block[2..], 16, index / 8);
        scale * value(IQ2_XS, word & 511, index) * sign_among_eight(word >> 9, index)
    })
}

pub(super) fn iq2_s(block: &[u8; 82]) -> [f32; 256] {
    from_fn(|index| {
        let scale = half_at(block, 0) * (0.5 + f32::from(field(&block[74..], 4, index / 16))) / 4.0;
        let entry = field(&block[66..], 2, index / 8) << 8 | u16::from(block[2 + index / 8]);
        scale * value(IQ2_S, entry, index) * sign(field(&block[34..], 1, index))
    })
}

pub(super) fn iq3_s(block: &[u8; 110]) -> [f32; 256] {
    from_fn(|index| {
        let scale = half_at(block, 0) * f32::from(1 + 2 * field(&block[106..], 4, index / 32));
        let entry = field(&block[66..], 1, index / 4) << 8 | u16::from(block[2 + index / 4]);
        scale * value(IQ3_S, entry, index) * sign(field(&block[74..], 1, index))
    })
}

/// The 1-bit types move all values of a group an eighth up or down.
fn shifted(unit: f32, scale: u16, entry: u16, direction: u16, index: usize) -> f32 {
    unit * f32::from(2 * scale + 1) * (value(IQ1, entry, index) + sign(direction) / 8.0)
}

pub(super) fn iq1_s(block: &[u8; 50]) -> [f32; 256] {
    from_fn(|index| {
        let word = &block[34 + index / 32 * 2..];
        let entry = field(word, 3, index % 32 / 8) << 8 | u16::from(block[2 + index / 8]);
        shifted(half_at(block, 0), field(word, 3, 4), entry, bits_at(word, 15, 1), index)
    })
}

/// It is spread over the spare bits of the four words of scales.
pub(super) fn iq1_m_unit(block: &[u8]) -> f32 {
    let unit = (0..4).fold(0, |bits, word| bits | field(&block[48..], 4, 4 * word + 3) << (4 * word));
    half(&unit.to_le_bytes())[0]
}

pub(super) fn iq1_m(block: &[u8; 56]) -> [f32; 256] {
    let unit = iq1_m_unit(block);
    from_fn(|index| {
        let high = field(&block[32..], 4, index / 8);
        let scale = field(&block[48 + index / 64 * 2..], 3, index % 64 / 16);
        shifted(unit, scale, (high & 7) << 8 | u16::from(block[index / 8]), high >> 3, index)
    })
}
