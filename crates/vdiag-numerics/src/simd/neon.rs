//! NEON on 64-bit Arm. A vector is two registers.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::{Line, Simd};

type Pair = [float32x4_t; 2];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon(());

// The intrinsics for f16 are newer than the oldest Rust that vdiag supports.
impl Neon {
    #[inline(always)]
    pub(crate) fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("neon").then_some(Self(()))
    }

    #[inline(always)]
    fn narrow(self, [low, high]: Pair) -> uint16x8_t {
        let halves;
        // SAFETY: `self` proves the features, and only the named registers are touched.
        unsafe {
            asm!(
                "fcvtn {halves:v}.4h, {low:v}.4s",
                "fcvtn2 {halves:v}.8h, {high:v}.4s",
                halves = out(vreg) halves, low = in(vreg) low, high = in(vreg) high,
                options(pure, nomem, nostack)
            );
        }
        halves
    }

    #[inline(always)]
    fn widen(self, halves: uint16x8_t) -> Pair {
        let (low, high);
        // SAFETY: `self` proves the features, and only the named registers are touched.
        unsafe {
            asm!(
                "fcvtl {low:v}.4s, {halves:v}.4h",
                "fcvtl2 {high:v}.4s, {halves:v}.8h",
                halves = in(vreg) halves, low = out(vreg) low, high = lateout(vreg) high,
                options(pure, nomem, nostack)
            );
        }
        [low, high]
    }
}

impl Simd<16> for Neon {
    type Vector = Pair;

    #[inline(always)]
    fn splat(self, x: f32) -> Pair {
        // SAFETY: `self` proves the features.
        unsafe { [vdupq_n_f32(x); 2] }
    }

    #[inline(always)]
    fn load(self, line: &Line<16>) -> [Pair; 2] {
        // SAFETY: the sizes are equal, and any bits are valid in both types.
        unsafe { transmute(*line) }
    }

    #[inline(always)]
    fn line(self, halves: [Pair; 2]) -> Line<16> {
        // SAFETY: the sizes are equal, and any bits are valid in both types.
        unsafe { transmute(halves) }
    }

    #[inline(always)]
    fn add(self, a: Pair, b: Pair) -> Pair {
        // SAFETY: `self` proves the features.
        unsafe { [vaddq_f32(a[0], b[0]), vaddq_f32(a[1], b[1])] }
    }

    #[inline(always)]
    fn sub(self, a: Pair, b: Pair) -> Pair {
        // SAFETY: `self` proves the features.
        unsafe { [vsubq_f32(a[0], b[0]), vsubq_f32(a[1], b[1])] }
    }

    #[inline(always)]
    fn mul(self, a: Pair, b: Pair) -> Pair {
        // SAFETY: `self` proves the features.
        unsafe { [vmulq_f32(a[0], b[0]), vmulq_f32(a[1], b[1])] }
    }

    #[inline(always)]
    fn mul_add(self, a: Pair, b: Pair, c: Pair) -> Pair {
        // SAFETY: `self` proves the features.
        unsafe { [vfmaq_f32(c[0], a[0], b[0]), vfmaq_f32(c[1], a[1], b[1])] }
    }

    #[inline(always)]
    fn abs(self, x: Pair) -> Pair {
        // SAFETY: `self` proves the features.
        unsafe { [vabsq_f32(x[0]), vabsq_f32(x[1])] }
    }

    #[inline(always)]
    fn larger(self, a: Pair, b: Pair) -> Pair {
        // SAFETY: `self` proves the features.
        unsafe {
            [0, 1].map(|i| vreinterpretq_f32_u32(vmaxq_u32(vreinterpretq_u32_f32(a[i]), vreinterpretq_u32_f32(b[i]))))
        }
    }

    #[inline(always)]
    fn round_f16(self, x: Pair) -> Pair {
        self.widen(self.narrow(x))
    }

    #[inline(always)]
    fn round_both(self, a: Pair, b: Pair) -> (Pair, u32) {
        const BITS: [u16; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
        let (a, b) = (self.narrow(a), self.narrow(b));
        // SAFETY: `self` proves the features, and `BITS` has the eight values that are read.
        let differ = unsafe { vaddvq_u16(vbicq_u16(vld1q_u16(BITS.as_ptr()), vceqq_u16(a, b))) };
        (self.widen(a), differ.into())
    }
}
