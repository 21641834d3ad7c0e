//! What this cuBLAS does under `CUBLAS_COMPUTE_16F`. It promises neither answer, so neither is a failure.

use ndarray::{Array2, s};
use vdiag_tower::{Arithmetic, Backend, Cpu};

use crate::self_test::noise;
use crate::{Cuda, Error};

/// cuBLAS chooses its kernel by the shape, so this is that of a tower's GEMM.
const TOKENS: usize = 2048;
const WIDTH: usize = 1280;
/// The emulator is slow.
const EMULATED_TOKENS: usize = 64;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Observations {
    /// Whether a sum that rises to four times the ceiling and returns to zero comes out non-finite.
    pub partial_sum_overflows: bool,
    /// How many outputs of a random product have the bits of the emulator's for this architecture.
    pub equal_to_emulator: usize,
    pub compared: usize,
}

fn in_f16<B: Backend>(backend: &B, x: Array2<f32>, weights: Array2<f32>) -> Result<Array2<f32>, vdiag_tower::Error> {
    let (out, _) = backend.matmul(&backend.upload(x)?, &backend.upload_weights(weights)?, Arithmetic::F16, f32::MAX)?;
    backend.download(&out)
}

impl Cuda {
    pub fn observe(&self) -> Result<Observations, Error> {
        let observe = || {
            let (mut x, mut weights) = (noise(TOKENS, WIDTH, 1), noise(WIDTH, WIDTH, 2));
            x.row_mut(TOKENS - 1).indexed_iter_mut().for_each(|(k, x)| *x = if k < WIDTH / 2 { 400.0 } else { -400.0 });
            weights.row_mut(0).fill(1.0);
            let first_rows = x.slice(s![..EMULATED_TOKENS, ..]).to_owned();
            let emulated = in_f16(&Cpu::new(self.architecture, true), first_rows, weights.clone())?;
            let real = in_f16(self, x, weights)?;
            Ok(Observations {
                partial_sum_overflows: !real[[TOKENS - 1, 0]].is_finite(),
                equal_to_emulator: emulated.iter().zip(&real).filter(|(a, b)| a.to_bits() == b.to_bits()).count(),
                compared: emulated.len(),
            })
        };
        observe().map_err(Error::of_backend)
    }
}
