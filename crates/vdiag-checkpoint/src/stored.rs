//! The types that weights are stored in, and their values as f32.

use half::f16;

/// How a tensor is stored. The names are those of GGUF and safetensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stored {
    F32,
    F16,
    Bf16,
    Q8_0,
    Q4K,
    Q6K,
}

impl Stored {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
            Self::Q8_0 => "Q8_0",
            Self::Q4K => "Q4_K",
            Self::Q6K => "Q6_K",
        }
    }

    /// The values and the bytes of one block.
    fn block(self) -> (usize, usize) {
        match self {
            Self::F32 => (1, 4),
            Self::F16 | Self::Bf16 => (1, 2),
            Self::Q8_0 => (32, 34),
            Self::Q4K => (256, 144),
            Self::Q6K => (256, 210),
        }
    }

    /// Whether values are stored in blocks that share a scale.
    pub fn is_quantized(self) -> bool {
        self.block_values() > 1
    }

    pub(crate) fn block_values(self) -> usize {
        self.block().0
    }

    /// The bytes that `values` take. They must make whole blocks.
    pub(crate) fn bytes(self, values: usize) -> usize {
        values / self.block().0 * self.block().1
    }

    pub(crate) fn count_non_finite(self, bytes: &[u8]) -> usize {
        let halves = || bytes.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes));
        match self {
            // One pass that vectorises well clears nearly every tensor.
            Self::F16 if halves().fold(0, |top, bits| top.max((bits & 0x7FFF) as i16)) < 0x7C00 => 0,
            Self::Bf16 if halves().fold(0, |top, bits| top.max((bits & 0x7FFF) as i16)) < 0x7F80 => 0,
            _ => {
                let mut values = vec![0.0; bytes.len() / self.block().1 * self.block().0];
                self.widen(bytes, &mut values);
                values.iter().filter(|value| !value.is_finite()).count()
            }
        }
    }

    pub(crate) fn widen(self, bytes: &[u8], values: &mut [f32]) {
        fn each<const B: usize, const V: usize>(
            bytes: &[u8],
            values: &mut [f32],
            widen: impl Fn(&[u8; B]) -> [f32; V],
        ) {
            values.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0).for_each(|(out, block)| *out = widen(block));
        }
        match self {
            Self::F32 => each(bytes, values, |&bytes| [f32::from_le_bytes(bytes)]),
            Self::F16 => each(bytes, values, |&bytes| [widen_f16(u16::from_le_bytes(bytes))]),
            Self::Bf16 => each(bytes, values, |&bytes| [f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)]),
            Self::Q8_0 => each(bytes, values, q8_0),
            Self::Q4K => each(bytes, values, q4_k),
            Self::Q6K => each(bytes, values, q6_k),
        }
    }
}

/// Without a branch or a call, so that the loop around it vectorises.
#[inline(always)]
fn widen_f16(bits: u16) -> f32 {
    let (sign, size) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7FFF));
    let subnormal = (size as i32 as f32 / (1 << 24) as f32).to_bits();
    let other = (size << 13) + if size >= 0x7C00 { 224 << 23 } else { 112 << 23 };
    f32::from_bits(sign | if size < 0x400 { subnormal } else { other })
}

fn half_at(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// A scale, and 32 signed bytes.
fn q8_0(block: &[u8; 34]) -> [f32; 32] {
    let scale = half_at(block, 0);
    std::array::from_fn(|index| scale * f32::from(block[2 + index] as i8))
}

/// Two units, a 6-bit scale and minimum for each of 8 groups, and 4 bits for each value.
fn q4_k(block: &[u8; 144]) -> [f32; 256] {
    let (scale_unit, minimum_unit) = (half_at(block, 0), half_at(block, 2));
    let (packed, nibbles) = block[4..].split_at(12);
    let groups: [(f32, f32); 8] = std::array::from_fn(|group| {
        // The last four groups keep their two high bits in the spare bits of the first four.
        let (scale, minimum) = match group {
            0..4 => (packed[group] & 63, packed[group + 4] & 63),
            _ => {
                (packed[group + 4] & 15 | packed[group - 4] >> 6 << 4, packed[group + 4] >> 4 | packed[group] >> 6 << 4)
            }
        };
        (scale_unit * f32::from(scale), minimum_unit * f32::from(minimum))
    });
    std::array::from_fn(|index| {
        let (group, (scale, minimum)) = (index / 32, groups[index / 32]);
        scale * f32::from(nibbles[group / 2 * 32 + index % 32] >> (group % 2 * 4) & 15) - minimum
    })
}

/// 4 low and 2 high bits for each value, a signed scale for each 16 values, and a unit.
fn q6_k(block: &[u8; 210]) -> [f32; 256] {
    let (low_bits, high_bits, scales, unit) = (&block[..128], &block[128..192], &block[192..208], half_at(block, 208));
    std::array::from_fn(|index| {
        let (half, within) = (index / 128, index % 128);
        let low = low_bits[half * 64 + within % 64] >> (within / 64 * 4) & 15;
        let high = high_bits[half * 32 + within % 32] >> (within / 32 * 2) & 3;
        unit * f32::from(scales[index / 16] as i8) * f32::from((high << 4 | low) as i8 - 32)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_value_widens_as_in_the_half_crate_and_is_counted_if_not_finite() {
        for bits in 0..=u16::MAX {
            let (got, want) = (widen_f16(bits), f16::from_bits(bits).to_f32());
            assert!(got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()), "{bits:#x}");
            assert_eq!(Stored::F16.count_non_finite(&bits.to_le_bytes()), usize::from(!want.is_finite()));
            assert_eq!(
                Stored::Bf16.count_non_finite(&bits.to_le_bytes()),
                usize::from(!half::bf16::from_bits(bits).is_finite())
            );
        }
    }
}
