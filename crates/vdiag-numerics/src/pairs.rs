//! The bf16 product with two values in each 32-bit slot, for processors that multiply such pairs in one instruction.
//!
//! A slot has the earlier value in its high half, which the instruction adds first. So each output is the same chain in
//! rising k as in [`matmul`](crate::matmul()), with the same bits unless a value is below 2^−126.

use std::array::from_fn;
use std::sync::LazyLock;

use ndarray::{Array2, ArrayView2};

use crate::blocked::{Panels, Stretch, product_by};
use crate::elementwise::row_of;
use crate::format::round_bf16;
use crate::inner_loop::{self, Ahead, Sums, TILE, UNROLL};
use crate::isa::vectorised;
#[cfg(target_arch = "x86_64")]
use crate::simd::avx512::Avx512Bf16;
use crate::simd::portable::Portable;
use crate::simd::{Line, Simd};

const WIDTH: usize = 64;
const PLAIN: Portable<32, WIDTH> = Portable;
const HIGH_HALF: u32 = 0xFFFF_0000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum PairKernel {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Bf16),
    /// It is slower than the f32 product, and lets any CPU test all that depends on pairs.
    Portable,
}

/// Whether a product in bf16 takes about half as long as one in f32, or `VDIAG_BF16=portable` says to act so.
pub fn is_fast_in_bf16() -> bool {
    PairKernel::chosen().is_some()
}

impl PairKernel {
    pub(crate) fn chosen() -> Option<Self> {
        static CHOSEN: LazyLock<Option<PairKernel>> = LazyLock::new(|| match std::env::var("VDIAG_BF16").as_deref() {
            Ok("off") => None,
            Ok("portable") => Some(PairKernel::Portable),
            _ => PairKernel::native().filter(|kernel| kernel.agrees_with_scalar_code()),
        });
        *CHOSEN
    }

    fn native() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if crate::kernel_name() == "avx512" {
            return Avx512Bf16::detect().map(Self::Avx512);
        }
        None
    }

    pub(crate) fn pack(weights: ArrayView2<f32>) -> Panels {
        let depth = weights.ncols().max(1).div_ceil(2).next_multiple_of(UNROLL);
        Panels::new(PLAIN, weights.nrows(), depth, |column, out| copy_paired(row_of(&weights, column), out)).0
    }

    /// `x · weightsᵀ`, where `panels` come from [`Self::pack`], and `shape` is that of the weights.
    pub(crate) fn product(self, x: ArrayView2<f32>, panels: &Panels, shape: (usize, usize)) -> Array2<f32> {
        let kernel = |stretch: Stretch<WIDTH>, sums: &mut Sums<WIDTH>| self.add(&stretch, sums);
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(native) => product_by(native.vectors(), x, panels, shape, copy_paired, kernel),
            Self::Portable => product_by(PLAIN, x, panels, shape, copy_paired, kernel),
        }
    }

    fn add(self, stretch: &Stretch<WIDTH>, sums: &mut Sums<WIDTH>) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(native) => native.enable(
                #[inline(always)]
                || {
                    add_by(
                        native.vectors(),
                        stretch,
                        sums,
                        #[inline(always)]
                        |a, b, c| native.add_pairs(a, b, c),
                    );
                },
            ),
            Self::Portable => vectorised(
                #[inline(always)]
                || {
                    add_by(
                        PLAIN,
                        stretch,
                        sums,
                        #[inline(always)]
                        |a, b, c| from_fn(|lane| add_pair(a[lane], b[lane], c[lane])),
                    );
                },
            ),
        }
    }

    /// The sums are inexact, so another order or rounding shows. The last rows hold infinity and NaN.
    fn agrees_with_scalar_code(self) -> bool {
        const DEPTH: usize = 16;
        let value = |seed: usize| ((seed * seed % 251) as f32 - 125.0) * [1e-3, 1.0, 7e2][seed % 3];
        let slot = |seed: usize| paired(value(2 * seed), value(2 * seed + 1));
        let mut tile: [[f32; DEPTH]; TILE] = from_fn(|row| from_fn(|k| slot(DEPTH * row + k)));
        tile[TILE - 2][3] = paired(1.0, f32::INFINITY);
        tile[TILE - 1][5] = paired(f32::NAN, 1.0);
        let panel: [Line<WIDTH>; DEPTH] = from_fn(|k| Line(from_fn(|column| slot(WIDTH * k + column))));
        // Otherwise the compiler could work it out in place of the CPU.
        let (tile, panel) = std::hint::black_box((&tile, &panel));
        let mut sums = [Line::ZERO; TILE];
        self.add(
            &Stretch {
                tile: tile.each_ref().map(|row| &row[..]),
                panel,
                at: [0; 3],
                ahead: Ahead { start: panel.as_ptr().cast(), bytes_per_step: 0 },
            },
            &mut sums,
        );
        tile.iter().zip(sums).all(|(row, sums)| {
            sums.0.into_iter().enumerate().all(|(column, got)| {
                let want = (0..DEPTH).fold(0.0, |sum, k| add_pair(row[k], panel[k].0[column], sum));
                got == want || (got.is_nan() && want.is_nan())
            })
        })
    }
}

