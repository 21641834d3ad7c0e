//! Plain loops, for any CPU.

use std::array::from_fn;

use super::{Line, Simd};
use crate::format::{max_abs, round_f16};

/// `W` is twice `LANES`. Tests also run it as wide as AVX-512, which checks that layout on any CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable<const LANES: usize = 8, const W: usize = 16>;

impl<const LANES: usize, const W: usize> Simd<W> for Portable<LANES, W> {
    type Vector = [f32; LANES];

    #[inline(always)]
    fn splat(self, x: f32) -> Self::Vector {
        [x; LANES]
    }

    #[inline(always)]
    fn load(self, line: &Line<W>) -> [Self::Vector; 2] {
        [from_fn(|lane| line.0[lane]), from_fn(|lane| line.0[LANES + lane])]
    }

    #[inline(always)]
    fn line(self, halves: [Self::Vector; 2]) -> Line<W> {
        Line(from_fn(|lane| halves.as_flattened()[lane]))
    }

    #[inline(always)]
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|lane| a[lane] + b[lane])
    }

    #[inline(always)]
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|lane| a[lane] - b[lane])
    }

    #[inline(always)]
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|lane| a[lane] * b[lane])
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        self.add(self.mul(a, b), c)
    }

    #[inline(always)]
    fn abs(self, x: Self::Vector) -> Self::Vector {
        from_fn(|lane| x[lane].abs())
    }

    #[inline(always)]
    fn larger(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|lane| max_abs(a[lane], b[lane]))
    }

    #[inline(always)]
    fn round_f16(self, x: Self::Vector) -> Self::Vector {
        from_fn(|lane| round_f16(x[lane]))
    }

    #[inline(always)]
    fn round_both(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, u32) {
        let (a, b) = (self.round_f16(a), self.round_f16(b));
        (a, (0..LANES).fold(0, |bits, lane| bits | u32::from(a[lane].to_bits() != b[lane].to_bits()) << lane))
    }
}
