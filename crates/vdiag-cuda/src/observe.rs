//! What this cuBLAS does under `CUBLAS_COMPUTE_16F`. It promises none of these answers, so none is a failure.

use ndarray::{Array2, s};
use vdiag_tower::{Arithmetic, Backend, Cpu};

use crate::self_test::noise;
use crate::{Cuda, Error};

// cuBLAS chooses its kernel by the shape. This is the GEMM that overflows in Qwen2.5-VL, whose k is no multiple of 8.
const TOKENS: usize = 1024;
const K: usize = 3420;
const OUTPUTS: usize = 1280;
/// With this k, an H200 sums in the emulator's order. With `K` it splits the sum in three.
const ALIGNED_K: usize = 1280;
/// The emulator is slow.
const EMULATED_TOKENS: usize = 32;
/// How many products a kernel may add between two roundings.
const BLOCKS: [usize; 5] = [1, 2, 4, 8, 16];

#[derive(Clone, Copy, Debug)]
pub struct Observations {
    /// Whether a sum that rises to four times the ceiling and returns to zero comes out non-finite.
    pub partial_sum_overflows: bool,
    /// How many outputs of a random product have the bits of the emulator's for this architecture.
    pub equal_to_emulator: usize,
    /// The same where k is a multiple of 64.
    pub equal_where_aligned: usize,
    pub compared: usize,
    /// How many products are added between two roundings to f16. 16 stands for that or more.
    pub products_per_rounding: usize,
}

fn in_f16<B: Backend>(backend: &B, x: Array2<f32>, weights: Array2<f32>) -> Result<Array2<f32>, vdiag_tower::Error> {
    let (out, _) = backend.matmul(&backend.upload(x)?, &backend.upload_weights(weights)?, Arithmetic::F16, f32::MAX)?;
    backend.download(&out)
}

impl Cuda {
    pub fn observe(&self) -> Result<Observations, Error> {
        let observe = || {
            let (mut x, mut weights) = (noise(TOKENS, K, 1), noise(OUTPUTS, K, 2));
            x.row_mut(TOKENS - 1).indexed_iter_mut().for_each(|(k, x)| *x = if k < K / 2 { 400.0 } else { -400.0 });
            weights.row_mut(0).fill(1.0);
            // The f16 value after 2,048 is 2,050, so a block's terms count only if they are added before one rounding.
            for (row, block) in (EMULATED_TOKENS..).zip(BLOCKS) {
                x.row_mut(row).fill(0.0);
                x.slice_mut(s![row, block..2 * block]).fill(1.5 / block as f32);
                x[[row, 0]] = 2048.0;
            }
            let beside_the_emulator = |k: usize| -> Result<_, vdiag_tower::Error> {
                let (x, weights) = (x.slice(s![.., ..k]), weights.slice(s![.., ..k]));
                let first_rows = x.slice(s![..EMULATED_TOKENS, ..]).to_owned();
                let emulated = in_f16(&Cpu::new(self.architecture, true), first_rows, weights.to_owned())?;
                let real = in_f16(self, x.to_owned(), weights.to_owned())?;
                Ok((emulated.iter().zip(&real).filter(|(a, b)| a.to_bits() == b.to_bits()).count(), real))
            };
            let (equal_to_emulator, real) = beside_the_emulator(K)?;
            let counted = (EMULATED_TOKENS..).zip(BLOCKS).filter(|&(row, _)| real[[row, 0]] > 2048.0);
            Ok(Observations {
                products_per_rounding: counted.map(|(_, block)| block).max().unwrap_or(1),
                partial_sum_overflows: !real[[TOKENS - 1, 0]].is_finite(),
                equal_to_emulator,
                equal_where_aligned: beside_the_emulator(ALIGNED_K)?.0,
                compared: EMULATED_TOKENS * OUTPUTS,
            })
        };
        observe().map_err(Error::of_backend)
    }
}
