//! The reference model of a tensor-core instruction, in plain integer arithmetic.
//!
//! docs/reference/arithmetic.md states the model and its evidence. The fast kernels are tested against this file.

use crate::format::Format;

/// Architectures whose tensor cores round alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CoreGeneration {
    Volta,
    /// Turing, Ampere and Ada.
    Ampere,
    /// Hopper and Blackwell.
    Hopper,
}

/// The operand and accumulator formats of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    F16ToF16,
    F16ToF32,
    Bf16ToF32,
    Tf32ToF32,
}

impl Mode {
    pub fn operand(self) -> Format {
        match self {
            Self::F16ToF16 | Self::F16ToF32 => Format::F16,
            Self::Bf16ToF32 => Format::Bf16,
            Self::Tf32ToF32 => Format::F32,
        }
    }

    pub fn accumulator(self) -> Format {
        if self == Self::F16ToF16 { Format::F16 } else { Format::F32 }
    }
}

/// One family's tensor core in one mode.
#[derive(Clone, Copy, Debug)]
pub struct TensorCore {
    mode: Mode,
    /// L: how many products are added between two roundings.
    pub(crate) block: usize,
    /// F: how many bits are kept below the largest exponent of a block.
    pub(crate) kept_bits: i32,
    /// The lowest exponent that a block is aligned to.
    pub(crate) floor: i32,
}

impl TensorCore {
    /// `None` where the family lacks the mode: Volta has neither bf16 nor tf32.
    pub fn new(family: CoreGeneration, mode: Mode) -> Option<Self> {
        let half = Self::half(family);
        let wide = Self { mode, floor: half.floor - 112, ..half };
        match (family, mode) {
            (_, Mode::F16ToF16) => Some(half),
            (CoreGeneration::Volta, Mode::Bf16ToF32 | Mode::Tf32ToF32) => None,
            (_, Mode::F16ToF32 | Mode::Bf16ToF32) => Some(wide),
            (_, Mode::Tf32ToF32) => Some(Self { block: half.block / 2, ..wide }),
        }
    }

    /// The mode with an f16 accumulator, which every family has.
    pub(crate) fn half(family: CoreGeneration) -> Self {
        let (block, kept_bits, floor) = match family {
            CoreGeneration::Volta => (4, 23, -19),
            CoreGeneration::Ampere => (8, 24, -20),
            CoreGeneration::Hopper => (16, 25, -21),
        };
        Self { mode: Mode::F16ToF16, block, kept_bits, floor }
    }

    /// `c + Σ a[k]·b[k]` as one chain of blocks in rising k. All values are bit patterns.
    pub fn dot(&self, a: &[u32], b: &[u32], c: u32) -> u32 {
        a.chunks(self.block).zip(b.chunks(self.block)).fold(c, |c, (a, b)| self.add_block(a, b, c))
    }

    fn add_block(&self, a: &[u32], b: &[u32], c: u32) -> u32 {
        let format = self.mode.accumulator();
        let products = a.iter().zip(b).map(|(&a, &b)| self.operand(a).times(self.operand(b)));
        let terms: Vec<Term> = products.chain([Term::decode(c, format)]).collect();

        let holds = |term: Term| terms.contains(&term);
        let (above, below) = (holds(Term::Infinite { negative: false }), holds(Term::Infinite { negative: true }));
        if holds(Term::Nan) || (above && below) {
            return format.sign_bit() - 1;
        }
        if above || below {
            return format.infinity() | if below { format.sign_bit() } else { 0 };
        }

        let finite = terms.iter().filter_map(|term| match term {
            Term::Finite(value) if value.significand != 0 => Some(value),
            _ => None,
        });
        let largest = finite.clone().map(|value| value.exponent).fold(self.floor, i32::max);
        let unit = largest - self.kept_bits;
        encode(finite.map(|value| value.in_units(unit)).sum(), unit, format)
    }

    fn operand(&self, bits: u32) -> Term {
        let kept = if self.mode == Mode::Tf32ToF32 { bits & !0x1FFF } else { bits };
        Term::decode(kept, self.mode.operand())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Term {
    Nan,
    Infinite { negative: bool },
    Finite(Finite),
}

/// `significand · 2^(exponent − fraction_bits)`. It is never normalised: the hardware aligns by this exponent.
#[derive(Clone, Copy, PartialEq)]
struct Finite {
    significand: i64,
    exponent: i32,
    fraction_bits: i32,
}

impl Term {
    fn decode(bits: u32, format: Format) -> Self {
        let negative = bits & format.sign_bit() != 0;
        let size = bits & (format.sign_bit() - 1);
        if size >= format.infinity() {
            return if size == format.infinity() { Self::Infinite { negative } } else { Self::Nan };
        }
        let hidden = 1 << format.fraction_bits();
        let field = (size >> format.fraction_bits()) as i32;
        let significand = i64::from(size % hidden + if field == 0 { 0 } else { hidden });
        Self::Finite(Finite {
            significand: if negative { -significand } else { significand },
            exponent: format.min_exponent() + (field - 1).max(0),
            fraction_bits: format.fraction_bits() as i32,
        })
    }

    fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nan, _) | (_, Self::Nan) => Self::Nan,
            (Self::Infinite { negative: a }, Self::Infinite { negative: b }) => Self::Infinite { negative: a != b },
            (Self::Infinite { negative }, Self::Finite(value)) | (Self::Finite(value), Self::Infinite { negative }) => {
                match value.significand {
                    0 => Self::Nan,
                    significand => Self::Infinite { negative: negative != (significand < 0) },
                }
            }
            (Self::Finite(a), Self::Finite(b)) => Self::Finite(Finite {
                significand: a.significand * b.significand,
                exponent: a.exponent + b.exponent,
                fraction_bits: a.fraction_bits + b.fraction_bits,
            }),
        }
    }
}

