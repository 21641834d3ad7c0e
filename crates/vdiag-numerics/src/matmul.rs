//! The f32 matrix product, on the `gemm` crate.

use gemm::Parallelism;
use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use crate::elementwise::zeros;

/// `x · weightsᵀ` in f32, on all threads.
pub fn matmul(x: ArrayView2<f32>, weights: ArrayView2<f32>) -> Array2<f32> {
    let mut out = zeros((x.nrows(), weights.nrows()));
    product(out.view_mut(), x, weights.t(), Update::Replace, Parallelism::Rayon(0));
    out
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Update {
    Replace,
    Add,
}

/// `out = a · b` or `out += a · b`, for views of any layout.
#[allow(unsafe_code)]
pub(crate) fn product(
    mut out: ArrayViewMut2<f32>,
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
    update: Update,
    parallelism: Parallelism,
) {
    let ((m, k), n) = (a.dim(), b.ncols());
    assert!(b.nrows() == k && out.dim() == (m, n), "the shapes of a matrix product must agree");
    let (out_row, out_column) = (out.strides()[0], out.strides()[1]);
    // SAFETY: each pointer comes with its own view's strides, the shapes were checked above, and `out`
    // is borrowed mutably, so it overlaps neither operand.
    unsafe {
        gemm::gemm(
            m,
            n,
            k,
            out.as_mut_ptr(),
            out_column,
            out_row,
            update == Update::Add,
            a.as_ptr(),
            a.strides()[1],
            a.strides()[0],
            b.as_ptr(),
            b.strides()[1],
            b.strides()[0],
            1.0,
            1.0,
            false,
            false,
            false,
            parallelism,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{noise, with_threads};

    #[test]
    fn equals_the_obvious_loop() {
        for (m, n, k) in [(1, 1, 1), (7, 33, 19), (130, 50, 700)] {
            let (x, w) = (noise(m, k, 1), noise(n, k, 2));
            for ((i, j), &got) in matmul(x.view(), w.view()).indexed_iter() {
                let want: f64 = (0..k).map(|k| f64::from(x[[i, k]]) * f64::from(w[[j, k]])).sum();
                assert!((f64::from(got) - want).abs() < 1e-4, "{got} is not {want}");
            }
        }
    }

    #[test]
    fn zero_times_infinity_is_nan() {
        let (mut x, w) = (noise(9, 40, 1), Array2::zeros((20, 40)));
        x[[3, 17]] = f32::INFINITY;
        for ((row, _), value) in matmul(x.view(), w.view()).indexed_iter() {
            assert_eq!(value.is_nan(), row == 3);
        }
    }

    #[test]
    fn does_not_depend_on_the_thread_count() {
        let (x, w) = (noise(300, 1500, 1), noise(400, 1500, 2));
        let run = |threads| with_threads(threads, || matmul(x.view(), w.view()));
        assert_eq!(run(1), run(5));
    }
}
