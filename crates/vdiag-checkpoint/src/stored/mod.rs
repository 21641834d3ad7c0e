//! The types that weights are stored in, and their values as f32.

mod blocks;
mod codebook;
mod numbers;
mod scalars;
mod scale;

pub(crate) use self::scalars::field;

/// Each type's variant, name, and the function that reads one block of it. That function's signature gives the sizes.
macro_rules! stored_types {
    ($($(#[$doc:meta])* $variant:ident $name:literal $widen:path,)*) => {
        /// How a tensor is stored. The names are those of GGUF and safetensors.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Stored {
            $($(#[$doc])* $variant,)*
        }

        impl Stored {
            #[cfg(test)]
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The values and the bytes of one block.
            fn block(self) -> (usize, usize) {
                match self {
                    $(Self::$variant => sizes($widen),)*
                }
            }

            pub(crate) fn widen(self, bytes: &[u8], values: &mut [f32]) {
                match self {
                    $(Self::$variant => each_block(bytes, values, $widen),)*
                }
            }
        }
    };
}

stored_types! {
    F32 "F32" scalars::single,
    F16 "F16" scalars::half,
    Bf16 "BF16" scalars::bfloat,
    Q8_0 "Q8_0" blocks::q8_0,
    Q4K "Q4_K" blocks::q4_k,
    Q6K "Q6_K" blocks::q6_k,
    Q1_0 "Q1_0" blocks::q1_0,
    Q2_0 "Q2_0" blocks::q2_0,
    Q4_0 "Q4_0" blocks::q4_0,
    Q4_1 "Q4_1" blocks::q4_1,
    Q5_0 "Q5_0" blocks::q5_0,
    Q5_1 "Q5_1" blocks::q5_1,
    Q2K "Q2_K" blocks::q2_k,
    Q3K "Q3_K" blocks::q3_k,
    Q5K "Q5_K" blocks::q5_k,
    Tq1_0 "TQ1_0" blocks::tq1_0,
    Tq2_0 "TQ2_0" blocks::tq2_0,
    Mxfp4 "MXFP4" blocks::mxfp4,
    Nvfp4 "NVFP4" blocks::nvfp4,
    Iq4Nl "IQ4_NL" blocks::iq4_nl,
    Iq4Xs "IQ4_XS" blocks::iq4_xs,
    Iq1S "IQ1_S" codebook::iq1_s,
    Iq1M "IQ1_M" codebook::iq1_m,
    Iq2Xxs "IQ2_XXS" codebook::iq2_xxs,
    Iq2Xs "IQ2_XS" codebook::iq2_xs,
    Iq2S "IQ2_S" codebook::iq2_s,
    Iq3Xxs "IQ3_XXS" codebook::iq3_xxs,
    Iq3S "IQ3_S" codebook::iq3_s,
    F8E4M3 "F8_E4M3" scalars::e4m3,
    F8E5M2 "F8_E5M2" scalars::e5m2,
    /// Only the scales of FP8 weights are stored so.
    F8E8M0 "F8_E8M0" scalars::e8m0,
    I8 "I8" scalars::signed_byte,
    /// MLX packs the bits of quantized weights into these words.
    U32 "U32" scalars::word,
}

fn sizes<const B: usize, const V: usize>(_widen: fn(&[u8; B]) -> [f32; V]) -> (usize, usize) {
    (V, B)
}

fn each_block<const B: usize, const V: usize>(bytes: &[u8], values: &mut [f32], widen: impl Fn(&[u8; B]) -> [f32; V]) {
    values.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0).for_each(|(out, block)| *out = widen(block));
}

impl Stored {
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

    /// By ggml's name or vdiag's.
    pub fn of_ggml(name: &str) -> Option<Self> {
        Self::named(&name.to_uppercase())
    }

    /// About the relative error that storing a matrix in it gives.
    pub fn usual_error(self) -> f32 {
        match self {
            Self::F32 | Self::F16 => 0.0005,
            Self::Bf16 => 0.004,
            // Its three bits of mantissa count, and not its size.
            Self::F8E4M3 => 0.04,
            _ => 2.0 * 0.5f32.powf(8.0 * self.bytes(self.block_values()) as f32 / self.block_values() as f32),
        }
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn every_half_value_widens_as_in_the_half_crate_and_is_counted_if_not_finite() {
        for bits in 0..=u16::MAX {
            let (got, want) = (scalars::half(&bits.to_le_bytes())[0], f16::from_bits(bits).to_f32());
            assert!(got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()), "{bits:#x}");
            assert_eq!(Stored::F16.count_non_finite(&bits.to_le_bytes()), usize::from(!want.is_finite()));
            assert_eq!(
                Stored::Bf16.count_non_finite(&bits.to_le_bytes()),
                usize::from(!half::bf16::from_bits(bits).is_finite())
            );
        }
    }
}