impl Finite {
    /// The value in whole units of `2^unit`, cut toward zero.
    fn in_units(&self, unit: i32) -> i64 {
        self.significand.signum() * shift(self.significand.abs(), self.exponent - self.fraction_bits - unit)
    }
}

/// `size · 2^by`, cut to a whole number.
fn shift(size: i64, by: i32) -> i64 {
    if by >= 0 { size << by } else { size >> (-by).min(63) }
}

/// Rounds `sum · 2^unit` once: to nearest even for f16, toward zero for f32. Neither saturates.
fn encode(sum: i64, unit: i32, format: Format) -> u32 {
    if sum == 0 {
        return 0;
    }
    let size = sum.abs();
    let exponent = (size.ilog2() as i32 + unit).max(format.min_exponent());
    let dropped = exponent - format.fraction_bits() as i32 - unit;
    let mut significand = shift(size, -dropped);
    if format == Format::F16 && dropped > 0 {
        let (rest, half) = (size - (significand << dropped), 1 << (dropped - 1));
        significand += i64::from(rest > half || (rest == half && significand % 2 == 1));
    }
    // The hidden bit adds one to the exponent field, as does a carry out of the rounding.
    let bits = (i64::from(exponent - format.min_exponent()) << format.fraction_bits()) + significand;
    let bits = bits.min(i64::from(format.infinity())) as u32;
    if sum < 0 && bits != 0 { bits | format.sign_bit() } else { bits }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;
    use crate::testing::FAMILIES;

    fn half_dot(c: f32, products: &[(usize, f32, f32)]) -> [u32; 3] {
        let bits = |x: f32| u32::from(f16::from_f32(x).to_bits());
        let (mut a, mut b) = ([0; 16], [0; 16]);
        for &(k, x, y) in products {
            (a[k], b[k]) = (bits(x), bits(y));
        }
        FAMILIES.map(|family| TensorCore::half(family).dot(&a, &b, bits(c)))
    }

    #[test]
    fn overflow_starts_at_65520() {
        assert_eq!(half_dot(65504.0, &[(0, 16.0, 1.0)]), [0x7C00; 3]);
        assert_eq!(half_dot(65504.0, &[(0, 16.0 - 1.0 / 128.0, 1.0)]), [0x7BFF; 3]);
    }

    #[test]
    fn terms_cancel_only_within_a_block() {
        assert_eq!(half_dot(40000.0, &[(0, 40000.0, 1.0), (7, -40000.0, 1.0)]), [0x7C00, 0x78E2, 0x78E2]);
        assert_eq!(half_dot(40000.0, &[(0, 40000.0, 1.0), (15, -40000.0, 1.0)]), [0x7C00, 0x7C00, 0x78E2]);
    }

    #[test]
    fn families_keep_different_numbers_of_bits() {
        let p = |e: i32| 2f32.powi(e);
        assert_eq!(half_dot(1.0, &[(0, p(-11), 1.0), (1, p(-12), p(-12))]), [0x3C00, 0x3C01, 0x3C01]);
        assert_eq!(half_dot(1.0, &[(0, p(-11), 1.0), (1, p(-12), p(-13))]), [0x3C00, 0x3C00, 0x3C01]);
    }

    #[test]
    fn a_full_block_needs_33_bits() {
        let x = 2.0 - 1.0 / 1024.0;
        assert_eq!(half_dot(1.5, &(0..16).map(|k| (k, x, x)).collect::<Vec<_>>()), [0x5417; 3]);
    }

    #[test]
    fn non_finite_terms() {
        let inf = f32::INFINITY;
        assert_eq!(half_dot(1.0, &[(0, inf, -2.0)]), [0xFC00; 3]);
        assert_eq!(half_dot(1.0, &[(0, inf, 0.0)]), [0x7FFF; 3]);
        assert_eq!(half_dot(-inf, &[(9, inf, 1.0)]), [0x7FFF; 3]);
    }

    #[test]
    fn an_f32_accumulator_truncates_and_tf32_drops_13_bits() {
        let bf16 = TensorCore::new(CoreGeneration::Hopper, Mode::Bf16ToF32).unwrap();
        let three_quarters_of_an_ulp = (1.5 * 2f32.powi(-24)).to_bits() >> 16;
        assert_eq!(bf16.dot(&[three_quarters_of_an_ulp], &[0x3F80], 1f32.to_bits()), 1f32.to_bits());
        let tf32 = TensorCore::new(CoreGeneration::Ampere, Mode::Tf32ToF32).unwrap();
        assert_eq!(tf32.dot(&[0x3F80_3FFF], &[1f32.to_bits()], 0), 0x3F80_2000);
        assert!(TensorCore::new(CoreGeneration::Volta, Mode::Bf16ToF32).is_none());
    }
}
