//! Handles on a tower's weights. Their values are read when a lane needs them.

use ndarray::{Array2, Array3};
use vdiag_checkpoint::{Stored, Tensor};
use vdiag_numerics::NormKind;

use crate::Error;

/// A GEMM and its bias.
#[derive(Clone)]
pub(crate) struct Linear {
    /// vdiag's name for it, the same in every family.
    pub(crate) name: String,
    pub(crate) outputs: usize,
    /// A convolution's kernel counts as one row.
    pub(crate) inputs: usize,
    pub(crate) weight: Weight,
    pub(crate) bias: Option<Tensor>,
    /// ggml runs it through a buffer of patches.
    pub(crate) is_convolution: bool,
    pub(crate) clip: Option<Clip>,
    /// The tensors that hold the limits of the input, and those of the output.
    pub(crate) limits: [Vec<Tensor>; 2],
}

/// The ranges that a GEMM's input and output are limited to.
#[derive(Clone, Copy)]
pub(crate) struct Clip {
    pub(crate) input: [f32; 2],
    pub(crate) output: [f32; 2],
}

/// How a file holds a GEMM's weights.
#[derive(Clone)]
pub(crate) enum Weight {
    /// `[outputs, inputs]`
    Plain(Tensor),
    /// `[inputs, outputs]`
    Transposed(Tensor),
    /// A convolution's kernel for each of two time steps.
    Frames([Tensor; 2]),
    /// A convolution's kernel with its channels at the other end. Each row is stored as so many runs.
    Swapped(Tensor, usize),
}

pub(crate) struct Norm {
    pub(crate) kind: NormKind,
    pub(crate) width: usize,
    /// Without one, each weight is 1.
    pub(crate) weight: Option<Tensor>,
    /// What is added to each weight.
    pub(crate) offset: f32,
    pub(crate) bias: Option<Tensor>,
    pub(crate) epsilon: Epsilon,
}

#[derive(Clone, Copy)]
pub(crate) struct Epsilon {
    pub(crate) value: f32,
    /// Where the file states it: a path in the config, or what follows `ARCHITECTURE.vision.` in GGUF.
    pub(crate) key: Option<&'static str>,
}

impl Epsilon {
    /// One that engines have in their code.
    pub(crate) const fn fixed(value: f32) -> Self {
        Self { value, key: None }
    }
}

impl Weight {
    pub(crate) fn first(&self) -> &Tensor {
        let (Self::Plain(tensor) | Self::Transposed(tensor) | Self::Swapped(tensor, _) | Self::Frames([tensor, _])) =
            self;
        tensor
    }
}

impl Norm {
    pub(crate) fn weightless_rms(width: usize, epsilon: Epsilon) -> Self {
        Self { kind: NormKind::Rms, width, weight: None, offset: 0.0, bias: None, epsilon }
    }

    pub(crate) fn read(&self) -> Result<Array2<f32>, Error> {
        match &self.weight {
            Some(weight) => Ok(read_matrix(weight)? + self.offset),
            None => Ok(Array2::ones((1, self.width))),
        }
    }
}

impl Linear {
    pub(crate) fn tensors(&self) -> &[Tensor] {
        match &self.weight {
            Weight::Frames(frames) => frames,
            other => std::slice::from_ref(other.first()),
        }
    }

    pub(crate) fn stored(&self) -> Stored {
        self.weight.first().stored()
    }

    /// The weights, as `[outputs, inputs]`.
    pub(crate) fn read(&self) -> Result<Array2<f32>, Error> {
        let values = match &self.weight {
            Weight::Plain(tensor) => tensor.read()?,
            Weight::Transposed(tensor) => read_matrix(tensor)?.t().iter().copied().collect(),
            Weight::Swapped(tensor, runs) => {
                let shape = (self.outputs, *runs, self.inputs / runs);
                let stored = Array3::from_shape_vec(shape, tensor.read()?).expect("the loader checked the shape");
                stored.permuted_axes([0, 2, 1]).iter().copied().collect()
            }
            Weight::Frames([first, second]) => {
                // A row goes by channel, then time, then pixel.
                let (pixels, first, second) = (self.inputs / 6, first.read()?, second.read()?);
                first.chunks(pixels).zip(second.chunks(pixels)).flat_map(|(a, b)| [a, b].concat()).collect()
            }
        };
        Ok(Array2::from_shape_vec((self.outputs, self.inputs), values).expect("the loader checked the shape"))
    }
}

/// The values of `tensor`, with its last dimension as the columns.
pub(crate) fn read_matrix(tensor: &Tensor) -> Result<Array2<f32>, Error> {
    let (columns, values) = (tensor.shape()[tensor.shape().len() - 1], tensor.read()?);
    Ok(Array2::from_shape_vec((values.len() / columns, columns), values).expect("a tensor fills its shape"))
}
