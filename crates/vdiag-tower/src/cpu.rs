//! The backend on the CPU, with emulated tensor cores.

use std::env::consts;
use std::ops::Range;
use std::str::FromStr;
use std::sync::OnceLock;

use ndarray::{ArcArray2, Array2, Axis};
use vdiag_numerics::{self as numerics, Activation, Family, HalfMeter, HalfWeights, NormKind, Peaks};
use vdiag_record::Device;

use crate::{Backend, Compute, Error};

/// A generation of NVIDIA GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Architecture {
    Volta,
    Turing,
    Ampere,
    Ada,
    Hopper,
    Blackwell,
}

impl Architecture {
    pub const ALL: &[Self] = &[Self::Volta, Self::Turing, Self::Ampere, Self::Ada, Self::Hopper, Self::Blackwell];

    pub fn name(self) -> &'static str {
        match self {
            Self::Volta => "volta",
            Self::Turing => "turing",
            Self::Ampere => "ampere",
            Self::Ada => "ada",
            Self::Hopper => "hopper",
            Self::Blackwell => "blackwell",
        }
    }

    fn family(self) -> Family {
        match self {
            Self::Volta => Family::Volta,
            Self::Turing | Self::Ampere | Self::Ada => Family::Ampere,
            Self::Hopper | Self::Blackwell => Family::Hopper,
        }
    }
}

impl FromStr for Architecture {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.iter().find(|architecture| architecture.name().eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or("the GPUs are volta, turing, ampere, ada, hopper and blackwell")
    }
}

/// Runs on all threads of rayon's pool.
pub struct Cpu {
    emulates: Architecture,
    exact: bool,
}

/// Each rounded form is made when a lane first needs it.
pub struct CpuWeights {
    values: ArcArray2<f32>,
    bf16: OnceLock<Array2<f32>>,
    f16: OnceLock<HalfWeights>,
}

impl Cpu {
    /// With `exact`, every f16 product is bit-exact per instruction; without, those that could overflow are.
    pub fn new(emulates: Architecture, exact: bool) -> Self {
        Self { emulates, exact }
    }

    fn in_f16<'a>(&self, weights: &'a CpuWeights) -> &'a HalfWeights {
        weights.f16.get_or_init(|| HalfWeights::new(weights.values.clone(), self.emulates.family()))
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
        }
    }

    fn cost(&self, compute: Compute) -> f64 {
        match compute {
            Compute::F16 if self.exact => 6.0,
            Compute::F16 => 1.5,
            Compute::Bf16 | Compute::F32 => 1.0,
        }
    }

    fn upload(&self, values: Array2<f32>) -> Result<Tensor, Error> {
        Ok(if values.is_standard_layout() { values.into() } else { values.as_standard_layout().into_owned().into() })
    }

    fn download(&self, x: &Tensor) -> Result<Array2<f32>, Error> {
        Ok(x.to_owned())
    }

    fn upload_weights(&self, values: Array2<f32>) -> Result<CpuWeights, Error> {
        Ok(CpuWeights { values: self.upload(values)?, bf16: OnceLock::new(), f16: OnceLock::new() })
    }

    fn matmul(
        &self,
        x: &Tensor,
        weights: &CpuWeights,
        compute: Compute,
        watch: f32,
    ) -> Result<(Tensor, Option<HalfMeter>), Error> {
        let (out, meter) = match compute {
            Compute::F32 => (numerics::matmul(x.view(), weights.values.view()), None),
            Compute::Bf16 => {
                let weights = weights.bf16.get_or_init(|| numerics::round_to_bf16(weights.values.view()));
                (numerics::matmul(numerics::round_to_bf16(x.view()).view(), weights.view()), None)
            }
            Compute::F16 => {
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
