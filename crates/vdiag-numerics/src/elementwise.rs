//! Everything between the matrix products, in f32. Matrices must be in row-major order without gaps.

use std::mem::MaybeUninit;

use ndarray::{Array2, ArrayView2, ArrayViewMut2};
use rayon::prelude::*;

use crate::format::{Narrow, round_bf16, round_f16, round_tf32};
use crate::isa::vectorised;
use crate::simd::sum_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// The exact form, with erf.
    Gelu,
    GeluTanh,
    QuickGelu,
    Silu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// Subtracts the row's mean first.
    Layer,
    Rms,
}

pub(crate) const ROW_MAJOR: &str = "matrices are row-major without gaps";

/// A matrix of arbitrary values, for a kernel that writes every one. Clearing it first is one more pass over memory.
#[allow(unsafe_code)]
pub(crate) fn unwritten(shape: (usize, usize)) -> Array2<f32> {
    let mut values = Array2::<f32>::uninit(shape);
    if cfg!(debug_assertions) {
        // So that the tests see a value that is left out.
        values.fill(MaybeUninit::new(f32::NAN));
    }
    // SAFETY: the empty block gets the pointer and may write through it, so the compiler takes the memory for written.
    // Any bits are an f32.
    unsafe {
        std::arch::asm!("/* {0} */", in(reg) values.as_mut_ptr(), options(nostack, preserves_flags));
        values.assume_init()
    }
}

/// Applies `work` to each row and its index, on all threads.
pub(crate) fn for_each_row(x: ArrayViewMut2<f32>, work: impl Fn(usize, &mut [f32]) + Sync) {
    let width = x.ncols().max(1);
    let rows = x.into_slice().expect(ROW_MAJOR).par_chunks_mut(width);
    rows.enumerate().with_min_len(16).for_each(|(index, row)| {
        vectorised(
            #[inline(always)]
            || work(index, row),
        );
    });
}

#[inline(always)]
pub(crate) fn row_of<'a>(x: &ArrayView2<'a, f32>, index: usize) -> &'a [f32] {
    &x.to_slice().expect(ROW_MAJOR)[index * x.ncols()..][..x.ncols()]
}

/// `x = f(x, y)` for each value. The rows of `y` repeat if it has fewer.
fn combine(x: ArrayViewMut2<f32>, y: ArrayView2<f32>, f: impl Fn(f32, f32) -> f32 + Sync) {
    assert_eq!(x.ncols(), y.ncols(), "rows must be equally wide");
    for_each_row(
        x,
        #[inline(always)]
        |index, row| row.iter_mut().zip(row_of(&y, index % y.nrows())).for_each(|(x, &y)| *x = f(*x, y)),
    );
}

fn apply(x: ArrayViewMut2<f32>, f: impl Fn(f32) -> f32 + Sync) {
    for_each_row(
        x,
        #[inline(always)]
        |_, row| row.iter_mut().for_each(|x| *x = f(*x)),
    );
}

/// A new matrix of `f(x)`.
pub(crate) fn mapped(x: ArrayView2<f32>, f: impl Fn(f32) -> f32 + Sync) -> Array2<f32> {
    let mut out = unwritten(x.dim());
    combine(
        out.view_mut(),
        x,
        #[inline(always)]
        |_, x| f(x),
    );
    out
}

/// `x += y`. The rows of `y` repeat, so one row is a bias.
pub fn add(x: ArrayViewMut2<f32>, y: ArrayView2<f32>) {
    combine(x, y, |x, y| x + y);
}

/// `x *= y`, value by value.
pub fn multiply(x: ArrayViewMut2<f32>, y: ArrayView2<f32>) {
    combine(x, y, |x, y| x * y);
}

pub fn rounded(x: ArrayView2<f32>, format: Narrow) -> Array2<f32> {
    match format {
        Narrow::F16 => mapped(x, round_f16),
        Narrow::Bf16 => mapped(x, round_bf16),
        Narrow::Tf32 => mapped(x, round_tf32),
    }
}

pub fn round(x: ArrayViewMut2<f32>, format: Narrow) {
    match format {
        Narrow::F16 => apply(x, round_f16),
        Narrow::Bf16 => apply(x, round_bf16),
        Narrow::Tf32 => apply(x, round_tf32),
    }
}

/// Limits each value's size. Infinity becomes `limit`, and NaN stays.
pub fn clamp(x: ArrayViewMut2<f32>, limit: f32) {
    apply(x, |x| x.clamp(-limit, limit));
}

#[allow(clippy::redundant_closure, reason = "only a closure can be marked for inlining here")]
pub fn activate(x: ArrayViewMut2<f32>, activation: Activation) {
    const SQRT_8_OVER_PI: f32 = 1.595_769;
    match activation {
        Activation::Gelu => apply(
            x,
            #[inline(always)]
            |x| gelu(x),
        ),
        Activation::GeluTanh => apply(
            x,
            #[inline(always)]
            |x| times_sigmoid(x, SQRT_8_OVER_PI * x * (1.0 + 0.044_715 * x * x)),
        ),
        Activation::QuickGelu => apply(
            x,
            #[inline(always)]
            |x| times_sigmoid(x, 1.702 * x),
        ),
        Activation::Silu => apply(
            x,
            #[inline(always)]
            |x| times_sigmoid(x, x),
        ),
    }
}

