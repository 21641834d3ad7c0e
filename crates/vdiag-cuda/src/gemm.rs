//! Matrix products in each arithmetic.

use std::cell::OnceCell;

use vdiag_numerics::max_abs;
use vdiag_tower::Arithmetic;

use crate::cublas::Shape;
use crate::driver::Buffer;
use crate::kernels::{Matrix, Packing, Unary};
use crate::{Cuda, Error};

/// The weights of `batch` products, one below another. Each other form is made when it is first needed.
pub struct Weights {
    pub(crate) values: Matrix,
    batch: usize,
    /// By [`Packing`].
    packed: [OnceCell<Buffer<u16>>; 3],
    norm: OnceCell<f32>,
}

fn cached<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T, Error>) -> Result<&T, Error> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl Weights {
    pub(crate) fn new(values: Matrix, batch: usize) -> Self {
        Self { values, batch, packed: Default::default(), norm: OnceCell::new() }
    }

    /// The GPU memory that its forms take so far.
    pub(crate) fn bytes(&self) -> u64 {
        let packed: usize = self.packed.iter().filter_map(OnceCell::get).map(Buffer::bytes).sum();
        (self.values.values.bytes() + packed) as u64
    }

    pub(crate) fn shape(&self, x: &Matrix) -> Shape {
        Shape { batch: self.batch, rows: x.rows / self.batch, columns: self.values.rows / self.batch, k: x.columns }
    }
}

impl Cuda {
    /// `x · weightsᵀ`. Each product of a batch takes an equal share of the rows of `x`.
    pub(crate) fn product(&self, x: &Matrix, weights: &Weights, arithmetic: Arithmetic) -> Result<Matrix, Error> {
        let rounded = |operation: Unary| {
            let [x, values] = [x, &weights.values].map(|operand| self.gpu.unary(operand, operation, 0.0));
            self.unpacked_product(&x?, &Weights::new(values?, weights.batch), Arithmetic::F32)
        };
        match arithmetic {
            Arithmetic::Bf16 if self.lacks(arithmetic) => rounded(Unary::RoundBf16),
            Arithmetic::Tf32 if self.lacks(arithmetic) => rounded(Unary::RoundTf32),
            Arithmetic::F32 | Arithmetic::Tf32 => self.unpacked_product(x, weights, arithmetic),
            Arithmetic::Bf16 => self.packed_product(x, weights, Packing::Bf16, arithmetic),
            Arithmetic::F16 | Arithmetic::F16Acc32 => self.packed_product(x, weights, Packing::F16, arithmetic),
        }
    }

    /// Whether the GPU has no instructions for it.
    pub(crate) fn lacks(&self, arithmetic: Arithmetic) -> bool {
        matches!(arithmetic, Arithmetic::Bf16 | Arithmetic::Tf32) && self.gpu.capability < (8, 0)
    }

    fn unpacked_product(&self, x: &Matrix, weights: &Weights, arithmetic: Arithmetic) -> Result<Matrix, Error> {
        let shape = weights.shape(x);
        let out = self.gpu.matrix((x.rows, shape.columns))?;
        self.cublas.multiply(arithmetic, shape, [&x.values, &weights.values.values], &out.values).map(|()| out)
    }

    pub(crate) fn packed_product(
        &self,
        x: &Matrix,
        weights: &Weights,
        packing: Packing,
        arithmetic: Arithmetic,
    ) -> Result<Matrix, Error> {
        let (gpu, shape) = (&self.gpu, weights.shape(x));
        let operands =
            [&gpu.pack(x, packing)?, cached(&weights.packed[packing as usize], || gpu.pack(&weights.values, packing))?];
        if arithmetic == Arithmetic::F16 {
            let out = gpu.allocate::<u16>(x.rows * shape.columns)?;
            self.cublas.multiply(arithmetic, shape, operands, &out)?;
            return gpu.unpack_f16(&out, (x.rows, shape.columns));
        }
        let out = gpu.matrix((x.rows, shape.columns))?;
        self.cublas.multiply(arithmetic, shape, operands, &out.values).map(|()| out)
    }

    /// The largest Euclidean norm of a row of the weights, after rounding to f16.
    pub(crate) fn norm(&self, weights: &Weights) -> Result<f32, Error> {
        cached(&weights.norm, || Ok(self.gpu.row_norms(&weights.values)?.into_iter().fold(0.0, max_abs))).copied()
    }
}
