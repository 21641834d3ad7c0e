//! Plain loops, for any CPU.

use std::array::from_fn;

use super::{LANES, Simd};
use crate::format::{max_abs, round_f16};

type Values = [f32; LANES];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

impl Simd for Portable {
    type Vector = Values;

    #[inline(always)]
    fn splat(self, x: f32) -> Values {
        [x; LANES]
    }

    #[inline(always)]
    fn load(self, values: &Values) -> Values {
        *values
    }

    #[inline(always)]
    fn values(self, x: Values) -> Values {
        x
    }

    #[inline(always)]
    fn add(self, a: Values, b: Values) -> Values {
        from_fn(|lane| a[lane] + b[lane])
    }

    #[inline(always)]
    fn sub(self, a: Values, b: Values) -> Values {
        from_fn(|lane| a[lane] - b[lane])
    }

    #[inline(always)]
    fn mul(self, a: Values, b: Values) -> Values {
        from_fn(|lane| a[lane] * b[lane])
    }

    #[inline(always)]
    fn mul_add(self, a: Values, b: Values, c: Values) -> Values {
        self.add(self.mul(a, b), c)
    }

    #[inline(always)]
    fn abs(self, x: Values) -> Values {
        from_fn(|lane| x[lane].abs())
    }

    #[inline(always)]
    fn larger(self, a: Values, b: Values) -> Values {
        from_fn(|lane| max_abs(a[lane], b[lane]))
    }

    #[inline(always)]
    fn round_f16(self, x: Values) -> Values {
        from_fn(|lane| round_f16(x[lane]))
    }

    #[inline(always)]
    fn round_both(self, a: Values, b: Values) -> (Values, u8) {
        let (a, b) = (self.round_f16(a), self.round_f16(b));
        (a, (0..LANES).fold(0, |bits, lane| bits | u8::from(a[lane].to_bits() != b[lane].to_bits()) << lane))
    }
}