/// By formula 7.1.26 of Abramowitz and Stegun, which has erf to 1.5 parts in 10^7 and needs no branch.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.327_591_1 * std::f32::consts::FRAC_1_SQRT_2 * x.abs());
    let series = t * (0.254_829_6 + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

#[inline(always)]
fn times_sigmoid(x: f32, gate: f32) -> f32 {
    x / (1.0 + exp(-gate))
}

/// `e^x` to 3 parts in 10^7, without branches or calls. It is 0 below −87 and infinite above 88.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    // Adding 1.5·2^23 rounds to a whole number, and leaves that number in the low bits.
    const SHIFTER: f32 = 12_582_912.0;
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    let shifted = x * std::f32::consts::LOG2_E + SHIFTER;
    let n = shifted - SHIFTER;
    let r = x - n * LN_2_HIGH - n * LN_2_LOW;
    let r2 = r * r;
    let series =
        (1.0 + r) + r2 * ((0.5 + r * (1.0 / 6.0)) + r2 * ((1.0 / 24.0 + r * (1.0 / 120.0)) + r2 * (1.0 / 720.0)));
    let value = series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let value = if x < -87.0 { 0.0 } else { value };
    if x > 88.0 { f32::INFINITY } else { value }
}

/// Each row divided by its spread, then multiplied by `weight`.
pub fn normalise(x: ArrayView2<f32>, kind: NormKind, weight: ArrayView2<f32>, epsilon: f32) -> Array2<f32> {
    assert_eq!(weight.dim(), (1, x.ncols()), "a norm has one weight for each channel");
    let mut out = unwritten(x.dim());
    for_each_row(
        out.view_mut(),
        #[inline(always)]
        |index, out| {
            let (row, width) = (row_of(&x, index), out.len() as f32);
            let mean = if kind == NormKind::Layer { sum_of(row, |x| x) / width } else { 0.0 };
            let scale = 1.0 / (sum_of(row, |x| (x - mean) * (x - mean)) / width + epsilon).sqrt();
            for ((out, &x), &weight) in out.iter_mut().zip(row).zip(row_of(&weight, 0)) {
                *out = (x - mean) * scale * weight;
            }
        },
    );
    out
}

/// Rotary position embedding. In each head, element j turns with element j + half a head.
///
/// `cos` and `sin` have a row for each row of `x` and are half a head wide.
pub fn rotate(x: ArrayViewMut2<f32>, cos: ArrayView2<f32>, sin: ArrayView2<f32>) {
    let half = cos.ncols();
    for_each_row(
        x,
        #[inline(always)]
        |index, row| {
            let angles = || row_of(&cos, index).iter().zip(row_of(&sin, index));
            for head in row.chunks_exact_mut(2 * half) {
                let (low, high) = head.split_at_mut(half);
                for ((a, b), (&cos, &sin)) in low.iter_mut().zip(high).zip(angles()) {
                    (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                }
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn exp_is_accurate_and_keeps_nan() {
        for step in -87_000..88_000 {
            let x = step as f32 / 1000.0;
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "exp({x})");
        }
        assert_eq!([f32::NEG_INFINITY, -1e30, 1e30, f32::INFINITY].map(exp), [0.0, 0.0, f32::INFINITY, f32::INFINITY]);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn activations_equal_their_definitions() {
        type Definition = fn(f64) -> f64;
        let definitions: [(Activation, Definition); 4] = [
            (Activation::Gelu, |x| 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt()))),
            (Activation::GeluTanh, |x| {
                0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
            }),
            (Activation::QuickGelu, |x| x / (1.0 + (-1.702 * x).exp())),
            (Activation::Silu, |x| x / (1.0 + (-x).exp())),
        ];
        for (activation, definition) in definitions {
            let x = Array2::from_shape_fn((40, 101), |(i, j)| (i * 101 + j) as f32 / 20.0 - 100.0);
            let mut y = x.clone();
            activate(y.view_mut(), activation);
            for (&x, &y) in x.iter().zip(&y) {
                assert!((f64::from(y) - definition(x.into())).abs() < 1e-5, "{activation:?}({x}) = {y}");
            }
            let mut special = array![[f32::INFINITY, f32::NEG_INFINITY, f32::NAN]];
            activate(special.view_mut(), activation);
            assert!(special.iter().all(|y| !y.is_finite()), "{activation:?} gave {special}");
        }
    }

    #[test]
    fn norms_scale_a_row_and_turn_infinity_into_nan() {
        let (x, weight) = (array![[1.0, 7.0], [f32::INFINITY, 1.0]], array![[2.0, 10.0]]);
        let layer = normalise(x.view(), NormKind::Layer, weight.view(), 0.0);
        let rms = normalise(x.view(), NormKind::Rms, weight.view(), 0.0);
        assert_eq!((layer.row(0).to_vec(), rms.row(0).to_vec()), (vec![-2.0, 10.0], vec![0.4, 14.0]));
        assert!(layer[[1, 0]].is_nan() && rms[[1, 0]].is_nan());
    }

    #[test]
    fn rotation_pairs_the_halves_of_each_head() {
        let mut x = array![[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]];
        rotate(x.view_mut(), array![[0.0, 1.0]].view(), array![[1.0, 0.0]].view());
        assert_eq!(x, array![[-3.0, 2.0, 1.0, 4.0, -7.0, 6.0, 5.0, 8.0]]);
    }
}
