//! The floating-point numbers in stored bytes: the values themselves, or the scales of blocks. All else in a block is
//! a small integer, for which any bits are valid.

use super::Stored;
use super::codebook::iq1_m_unit;
use super::scalars::{bfloat, e4m3, e5m2, e8m0, half, half_at, single};

impl Stored {
    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U32)
    }

    /// Gives `take` each number of these whole blocks.
    pub(crate) fn each_number(self, bytes: &[u8], mut take: impl FnMut(f32)) {
        let units = self.f16_units().unwrap_or_default();
        for block in bytes.chunks_exact(self.block().1) {
            match self {
                Self::F32 => take(single(&[block[0], block[1], block[2], block[3]])[0]),
                Self::Bf16 => take(bfloat(&[block[0], block[1]])[0]),
                Self::F8E4M3 => take(e4m3(&[block[0]])[0]),
                Self::F8E5M2 => take(e5m2(&[block[0]])[0]),
                Self::F8E8M0 | Self::Mxfp4 => take(e8m0(&[block[0]])[0]),
                Self::Nvfp4 => block[..4].iter().for_each(|&scale| take(nvfp4_scale(scale))),
                Self::Iq1M => take(iq1_m_unit(block)),
                _ => units.iter().for_each(|&at| take(half_at(block, at))),
            }
        }
    }

    /// The largest magnitude among those numbers, where NaN ranks above infinity. It compares their bits as they are
    /// stored, in loops that vectorise.
    pub(crate) fn peak(self, bytes: &[u8]) -> f32 {
        let blocks = || bytes.chunks_exact(self.block().1);
        let size = |bytes: [u8; 2]| i16::from_le_bytes(bytes) & 0x7FFF;
        let of_pairs = || bytes.as_chunks().0.iter().fold(0, |top, &pair| top.max(size(pair))).to_le_bytes();
        let of_bytes = || [bytes.iter().fold(0, |top, byte| top.max(byte & 0x7F))];
        let [peak] = match (self, self.f16_units()) {
            (Self::F32, _) => {
                let sizes = bytes.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word) & i32::MAX);
                single(&sizes.fold(0, i32::max).to_le_bytes())
            }
            (Self::F16, _) => half(&of_pairs()),
            (Self::Bf16, _) => bfloat(&of_pairs()),
            (Self::F8E4M3, _) => e4m3(&of_bytes()),
            (Self::F8E5M2, _) => e5m2(&of_bytes()),
            (Self::F8E8M0 | Self::Mxfp4, _) => e8m0(&[blocks().fold(0, |top, block| top.max(block[0]))]),
            (_, Some(units)) => {
                let of_unit = |at: usize| blocks().fold(0, |top, block| top.max(size([block[at], block[at + 1]])));
                half(&units.iter().fold(0, |top, &at| top.max(of_unit(at))).to_le_bytes())
            }
            (_, None) => [self.peak_of_each_number(bytes)],
        };
        peak
    }

    fn peak_of_each_number(self, bytes: &[u8]) -> f32 {
        let mut top = 0;
        self.each_number(bytes, |number| top = top.max(number.abs().to_bits()));
        f32::from_bits(top)
    }
}

/// It has no sign, so a byte with that bit set is no number. ggml reads E4M3's own NaN as 0.
fn nvfp4_scale(byte: u8) -> f32 {
    match byte {
        0x7F => 0.0,
        0x80.. => f32::NAN,
        _ => e4m3(&[byte])[0],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{Random, judged_types};

    #[test]
    fn the_peak_is_that_of_the_numbers_taken_one_by_one() {
        let mut random = Random(1);
        for stored in judged_types() {
            for blocks in (0..2000).map(|round| 1 + round % 5 * (round % 71)) {
                let bytes = random.bytes(blocks * stored.block().1);
                let (fast, slow) = (stored.peak(&bytes), stored.peak_of_each_number(&bytes));
                assert!(fast == slow || (fast.is_nan() && slow.is_nan()), "{stored:?}: {fast} and {slow}");
            }
        }
    }

    #[test]
    fn a_block_has_a_number_that_is_not_finite_just_when_it_has_such_a_value() {
        let mut random = Random(2);
        // ggml reads every scale of these two as a number.
        for stored in judged_types().filter(|stored| !matches!(stored, Stored::Mxfp4 | Stored::Nvfp4)) {
            for _ in 0..2000 {
                let block = random.bytes(stored.block().1);
                assert_eq!(stored.peak(&block).is_finite(), stored.count_non_finite(&block) == 0, "{stored:?}");
            }
        }
    }
}
