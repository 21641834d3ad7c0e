//! The backend on the CPU, with emulated tensor cores.

use std::env::consts;
use std::ops::Range;
use std::sync::OnceLock;

use ndarray::{ArcArray2, Array2, Axis};
use vdiag_numerics::{
    self as numerics, Activation, HalfMeter, HalfWeights, Narrow, NormKind, Peaks, ProductMeter, WideWeights,
};
use vdiag_record::{Architecture, Device};

use crate::{Arithmetic, Backend, Error, core_generation};

/// Runs on all threads of rayon's pool.
pub struct Cpu {
    emulates: Architecture,
    exact: bool,
}

/// Each packed form is made when a lane first needs it.
pub struct CpuWeights {
    values: ArcArray2<f32>,
    wide: WideWeights,
    f16: OnceLock<HalfWeights>,
}

impl Cpu {
    /// With `exact`, every f16 product is bit-exact per instruction; without, those that could overflow are.
    pub fn new(emulates: Architecture, exact: bool) -> Self {
        Self { emulates, exact }
    }

    fn in_f16<'a>(&self, weights: &'a CpuWeights) -> &'a HalfWeights {
        weights.f16.get_or_init(|| HalfWeights::new(weights.values.clone(), core_generation(self.emulates)))
    }
}

type Tensor = ArcArray2<f32>;

impl Backend for Cpu {
    type Tensor = Tensor;
    type Weights = CpuWeights;

    fn device(&self) -> Device {
        Device {
            kind: "cpu".into(),
            emulates: Some(self.emulates.name().into()),
            exact: self.exact,
            kernels: numerics::kernel_name().into(),
            threads: rayon::current_num_threads(),
            platform: format!("{}-{}", consts::ARCH, consts::OS),
            gpu: None,
        }
    }

    fn architecture(&self) -> Architecture {
        self.emulates
    }

    fn cost(&self, arithmetic: Arithmetic) -> f64 {
        match arithmetic {
            Arithmetic::F16 if self.exact => 4.0,
            Arithmetic::F16 => 1.5,
            Arithmetic::Bf16 if self.screens_in_bf16() => 0.5,
            _ => 1.0,
        }
    }

    fn screens_in_bf16(&self) -> bool {
        numerics::is_fast_in_bf16()
    }

    fn upload(&self, values: Array2<f32>) -> Result<Tensor, Error> {
        Ok(if values.is_standard_layout() { values.into() } else { values.as_standard_layout().into_owned().into() })
    }

    fn download(&self, x: &Tensor) -> Result<Array2<f32>, Error> {
        Ok(x.to_owned())
    }

    fn upload_weights(&self, values: Array2<f32>) -> Result<CpuWeights, Error> {
        let values = self.upload(values)?;
        Ok(CpuWeights { wide: WideWeights::new(values.clone()), values, f16: OnceLock::new() })
    }

    fn bytes_of(&self, weights: &CpuWeights) -> Option<u64> {
        let packed = weights.wide.packed_bytes() + weights.f16.get().map_or(0, HalfWeights::packed_bytes);
        Some((weights.values.len() * size_of::<f32>() + packed) as u64)
    }

    fn matmul(
        &self,
        x: &Tensor,
        weights: &CpuWeights,
        arithmetic: Arithmetic,
        watch: f32,
    ) -> Result<(Tensor, Option<HalfMeter>), Error> {
        let wide = |format: Option<Narrow>| (weights.wide.multiply(x.view(), format), None);
        let (out, meter) = match arithmetic {
            Arithmetic::F32 => wide(None),
            Arithmetic::Tf32 => wide(Some(Narrow::Tf32)),
            Arithmetic::Bf16 => wide(Some(Narrow::Bf16)),
            Arithmetic::F16Acc32 => wide(Some(Narrow::F16)),
            Arithmetic::F16 => {
                let (out, meter) = self.in_f16(weights).multiply(x.view(), watch, self.exact);
                (out, Some(meter))
            }
        };
        Ok((out.into(), meter))
    }

    fn judge_in_f16(&self, x: &Tensor, weights: &CpuWeights, watch: f32) -> Result<HalfMeter, Error> {
        Ok(self.in_f16(weights).judge(x.view(), watch))
    }

    fn add(&self, mut x: Tensor, y: &Tensor) -> Result<Tensor, Error> {
        numerics::add(x.view_mut(), y.view());
        Ok(x)
    }

    fn multiply(&self, mut x: Tensor, y: &Tensor) -> Result<Tensor, Error> {
        numerics::multiply(x.view_mut(), y.view());
        Ok(x)
    }

    fn round(&self, mut x: Tensor, format: Narrow) -> Result<Tensor, Error> {
        // Writing to a shared one would first copy it, on one thread.
        if !x.is_unique() {
            return Ok(numerics::rounded(x.view(), format).into());
        }
        numerics::round(x.view_mut(), format);
        Ok(x)
    }

    fn clamp(&self, mut x: Tensor, limit: f32) -> Result<Tensor, Error> {
        numerics::clamp(x.view_mut(), limit);
        Ok(x)
    }

    fn reshape(&self, x: Tensor, columns: usize) -> Result<Tensor, Error> {
        let shape = (x.len() / columns, columns);
        Ok(x.into_shape_with_order(shape).expect("the values make whole rows"))
    }

    fn activate(&self, mut x: Tensor, activation: Activation) -> Result<Tensor, Error> {
        numerics::activate(x.view_mut(), activation);
        Ok(x)
    }

    fn normalise(&self, x: &Tensor, kind: NormKind, weight: &Tensor, epsilon: f32) -> Result<Tensor, Error> {
        Ok(numerics::normalise(x.view(), kind, weight.view(), epsilon).into())
    }

    fn rotate(&self, mut x: Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor, Error> {
        numerics::rotate(x.view_mut(), cos.view(), sin.view());
        Ok(x)
    }

    fn attention(&self, [q, k, v]: [&Tensor; 3], heads: usize, spans: &[Range<usize>]) -> Result<Tensor, Error> {
        Ok(numerics::attention(q.view(), k.view(), v.view(), heads, spans).into())
    }

    fn attention_in_f16(
        &self,
        qkv: [&Tensor; 3],
        heads: usize,
        spans: &[Range<usize>],
        watch: f32,
    ) -> Result<(Tensor, [ProductMeter; 2]), Error> {
        let (out, meters) = numerics::attention_in_f16(
            qkv.map(|x| x.view()),
            heads,
            spans,
            (core_generation(self.emulates), watch, self.exact),
        );
        Ok((out.into(), meters))
    }

    fn unscaled_attention_in_f16(
        &self,
        qkv: [&Tensor; 3],
        heads: usize,
        spans: &[Range<usize>],
        watch: f32,
    ) -> Result<(Tensor, [ProductMeter; 2]), Error> {
        let emulation = (core_generation(self.emulates), watch, self.exact);
        let (out, meters) = numerics::scaled_attention_in_f16(qkv.map(|x| x.view()), (heads, 1.0), spans, emulation);
        Ok((out.into(), meters))
    }

    fn regroup(&self, x: &Tensor, order: &[usize], group: usize) -> Result<Tensor, Error> {
        let joined = x.select(Axis(0), order).into_shape_clone((order.len() / group, group * x.ncols()));
        self.upload(joined.expect("the rows make whole groups"))
    }

    fn peaks(&self, x: &Tensor) -> Result<Peaks, Error> {
        Ok(numerics::peaks(x.view()))
    }

    fn relative_error(&self, x: &Tensor, reference: &Tensor) -> Result<f32, Error> {
        Ok(numerics::relative_error(x.view(), reference.view()))
    }
}
