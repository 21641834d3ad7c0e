//! The inner kernels for AVX2, FMA and F16C. Vectors run across output columns, never along k.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::kernels::Stretch;
use super::pack::{PAIR, PANEL, TILE};
use crate::peaks::row_peak;
use crate::tensor_core::TensorCore;

const EXPONENT_FIELD: i32 = 0x7F80_0000;

#[inline(always)]
fn vectors(values: &[f32; PANEL]) -> [__m256; 2] {
    // SAFETY: the sizes are equal, and any bits are valid in both types.
    unsafe { transmute(*values) }
}

#[inline(always)]
fn floats(vectors: [__m256; 2]) -> [f32; PANEL] {
    // SAFETY: the sizes are equal, and any bits are valid in both types.
    unsafe { transmute(vectors) }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn round_f16(x: __m256) -> __m256 {
    _mm256_cvtph_ps(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x))
}

/// `max(peak, |x|)` on the bits, which keeps NaN.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn raise(peak: __m256i, x: __m256) -> __m256i {
    _mm256_max_epi32(peak, _mm256_and_si256(_mm256_castps_si256(x), _mm256_set1_epi32(i32::MAX)))
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn highest(peak: __m256i) -> f32 {
    row_peak(&floats([_mm256_castsi256_ps(peak); 2]))
}

/// Adds a tile of rows times a panel to `sums`, rounding after each block. Returns the largest partial sum.
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) fn per_block(
    block: usize,
    tile: &[[f32; TILE]],
    panel: &[[f32; PANEL]],
    sums: &mut [[f32; PANEL]; TILE],
) -> f32 {
    let mut c = [[_mm256_setzero_ps(); 2]; TILE];
    for row in 0..TILE {
        c[row] = vectors(&sums[row]);
    }
    let mut peak = _mm256_setzero_si256();
    for (a, b) in tile.chunks_exact(block).zip(panel.chunks_exact(block)) {
        // Every block length is a multiple of four.
        for (a, b) in a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0) {
            for k in 0..4 {
                let b = vectors(&b[k]);
                for (c, &a) in c.iter_mut().zip(&a[k]) {
                    let a = _mm256_set1_ps(a);
                    *c = [_mm256_fmadd_ps(a, b[0], c[0]), _mm256_fmadd_ps(a, b[1], c[1])];
                }
            }
        }
        for c in c.as_flattened_mut() {
            *c = round_f16(*c);
            peak = raise(peak, *c);
        }
    }
    for row in 0..TILE {
        sums[row] = floats(c[row]);
    }
    highest(peak)
}

