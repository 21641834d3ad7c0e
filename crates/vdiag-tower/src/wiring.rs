//! Which of a tower's values can be made smaller without changing its function, and which tensors that takes.
//!
//! A family wires its tower in the order of its forward pass. A GEMM's weights are then multiplied by the factor of
//! its output over that of its input, and whatever is added to a value by the factor of that value.

use std::collections::HashMap;

use vdiag_checkpoint::Tensor;
use vdiag_record::Obstacle;

use crate::layers::{Epsilon, Linear, Norm};

/// The factor of a value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Level {
    /// A power of two that can be chosen, by its number.
    Free(usize),
    /// One over that.
    Inverse(usize),
    /// The factor must stay 1.
    Fixed(Obstacle),
}

pub(crate) const STREAM: Level = Level::Free(0);
pub(crate) const PIXELS: Level = Level::Fixed(Obstacle::Pixels);
pub(crate) const AT_AN_ACTIVATION: Level = Level::Fixed(Obstacle::Activation);
pub(crate) const TOKENS: Level = Level::Fixed(Obstacle::LanguageModel);

/// A tensor that is multiplied by the factor of `times` over that of `over`.
pub(crate) struct Term<'a> {
    pub(crate) tensor: &'a Tensor,
    pub(crate) times: Level,
    pub(crate) over: Option<Level>,
}

#[derive(Default)]
pub(crate) struct Wiring<'a> {
    /// How many factors can be chosen besides the stream's.
    pub(crate) free: usize,
    pub(crate) terms: Vec<Term<'a>>,
    /// The input and the output of each GEMM. A place between GEMMs has its value as both.
    pub(crate) places: HashMap<String, [Level; 2]>,
    /// The norm of the heads that follows a GEMM, and its result.
    pub(crate) head_norms: HashMap<String, (&'a Norm, Level)>,
    /// The one that the file states.
    pub(crate) epsilon: Option<Epsilon>,
}

impl Level {
    pub(crate) fn inverse(self) -> Self {
        match self {
            Self::Free(number) => Self::Inverse(number),
            Self::Inverse(number) => Self::Free(number),
            fixed @ Self::Fixed(_) => fixed,
        }
    }
}

impl<'a> Wiring<'a> {
    pub(crate) fn free(&mut self) -> Level {
        self.free += 1;
        Level::Free(self.free)
    }

    /// For a value that only `norm` reads. The norm's result stays exactly the same if its epsilon follows the square
    /// of the factor. A file states one epsilon for many norms, so all that they read shares the stream's factor.
    pub(crate) fn before(&mut self, norm: &Norm) -> Level {
        if norm.epsilon.key.is_some() { STREAM } else { self.free() }
    }

    /// The result of `norm`, whose input must be the stream or come from [`Wiring::before`].
    pub(crate) fn norm(&mut self, norm: &'a Norm) -> Level {
        let has_plain_weights = norm.weight.is_some() && norm.offset == 0.0;
        let output = if has_plain_weights { self.free() } else { Level::Fixed(Obstacle::Norm) };
        self.norm_into(norm, output);
        output
    }

    pub(crate) fn norm_into(&mut self, norm: &'a Norm, output: Level) {
        self.epsilon = self.epsilon.or(norm.epsilon.key.map(|_| norm.epsilon));
        self.follow(norm.weight.iter().chain(&norm.bias), output);
    }

    /// The product of `layer`, whose heads go through `norm` to become `output`.
    pub(crate) fn norm_heads(&mut self, layer: &Linear, norm: &'a Norm, output: Level) -> Level {
        self.norm_into(norm, output);
        self.head_norms.insert(layer.name.clone(), (norm, output));
        self.before(norm)
    }

    pub(crate) fn linear(&mut self, layer: &'a Linear, input: Level, output: Level) {
        self.terms.extend(layer.tensors().iter().map(|tensor| Term { tensor, times: output, over: Some(input) }));
        let [input_limits, output_limits] = &layer.limits;
        self.follow(input_limits, input);
        self.follow(layer.bias.iter().chain(output_limits), output);
        self.places.insert(layer.name.clone(), [input, output]);
    }

    /// Tensors that are added to a value, multiplied into it or compared with it.
    pub(crate) fn follow(&mut self, tensors: impl IntoIterator<Item = &'a Tensor>, value: Level) {
        self.terms.extend(tensors.into_iter().map(|tensor| Term { tensor, times: value, over: None }));
    }

    /// A place between GEMMs where an engine may round to f16, by the name that a lane gives it.
    pub(crate) fn place(&mut self, name: impl Into<String>, value: Level) {
        self.places.insert(name.into(), [value; 2]);
    }
}
