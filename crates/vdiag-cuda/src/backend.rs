//! A GPU with a cuBLAS, as a tower's backend.

use std::env::consts;
use std::ops::Range;
use std::rc::Rc;

use ndarray::Array2;
use vdiag_numerics::{Activation, HalfMeter, Narrow, NormKind, Peaks, ProductMeter};
use vdiag_record::{Architecture, Device, Gpu};
use vdiag_tower::{Arithmetic, Backend};

use crate::Cuda;
use crate::attention::{SCORES_AT_ONCE, usual_scale};
use crate::gemm::Weights;
use crate::kernels::{Binary, Matrix, Unary};

type Ran<T> = Result<T, vdiag_tower::Error>;

impl Backend for Cuda {
    type Tensor = Matrix;
    type Weights = Weights;

    fn device(&self) -> Device {
        let dotted = |(major, minor): (i32, i32)| format!("{major}.{minor}");
        let lacking = [Arithmetic::Bf16, Arithmetic::Tf32].into_iter().filter(|&arithmetic| self.lacks(arithmetic));
        let gpu = Gpu {
            index: self.index,
            name: self.gpu.name.clone(),
            architecture: self.architecture.name().into(),
            compute_capability: dotted(self.gpu.capability),
            memory: self.gpu.memory as u64,
            driver: dotted(self.gpu.driver),
            cublas: self.cublas.version.clone(),
            cublas_path: self.cublas.path.display().to_string(),
            rounded_only: lacking.map(|arithmetic| arithmetic.name().into()).collect(),
        };
        let platform = format!("{}-{}", consts::ARCH, consts::OS);
        Device { kind: "cuda".into(), kernels: "ptx".into(), platform, gpu: Some(gpu), ..Device::default() }
    }

    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn cost(&self, arithmetic: Arithmetic) -> f64 {
        if arithmetic == Arithmetic::F32 || self.lacks(arithmetic) { 1.0 } else { 0.4 }
    }

    fn upload(&self, values: Array2<f32>) -> Ran<Matrix> {
        let ((rows, columns), values) = (values.dim(), values.as_standard_layout());
        Ok(Matrix { values: Rc::new(self.gpu.upload(values.as_slice().expect("it was just made so"))?), rows, columns })
    }

    fn download(&self, x: &Matrix) -> Ran<Array2<f32>> {
        Ok(Array2::from_shape_vec(x.dim(), x.values.download()?).expect("a matrix fills its shape"))
    }

    fn upload_weights(&self, values: Array2<f32>) -> Ran<Weights> {
        Ok(Weights::new(self.upload(values)?, 1))
    }

    fn bytes_of(&self, weights: &Weights) -> Option<u64> {
        Some(weights.bytes())
    }

    fn matmul(
        &self,
        x: &Matrix,
        weights: &Weights,
        arithmetic: Arithmetic,
        watch: f32,
    ) -> Ran<(Matrix, Option<HalfMeter>)> {
        Ok(match arithmetic {
            Arithmetic::F16 => self.metered(x, weights, watch).map(|(out, meter)| (out, Some(meter)))?,
            _ => (self.product(x, weights, arithmetic)?, None),
        })
    }

    fn judge_in_f16(&self, x: &Matrix, weights: &Weights, watch: f32) -> Ran<HalfMeter> {
        Ok(self.judged(x, weights, watch)?)
    }

    fn add(&self, x: Matrix, y: &Matrix) -> Ran<Matrix> {
        Ok(self.gpu.binary(&x, y, Binary::Add)?)
    }

    fn multiply(&self, x: Matrix, y: &Matrix) -> Ran<Matrix> {
        Ok(self.gpu.binary(&x, y, Binary::Multiply)?)
    }

    fn round(&self, x: Matrix, format: Narrow) -> Ran<Matrix> {
        let operation = match format {
            Narrow::F16 => Unary::RoundF16,
            Narrow::Bf16 => Unary::RoundBf16,
            Narrow::Tf32 => Unary::RoundTf32,
        };
        Ok(self.gpu.unary(&x, operation, 0.0)?)
    }

    fn clamp(&self, x: Matrix, limit: f32) -> Ran<Matrix> {
        Ok(self.gpu.unary(&x, Unary::Clamp, limit)?)
    }

    fn activate(&self, x: Matrix, activation: Activation) -> Ran<Matrix> {
        let operation = match activation {
            Activation::Gelu => Unary::Gelu,
            Activation::GeluTanh => Unary::GeluTanh,
            Activation::QuickGelu => Unary::QuickGelu,
            Activation::Silu => Unary::Silu,
        };
        Ok(self.gpu.unary(&x, operation, 0.0)?)
    }

    fn normalise(&self, x: &Matrix, kind: NormKind, weight: &Matrix, epsilon: f32) -> Ran<Matrix> {
        Ok(self.gpu.normalise(x, weight, kind == NormKind::Layer, epsilon)?)
    }

    fn rotate(&self, x: Matrix, cos: &Matrix, sin: &Matrix) -> Ran<Matrix> {
        Ok(self.gpu.rotate(&x, cos, sin)?)
    }

    fn attention(&self, qkv: [&Matrix; 3], heads: usize, spans: &[Range<usize>]) -> Ran<Matrix> {
        Ok(self.attend(qkv, heads, spans, SCORES_AT_ONCE)?)
    }

    fn attention_in_f16(
        &self,
        qkv: [&Matrix; 3],
        heads: usize,
        spans: &[Range<usize>],
        watch: f32,
    ) -> Ran<(Matrix, [ProductMeter; 2])> {
        Ok(self.attend_in_f16(qkv, (heads, usual_scale(qkv[0], heads)), spans, (SCORES_AT_ONCE, watch))?)
    }

    fn unscaled_attention_in_f16(
        &self,
        qkv: [&Matrix; 3],
        heads: usize,
        spans: &[Range<usize>],
        watch: f32,
    ) -> Ran<(Matrix, [ProductMeter; 2])> {
        Ok(self.attend_in_f16(qkv, (heads, 1.0), spans, (SCORES_AT_ONCE, watch))?)
    }

    fn reshape(&self, x: Matrix, columns: usize) -> Ran<Matrix> {
        Ok(Matrix { rows: x.len() / columns, columns, ..x })
    }

    fn regroup(&self, x: &Matrix, order: &[usize], group: usize) -> Ran<Matrix> {
        Ok(Matrix { rows: order.len() / group, columns: group * x.columns, ..self.gpu.gather_rows(x, order)? })
    }

    fn peaks(&self, x: &Matrix) -> Ran<Peaks> {
        Ok(self.gpu.peaks(x)?)
    }

    fn relative_error(&self, x: &Matrix, reference: &Matrix) -> Ran<f32> {
        Ok(self.gpu.relative_error(x, reference)?)
    }
}
