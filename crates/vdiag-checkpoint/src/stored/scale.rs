//! Multiplies stored values by a power of two, in their own type.

use half::{bf16, f16};

use super::Stored;

impl Stored {
    /// Where a block has the f16 numbers that all its values are proportional to.
    pub(super) fn f16_units(self) -> Option<&'static [usize]> {
        use Stored::*;
        Some(match self {
            F16 | Q1_0 | Q2_0 | Q4_0 | Q5_0 | Q8_0 | Iq4Nl | Iq4Xs | Iq1S | Iq2Xxs | Iq2Xs | Iq2S | Iq3Xxs | Iq3S => {
                &[0]
            }
            Q4_1 | Q5_1 | Q4K | Q5K => &[0, 2],
            Q2K => &[80, 82],
            Q3K => &[108],
            Q6K => &[208],
            Tq1_0 => &[52],
            Tq2_0 => &[64],
            _ => return None,
        })
    }

    pub(crate) fn is_scalable(self) -> bool {
        matches!(self, Self::F32 | Self::Bf16) || self.f16_units().is_some()
    }

    /// It is exact but for numbers that become subnormal or infinite. The type must be scalable.
    pub(crate) fn scale(self, bytes: &mut [u8], exponent: i32) {
        let factor = 2f32.powi(exponent);
        for block in bytes.chunks_exact_mut(self.block().1) {
            match self {
                Self::F32 => replace(block, |old| (f32::from_le_bytes(old) * factor).to_le_bytes()),
                Self::Bf16 => {
                    replace(block, |old| bf16::from_f32(bf16::from_le_bytes(old).to_f32() * factor).to_le_bytes())
                }
                _ => self.f16_units().expect("the caller has checked the type").iter().for_each(|&at| {
                    replace(&mut block[at..], |old| {
                        f16::from_f32(f16::from_le_bytes(old).to_f32() * factor).to_le_bytes()
                    })
                }),
            }
        }
    }
}

fn replace<const N: usize>(bytes: &mut [u8], new: impl Fn([u8; N]) -> [u8; N]) {
    let number = bytes.first_chunk_mut().expect("it lies within the block");
    *number = new(*number);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_of_every_scalable_type_is_multiplied_exactly() {
        let names = "F32 F16 BF16 Q1_0 Q2_0 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K TQ1_0 TQ2_0 IQ4_NL IQ4_XS \
                     IQ1_S IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S";
        for stored in names.split(' ').map(|name| Stored::named(name).unwrap()) {
            // As the high byte of a number, each of these gives one that is far from both ends of its range.
            let mut bytes = Vec::from_iter((0..stored.bytes(512)).map(|index| 0x30 + (index * 7 % 23) as u8));
            let (mut old, mut new) = (vec![0.0; 512], vec![0.0; 512]);
            stored.widen(&bytes, &mut old);
            stored.scale(&mut bytes, -3);
            stored.widen(&bytes, &mut new);
            assert!(old.iter().any(|&value| value != 0.0), "{stored:?}");
            assert!(old.iter().zip(&new).all(|(old, new)| old / 8.0 == *new), "{stored:?}");
        }
    }
}
