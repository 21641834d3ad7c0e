//! AVX-512, as every processor with it since Skylake has it.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Line, Simd};

/// Two registers as one vector. A tile then fills 24 of the 32 registers, and each broadcast serves four products. With
/// half as many, two 512-bit multipliers wait for their loads a quarter of the time.
type Twin = [__m512; 2];

/// Evaluates `$work` for each register of the twins that it names.
macro_rules! both {
    (|$($twin:ident),*| $work:expr) => {
        [{ $(let $twin = $twin[0];)* $work }, { $(let $twin = $twin[1];)* $work }]
    };
}

/// Defines `$name(a, b, c)` as an instruction that adds a product to `c`. The compiler would sort the intrinsics by their
/// sum, and then run out of registers. Assembly stays in the order in which it is written.
macro_rules! in_order {
    ($name:ident, $instruction:literal, $features:literal) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn $name(a: __m512, b: __m512, mut c: __m512) -> __m512 {
            // SAFETY: it touches only these registers.
            unsafe {
                asm!(
                    concat!($instruction, " {c}, {a}, {b}"),
                    a = in(zmm_reg) a, b = in(zmm_reg) b, c = inout(zmm_reg) c,
                    options(nomem, nostack, preserves_flags),
                );
            }
            c
        }
    };
}

in_order!(add_product, "vfmadd231ps", "avx512f");
in_order!(add_paired_products, "vdpbf16ps", "avx512f,avx512bf16");

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(());

impl Avx512 {
    #[inline(always)]
    pub(crate) fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        has_all.then_some(Self(()))
    }
}

impl Simd<64> for Avx512 {
    type Vector = Twin;

    #[inline(always)]
    fn enable<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Twin {
        // SAFETY: `self` proves the features.
        [unsafe { _mm512_set1_ps(x) }; 2]
    }

    #[inline(always)]
    fn load(self, line: &Line<64>) -> [Twin; 2] {
        // SAFETY: the sizes are equal, and any bits are valid in both types.
        unsafe { transmute(*line) }
    }

    #[inline(always)]
    fn line(self, halves: [Twin; 2]) -> Line<64> {
        // SAFETY: the sizes are equal, and any bits are valid in both types.
        unsafe { transmute(halves) }
    }

    #[inline(always)]
    fn add(self, a: Twin, b: Twin) -> Twin {
        // SAFETY: `self` proves the features.
        unsafe { both!(|a, b| _mm512_add_ps(a, b)) }
    }

    #[inline(always)]
    fn sub(self, a: Twin, b: Twin) -> Twin {
        // SAFETY: `self` proves the features.
        unsafe { both!(|a, b| _mm512_sub_ps(a, b)) }
    }

    #[inline(always)]
    fn mul(self, a: Twin, b: Twin) -> Twin {
        // SAFETY: `self` proves the features.
        unsafe { both!(|a, b| _mm512_mul_ps(a, b)) }
    }

    #[inline(always)]
    fn mul_add(self, a: Twin, b: Twin, c: Twin) -> Twin {
        // SAFETY: `self` proves the features.
        unsafe { both!(|a, b, c| add_product(a, b, c)) }
    }

    #[inline(always)]
    fn abs(self, x: Twin) -> Twin {
        // SAFETY: `self` proves the features.
        unsafe { both!(|x| _mm512_abs_ps(x)) }
    }

    #[inline(always)]
    fn larger(self, a: Twin, b: Twin) -> Twin {
        // SAFETY: `self` proves the features.
        unsafe { both!(|a, b| _mm512_castsi512_ps(_mm512_max_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)))) }
    }

    #[inline(always)]
    fn round_f16(self, x: Twin) -> Twin {
        // SAFETY: `self` proves the features.
        unsafe { both!(|x| _mm512_cvtph_ps(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x))) }
    }

    #[inline(always)]
    fn round_both(self, a: Twin, b: Twin) -> (Twin, u32) {
        // SAFETY: `self` proves the features.
        unsafe {
            let a = both!(|a| _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a));
            let b = both!(|b| _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(b));
            let [low, high] = both!(|a, b| u32::from(_mm256_cmpneq_epi16_mask(a, b)));
            (both!(|a| _mm512_cvtph_ps(a)), low | high << 16)
        }
    }
}

/// AVX-512 with its dot product of bf16 pairs, on a processor where that is the quicker way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512Bf16(Avx512);

impl Avx512Bf16 {
    /// Intel's processors have the instruction too, and are reported to take twice as long with it as with f32.
    pub(crate) fn detect() -> Option<Self> {
        // SAFETY: every x86-64 processor has this leaf.
        #[allow(unused_unsafe, reason = "older compilers than 1.94 need the block")]
        let is_amd = unsafe { __cpuid(0) }.ebx == u32::from_le_bytes(*b"Auth");
        Avx512::detect().filter(|_| is_amd && is_x86_feature_detected!("avx512bf16")).map(Self)
    }

    #[inline(always)]
    pub(crate) fn vectors(self) -> Avx512 {
        self.0
    }

    /// As [`Simd::enable`].
    #[inline(always)]
    pub(crate) fn enable<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(work) }
    }

    /// Adds to each lane of `c` the product of the high halves of `a` and `b`, and then that of the low halves.
    #[inline(always)]
    pub(crate) fn add_pairs(self, a: Twin, b: Twin, c: Twin) -> Twin {
        // SAFETY: `self` proves the features.
        unsafe { both!(|a, b, c| add_paired_products(a, b, c)) }
    }
}