/// Adds a stretch to `sums` as the tensor core would, and returns the largest partial sum.
///
/// Returns `None`, with `sums` untouched, in the rare case that a block of 16 needs a 33rd bit.
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) fn exact(core: TensorCore, stretch: &Stretch, sums: &mut [f32; PAIR]) -> Option<f32> {
    match core.block {
        4 => exact_blocks::<4>(core, stretch, sums),
        8 => exact_blocks::<8>(core, stretch, sums),
        16 => exact_blocks::<16>(core, stretch, sums),
        _ => None,
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn exact_blocks<const L: usize>(core: TensorCore, stretch: &Stretch, sums: &mut [f32; PAIR]) -> Option<f32> {
    let floor = _mm256_set1_epi8((127 + core.floor) as i8);
    let kept_bits = _mm256_set1_epi32(core.kept_bits << 23);
    let (mut peak, mut wrapped) = (_mm256_setzero_si256(), _mm256_setzero_si256());
    let halves = sums.as_chunks_mut::<PANEL>().0;
    let mut c = [vectors(&halves[0]), vectors(&halves[1])];

    let rows = stretch.row.as_chunks::<L>().0.iter().zip(stretch.row_exponents.as_chunks::<L>().0);
    let panels = stretch.panels[0].as_chunks::<L>().0.iter().zip(stretch.panels[1].as_chunks::<L>().0);
    for (((a, a_exponents), (left, right)), b_exponents) in rows.zip(panels).zip(stretch.exponents.as_chunks::<L>().0) {
        let c = c.as_flattened_mut();
        let fields = product_fields(a_exponents, b_exponents, floor);
        let (mut units, mut scales) = ([_mm256_setzero_ps(); 4], [_mm256_setzero_ps(); 4]);
        for j in 0..4 {
            let unit = _mm256_sub_epi32(_mm256_max_epi32(fields[j], accumulator_field(c[j])), kept_bits);
            units[j] = _mm256_castsi256_ps(unit);
            scales[j] = _mm256_castsi256_ps(_mm256_sub_epi32(_mm256_set1_epi32(254 << 23), unit));
        }

        // Products and their scaling are exact in f32, so the truncating conversion is the alignment.
        let mut totals = [_mm256_setzero_si256(); 4];
        for k in 0..L {
            let (a, b) = (_mm256_set1_ps(a[k]), [vectors(&left[k]), vectors(&right[k])]);
            for (j, &b) in b.as_flattened().iter().enumerate() {
                let aligned = _mm256_cvttps_epi32(_mm256_mul_ps(_mm256_mul_ps(a, b), scales[j]));
                totals[j] = _mm256_add_epi32(totals[j], aligned);
            }
        }

        for j in 0..4 {
            let aligned = _mm256_cvttps_epi32(_mm256_mul_ps(c[j], scales[j]));
            let total = _mm256_add_epi32(totals[j], aligned);
            if L == 16 {
                let flipped = _mm256_and_si256(_mm256_xor_si256(totals[j], total), _mm256_xor_si256(aligned, total));
                wrapped = _mm256_or_si256(wrapped, flipped);
            }
            let rounded = round_f16(_mm256_mul_ps(to_float_with_sticky_bit(total), units[j]));
            let non_finite = _mm256_cmpeq_epi32(exponent_field(c[j]), _mm256_set1_epi32(EXPONENT_FIELD));
            c[j] = _mm256_blendv_ps(rounded, c[j], _mm256_castsi256_ps(non_finite));
            peak = raise(peak, c[j]);
        }
    }
    if _mm256_movemask_ps(_mm256_castsi256_ps(wrapped)) != 0 {
        return None;
    }
    (halves[0], halves[1]) = (floats(c[0]), floats(c[1]));
    Some(highest(peak))
}

/// The f32 exponent field of each column's largest product. One byte add and one max cover 32 products.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn product_fields<const L: usize>(a: &[u8; L], b: &[[u8; PAIR]; L], floor: __m256i) -> [__m256i; 4] {
    let mut top = floor;
    for k in 0..L {
        // SAFETY: the sizes are equal, and any bits are valid in both types.
        let b = unsafe { transmute::<[u8; PAIR], __m256i>(b[k]) };
        top = _mm256_max_epu8(top, _mm256_add_epi8(_mm256_set1_epi8(a[k] as i8), b));
    }
    let widen = |bytes: __m128i| _mm256_slli_epi32::<23>(_mm256_cvtepu8_epi32(bytes));
    let (low, high) = (_mm256_castsi256_si128(top), _mm256_extracti128_si256::<1>(top));
    [widen(low), widen(_mm_srli_si128::<8>(low)), widen(high), widen(_mm_srli_si128::<8>(high))]
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn exponent_field(x: __m256) -> __m256i {
    _mm256_and_si256(_mm256_castps_si256(x), _mm256_set1_epi32(EXPONENT_FIELD))
}

/// The exponent field that an f16 accumulator aligns by: that of 2^−14 for a subnormal, none for a zero.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn accumulator_field(c: __m256) -> __m256i {
    let field = exponent_field(c);
    _mm256_sign_epi32(_mm256_max_epi32(field, _mm256_set1_epi32((127 - 14) << 23)), field)
}

/// Converts without rounding, so that the rounding to f16 is the only one.
///
/// From 2^24 on, the low seven bits are folded into the eighth, far below what f16 keeps.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn to_float_with_sticky_bit(total: __m256i) -> __m256 {
    let wide = _mm256_cmpgt_epi32(_mm256_abs_epi32(total), _mm256_set1_epi32((1 << 24) - 1));
    let low = _mm256_srli_epi32::<25>(wide);
    let carried = _mm256_add_epi32(_mm256_and_si256(total, low), low);
    _mm256_cvtepi32_ps(_mm256_andnot_si256(low, _mm256_or_si256(total, carried)))
}
