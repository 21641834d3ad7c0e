//! The matrix product that sums in f32.

use std::sync::OnceLock;

use ndarray::{ArcArray2, Array2, ArrayView2};

use crate::blocked::{Panels, product_by};
use crate::elementwise::row_of;
use crate::format::{Narrow, round_bf16, round_f16, round_tf32};
use crate::inner_loop::{self, UNROLL};
use crate::isa::{Isa, enabled, vectorised, with_simd};
use crate::pairs::PairKernel;
use crate::simd::Simd;

/// A weight matrix, packed once for each format that it is multiplied in.
pub struct WideWeights {
    /// `[columns, k]`
    values: ArcArray2<f32>,
    /// As they are, and whether each is a bf16 value.
    plain: OnceLock<(Panels, bool)>,
    rounded: [OnceLock<Panels>; 3],
    paired: OnceLock<Panels>,
}

impl WideWeights {
    /// `values` is `[columns, k]`, row-major.
    pub fn new(values: ArcArray2<f32>) -> Self {
        Self { values, plain: OnceLock::new(), rounded: Default::default(), paired: OnceLock::new() }
    }

    /// The memory that its packed forms take so far. The values that it was given are shared, and not counted.
    pub fn packed_bytes(&self) -> usize {
        let plain = self.plain.get().map(|(panels, _)| panels);
        self.rounded
            .iter()
            .chain([&self.paired])
            .filter_map(OnceLock::get)
            .chain(plain)
            .map(|panels| panels.lines.bytes())
            .sum()
    }

    /// `x · weightsᵀ` in f32, with both operands first rounded to `format`.
    pub fn multiply(&self, x: ArrayView2<f32>, format: Option<Narrow>) -> Array2<f32> {
        if let (Some(Narrow::Bf16), Some(kernel)) = (format, PairKernel::chosen()) {
            let panels = self.paired.get_or_init(|| PairKernel::pack(self.values.view()));
            return kernel.product(x, panels, self.values.dim());
        }
        let isa = Isa::chosen();
        let panels = match (format, self.plain.get()) {
            (None, _) => &self.plain.get_or_init(|| pack(isa, self.values.view(), None)).0,
            // Most models are stored in bf16, and then one packing serves two lanes.
            (Some(Narrow::Bf16 | Narrow::Tf32), Some((plain, true))) => plain,
            (Some(narrow), _) => self.rounded[narrow as usize].get_or_init(|| pack(isa, self.values.view(), format).0),
        };
        with_simd!(isa, |simd| product(simd, x, format, panels, self.values.dim()))
    }
}

/// `x · weightsᵀ` in f32, on all threads.
pub fn matmul(x: ArrayView2<f32>, weights: ArrayView2<f32>) -> Array2<f32> {
    matmul_on(Isa::chosen(), x.as_standard_layout().view(), weights.as_standard_layout().view())
}

fn matmul_on(isa: Isa, x: ArrayView2<f32>, weights: ArrayView2<f32>) -> Array2<f32> {
    let panels = pack(isa, weights, None).0;
    with_simd!(isa, |simd| product(simd, x, None, &panels, weights.dim()))
}

fn copy_rounded(values: &[f32], format: Option<Narrow>, out: &mut [f32]) {
    let pairs = out.iter_mut().zip(values);
    vectorised(
        #[inline(always)]
        || match format {
            None => pairs.for_each(|(out, &x)| *out = x),
            Some(Narrow::F16) => pairs.for_each(|(out, &x)| *out = round_f16(x)),
            Some(Narrow::Bf16) => pairs.for_each(|(out, &x)| *out = round_bf16(x)),
            Some(Narrow::Tf32) => pairs.for_each(|(out, &x)| *out = round_tf32(x)),
        },
    );
}

/// Also says whether each packed value is a bf16 one.
fn pack(isa: Isa, weights: ArrayView2<f32>, format: Option<Narrow>) -> (Panels, bool) {
    let fill = |column: usize, out: &mut [f32]| {
        copy_rounded(row_of(&weights, column), format, out);
        out.iter().fold(0, |bits, x| bits | x.to_bits()) & 0xFFFF == 0
    };
    let depth = weights.ncols().max(1).next_multiple_of(UNROLL);
    let (panels, are_bf16) = with_simd!(isa, |simd| Panels::new(simd, weights.nrows(), depth, fill));
    (panels, !are_bf16.contains(&false))
}

fn product<const W: usize>(
    simd: impl Simd<W>,
    x: ArrayView2<f32>,
    format: Option<Narrow>,
    panels: &Panels,
    shape: (usize, usize),
) -> Array2<f32> {
    let copy = |row: &[f32], out: &mut [f32]| copy_rounded(row, format, out);
    product_by(simd, x, panels, shape, copy, |stretch, sums| {
        enabled!(simd, {
            let steps = stretch.steps();
            let mut c = inner_loop::load(simd, sums);
            steps.add(simd, 0..steps.count(), &mut c);
            inner_loop::store(simd, c, sums);
        });
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rounded;
    use crate::testing::{noise, with_threads};

    #[test]
    fn equals_the_obvious_loop() {
        for (m, n, k) in [(1, 1, 1), (7, 33, 19), (130, 50, 700)] {
            let (x, w) = (noise(m, k, 1), noise(n, k, 2));
            let on_each_isa = Vec::from_iter(Isa::available().map(|isa| matmul_on(isa, x.view(), w.view())));
            for ((i, j), &got) in on_each_isa.iter().flat_map(|got| got.indexed_iter()) {
                let want: f64 = (0..k).map(|k| f64::from(x[[i, k]]) * f64::from(w[[j, k]])).sum();
                assert!((f64::from(got) - want).abs() < 1e-4, "{got} is not {want}");
            }
        }
    }

    #[test]
    fn packed_weights_are_shared_only_where_rounding_changes_nothing() {
        let x = noise(20, 300, 1);
        for w in [noise(40, 300, 2), rounded(noise(40, 300, 2).view(), Narrow::Bf16) / 4096.0] {
            let weights = WideWeights::new(w.to_shared());
            assert_eq!(weights.multiply(x.view(), None), matmul(x.view(), w.view()));
            for format in [Narrow::Bf16, Narrow::Tf32, Narrow::F16] {
                let want = matmul(rounded(x.view(), format).view(), rounded(w.view(), format).view());
                assert_eq!(weights.multiply(x.view(), Some(format)), want, "{format:?}");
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
    fn rows_of_nan_spoil_only_themselves() {
        let (mut x, w) = (noise(500, 40, 1), noise(20, 40, 2));
        x.slice_mut(ndarray::s![..301, ..]).fill(f32::NAN);
        assert!(matmul(x.view(), w.view()).indexed_iter().all(|((row, _), value)| value.is_nan() == (row < 301)));
    }

    #[test]
    fn does_not_depend_on_the_thread_count() {
        let (x, w) = (noise(300, 1500, 1), noise(400, 1500, 2));
        let run = |threads| with_threads(threads, || matmul(x.view(), w.view()));
        assert!([2, 5, 64].into_iter().all(|threads| run(threads) == run(1)));
    }
}
