//! Floating-point formats, and rounding to them.

/// The largest finite f16: "the ceiling".
pub const F16_MAX: f32 = 65_504.0;

/// The smallest size that rounds to infinity in f16.
pub const F16_OVERFLOW: f32 = 65_520.0;

const F32_EXPONENT: u32 = 0x7F80_0000;

/// How a number is laid out in bits. A tf32 value is held in the bits of an f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F16,
    Bf16,
    F32,
}

/// The formats that an f32 is rounded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrow {
    F16,
    Bf16,
    Tf32,
}

impl Format {
    pub(crate) fn exponent_bits(self) -> u32 {
        match self {
            Self::F16 => 5,
            Self::Bf16 | Self::F32 => 8,
        }
    }

    pub(crate) fn fraction_bits(self) -> u32 {
        match self {
            Self::F16 => 10,
            Self::Bf16 => 7,
            Self::F32 => 23,
        }
    }

    /// The exponent of subnormals, and of the smallest normal number.
    pub(crate) fn min_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits() - 1))
    }

    pub(crate) fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits() + self.fraction_bits())
    }

    pub(crate) fn infinity(self) -> u32 {
        ((1 << self.exponent_bits()) - 1) << self.fraction_bits()
    }
}

/// The bits of `|x|`. As integers they order finite values below infinity and infinity below NaN.
#[inline(always)]
pub(crate) fn magnitude(x: f32) -> u32 {
    x.to_bits() & 0x7FFF_FFFF
}

/// The larger of `|a|` and `|b|`. Unlike `f32::max`, it keeps NaN.
#[inline(always)]
pub fn max_abs(a: f32, b: f32) -> f32 {
    f32::from_bits(magnitude(a).max(magnitude(b)))
}

/// The nearest f16 (ties to even), as an f32. Branch-free, so that loops over it vectorise.
#[inline(always)]
pub(crate) fn round_f16(x: f32) -> f32 {
    // Adding 2^13 times the leading bit leaves 10 fraction bits, and the adder does the rounding.
    let leading = (x.to_bits() & F32_EXPONENT).clamp((127 - 14) << 23, (127 + 16) << 23);
    let shifter = f32::from_bits(leading + (13 << 23));
    let size = (x.abs() + shifter) - shifter;
    (if size > F16_MAX { f32::INFINITY } else { size }).copysign(x)
}

/// The nearest bf16 (ties to even), as an f32.
#[inline(always)]
pub(crate) fn round_bf16(x: f32) -> f32 {
    without_low_bits(x, 16)
}

/// The nearest value with 10 fraction bits (ties to even), as cuBLAS narrows an f32.
#[inline(always)]
pub(crate) fn round_tf32(x: f32) -> f32 {
    without_low_bits(x, 13)
}

#[inline(always)]
fn without_low_bits(x: f32, count: u32) -> f32 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add((1 << (count - 1)) - 1 + ((bits >> count) & 1)) >> count << count;
    if x.is_nan() { x } else { f32::from_bits(rounded) }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;
    use crate::testing::same_bits;

    #[test]
    fn rounding_agrees_with_the_half_crate_around_every_tie() {
        for high in 0..1u32 << 20 {
            for low in [0, 1, 0xFFF] {
                let x = f32::from_bits(high << 12 | low);
                assert!(same_bits(round_f16(x), f16::from_f32(x).to_f32()), "f16 of {x:e}");
                assert!(same_bits(round_bf16(x), bf16::from_f32(x).to_f32()), "bf16 of {x:e}");
            }
        }
    }

    #[test]
    fn tf32_has_the_precision_of_f16_and_the_range_of_f32() {
        assert_eq!([2049.0, -2051.0, 2049.1, 1e6].map(round_tf32), [2048.0, -2052.0, 2050.0, 999_936.0]);
        assert!(round_tf32(f32::from_bits(u32::MAX)).is_nan() && round_tf32(f32::INFINITY).is_infinite());
    }

    #[test]
    fn max_abs_keeps_nan_and_infinity() {
        assert_eq!(max_abs(-3.0, 2.0), 3.0);
        assert_eq!(max_abs(f32::MAX, f32::NEG_INFINITY), f32::INFINITY);
        assert!(max_abs(f32::INFINITY, -f32::NAN).is_nan());
        assert!(max_abs(f32::NAN, 1.0).is_nan());
    }
}
