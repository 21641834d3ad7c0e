//! Handles on a tower's weights. Shapes are checked on loading; values are read when a lane needs them.

use std::collections::BTreeSet;

use ndarray::Array2;
use vdiag_checkpoint::{Tensor, Tensors};
use vdiag_numerics::NormKind;

use crate::Error;

/// A GEMM and its bias.
#[derive(Clone)]
pub(crate) struct Linear {
    /// vdiag's name for it, the same in every family.
    pub(crate) name: String,
    pub(crate) weight: Tensor,
    pub(crate) bias: Option<Tensor>,
}

pub(crate) struct Norm {
    pub(crate) kind: NormKind,
    pub(crate) weight: Tensor,
    pub(crate) bias: Option<Tensor>,
    pub(crate) epsilon: f32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bias {
    With,
    Without,
}

impl Linear {
    pub(crate) fn outputs(&self) -> usize {
        self.weight.shape()[0]
    }

    /// A convolution's kernel counts as one row.
    pub(crate) fn inputs(&self) -> usize {
        self.weight.shape()[1..].iter().product()
    }
}

/// Finds layers by the checkpoint's names, and keeps a list of the GEMMs.
pub(crate) struct Loader<'a> {
    pub(crate) tensors: &'a Tensors,
    /// Families load their GEMMs in the order that they run.
    pub(crate) gemms: Vec<Linear>,
    pub(crate) unused: BTreeSet<&'a str>,
}

impl Loader<'_> {
    pub(crate) fn tensor(&mut self, stored: &str, shape: &[usize]) -> Result<Tensor, Error> {
        self.unused.remove(stored);
        Ok(self.tensors.get(stored, shape)?)
    }

    pub(crate) fn linear(&mut self, name: &str, stored: &str, shape: &[usize], bias: Bias) -> Result<Linear, Error> {
        let [linear] = self.fused([name], stored, shape, bias)?;
        Ok(linear)
    }

    /// GEMMs of one `shape` whose rows are stored one after another, as q, k and v may be.
    pub(crate) fn fused<const N: usize>(
        &mut self,
        names: [&str; N],
        stored: &str,
        shape: &[usize],
        bias: Bias,
    ) -> Result<[Linear; N], Error> {
        let (outputs, inputs) = (shape[0], &shape[1..]);
        let weight = self.tensor(&format!("{stored}.weight"), &[&[N * outputs], inputs].concat())?;
        let bias = (bias == Bias::With).then(|| self.tensor(&format!("{stored}.bias"), &[N * outputs])).transpose()?;
        let linears = std::array::from_fn(|index| {
            let part = |tensor: &Tensor| tensor.rows(index * outputs..(index + 1) * outputs);
            Linear { name: names[index].to_owned(), weight: part(&weight), bias: bias.as_ref().map(part) }
        });
        self.gemms.extend_from_slice(&linears);
        Ok(linears)
    }

    pub(crate) fn norm(&mut self, kind: NormKind, stored: &str, width: usize, epsilon: f32) -> Result<Norm, Error> {
        let mut part = |part: &str| self.tensor(&format!("{stored}.{part}"), &[width]);
        let bias = (kind == NormKind::Layer).then(|| part("bias")).transpose()?;
        Ok(Norm { kind, weight: part("weight")?, bias, epsilon })
    }
}

/// The values of `tensor`: a vector as one row, anything else with a row for each index of its first dimension.
pub(crate) fn read_matrix(tensor: &Tensor) -> Result<Array2<f32>, Error> {
    let rows = if tensor.shape().len() == 1 { 1 } else { tensor.shape()[0] };
    let values = tensor.read()?;
    Ok(Array2::from_shape_vec((rows, values.len() / rows), values).expect("a tensor fills its shape"))
}
