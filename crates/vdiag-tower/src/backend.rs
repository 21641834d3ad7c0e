//! What a device must do to run a tower.

use std::ops::Range;

use ndarray::Array2;
use vdiag_numerics::{Activation, HalfMeter, Narrow, NormKind, Peaks, ProductMeter};
use vdiag_record::{Architecture, Device};

use crate::{Arithmetic, Error};

/// Operations on matrices that live on a device. A run reads only meters back.
///
/// Every operation must pass NaN and infinity on as IEEE arithmetic does.
pub trait Backend {
    /// An f32 matrix with a row for each patch. Cloning shares it, and a later change to one clone must not show in the other.
    type Tensor: Clone;
    /// A GEMM's weights, in whatever forms the compute types need.
    type Weights;

    fn device(&self) -> Device;

    /// The hardware that it is, or emulates. Engines choose their arithmetic by it.
    fn architecture(&self) -> Architecture;

    /// Roughly how long a GEMM takes against one in f32. It serves only to show progress.
    fn cost(&self, arithmetic: Arithmetic) -> f64;

    /// Whether the bf16 lane is so much quicker than the f32 lane that it should judge an image first.
    fn screens_in_bf16(&self) -> bool {
        false
    }

    fn upload(&self, values: Array2<f32>) -> Result<Self::Tensor, Error>;

    fn download(&self, x: &Self::Tensor) -> Result<Array2<f32>, Error>;

    /// `values` is `[outputs, inputs]`.
    fn upload_weights(&self, values: Array2<f32>) -> Result<Self::Weights, Error>;

    /// The memory that `weights` take in the forms made so far. Weights of an unknown size are not cached.
    fn bytes_of(&self, _weights: &Self::Weights) -> Option<u64> {
        None
    }

    /// `x · weightsᵀ`, and a meter if the accumulator is f16. Its bound must be tight from `watch` up.
    fn matmul(
        &self,
        x: &Self::Tensor,
        weights: &Self::Weights,
        arithmetic: Arithmetic,
        watch: f32,
    ) -> Result<(Self::Tensor, Option<HalfMeter>), Error>;

    /// The meter that [`Backend::matmul`] would give in f16, at as little cost as the bound allows.
    fn judge_in_f16(&self, x: &Self::Tensor, weights: &Self::Weights, watch: f32) -> Result<HalfMeter, Error>;

    /// `x + y`, where the rows of `y` repeat if it has fewer.
    fn add(&self, x: Self::Tensor, y: &Self::Tensor) -> Result<Self::Tensor, Error>;

    /// `x · y` value by value, where the rows of `y` repeat if it has fewer.
    fn multiply(&self, x: Self::Tensor, y: &Self::Tensor) -> Result<Self::Tensor, Error>;

    fn round(&self, x: Self::Tensor, format: Narrow) -> Result<Self::Tensor, Error>;

    /// Limits each value's size. NaN stays.
    fn clamp(&self, x: Self::Tensor, limit: f32) -> Result<Self::Tensor, Error>;

    /// Limits each value to the range from `low` to `high`. NaN stays.
    fn clip(&self, x: Self::Tensor, [low, high]: [f32; 2]) -> Result<Self::Tensor, Error> {
        self.upload(self.download(&x)?.mapv_into(|value| value.clamp(low, high)))
    }

    /// The same values in the same order, in rows of `columns`.
    fn reshape(&self, x: Self::Tensor, columns: usize) -> Result<Self::Tensor, Error> {
        let values = self.download(&x)?;
        let shape = (values.len() / columns, columns);
        self.upload(values.into_shape_clone(shape).expect("the values make whole rows"))
    }

    fn activate(&self, x: Self::Tensor, activation: Activation) -> Result<Self::Tensor, Error>;

    /// Each row normalised and multiplied by the one row of `weight`.
    fn normalise(
        &self,
        x: &Self::Tensor,
        kind: NormKind,
        weight: &Self::Tensor,
        epsilon: f32,
    ) -> Result<Self::Tensor, Error>;

    /// Rotary position embedding. `cos` and `sin` are half a head wide.
    fn rotate(&self, x: Self::Tensor, cos: &Self::Tensor, sin: &Self::Tensor) -> Result<Self::Tensor, Error>;

    /// Attention within each of `spans`, in f32 and in memory linear in the rows.
    fn attention(&self, qkv: [&Self::Tensor; 3], heads: usize, spans: &[Range<usize>]) -> Result<Self::Tensor, Error>;

    /// Attention whose two products are as [`Arithmetic::F16`], with a meter for each.
    fn attention_in_f16(
        &self,
        qkv: [&Self::Tensor; 3],
        heads: usize,
        spans: &[Range<usize>],
        watch: f32,
    ) -> Result<(Self::Tensor, [ProductMeter; 2]), Error>;

    /// As [`Backend::attention_in_f16`], for a tower that does not scale its scores.
    fn unscaled_attention_in_f16(
        &self,
        _qkv: [&Self::Tensor; 3],
        _heads: usize,
        _spans: &[Range<usize>],
        _watch: f32,
    ) -> Result<(Self::Tensor, [ProductMeter; 2]), Error> {
        Err(Error::Unsupported("this backend cannot run unscaled attention in the f16-forced lane".into()))
    }

    /// The rows of `x` taken in `order`, with each `group` of them joined into one.
    fn regroup(&self, x: &Self::Tensor, order: &[usize], group: usize) -> Result<Self::Tensor, Error>;

    fn peaks(&self, x: &Self::Tensor) -> Result<Peaks, Error>;

    /// `‖x − reference‖ / ‖reference‖`.
    fn relative_error(&self, x: &Self::Tensor, reference: &Self::Tensor) -> Result<f32, Error>;
}