#[inline(always)]
fn add_by<S: Simd<WIDTH>>(
    simd: S,
    stretch: &Stretch<WIDTH>,
    sums: &mut Sums<WIDTH>,
    add_pairs: impl Fn(S::Vector, S::Vector, S::Vector) -> S::Vector,
) {
    let steps = stretch.steps();
    let mut c = inner_loop::load(simd, sums);
    steps.add_by(simd, 0..steps.count(), &mut c, add_pairs);
    inner_loop::store(simd, c, sums);
}

/// The products of bf16 values are exact in f32, so only the two additions round.
#[inline(always)]
fn add_pair(a: f32, b: f32, sum: f32) -> f32 {
    let high = |slot: f32| f32::from_bits(slot.to_bits() & HIGH_HALF);
    let low = |slot: f32| f32::from_bits(slot.to_bits() << 16);
    sum + high(a) * high(b) + low(a) * low(b)
}

#[inline(always)]
fn paired(first: f32, second: f32) -> f32 {
    // A NaN whose payload lies in the low half would become infinity.
    let bits = |x: f32| if x.is_nan() { f32::NAN } else { round_bf16(x) }.to_bits();
    f32::from_bits(bits(first) & HIGH_HALF | bits(second) >> 16)
}

fn copy_paired(values: &[f32], out: &mut [f32]) {
    let (pairs, rest) = values.as_chunks();
    vectorised(
        #[inline(always)]
        || out.iter_mut().zip(pairs).for_each(|(out, &[first, second])| *out = paired(first, second)),
    );
    if let [last] = rest {
        out[pairs.len()] = paired(*last, 0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{noise, same_bits};
    use crate::{Narrow, matmul, rounded};

    #[test]
    fn each_kernel_gives_the_bits_of_the_f32_product_of_rounded_values() {
        assert!(PairKernel::Portable.agrees_with_scalar_code());
        for kernel in [PairKernel::Portable].into_iter().chain(PairKernel::chosen()) {
            for (rows, columns, k) in [(4, 1, 1), (7, 33, 19), (130, 50, 701), (40, 70, 1280)] {
                let (mut x, weights) = (noise(rows, k, 1), noise(columns, k, 2));
                x[[1, k / 2]] = f32::NEG_INFINITY;
                x[[2, k - 1]] = f32::from_bits(0x7F80_0001);
                let [narrow_x, narrow_weights] = [&x, &weights].map(|values| rounded(values.view(), Narrow::Bf16));
                let want = matmul(narrow_x.view(), narrow_weights.view());
                let got = kernel.product(x.view(), &PairKernel::pack(weights.view()), weights.dim());
                assert!(got.iter().zip(&want).all(|(&got, &want)| same_bits(got, want)), "{kernel:?}, k = {k}");
                assert!(got.row(2).iter().all(|value| value.is_nan()));
            }
        }
    }
}
