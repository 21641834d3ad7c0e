//! The result of rewriting a model's weights.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Activations, F16Value, Grades, Number, Origin, Warning, Worded};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Repair {
    #[serde(flatten)]
    pub origin: Origin,
    /// The new file or folder, if one was written.
    pub output: Option<String>,
    /// `F32` or `BF16`. Empty after rescaling.
    pub stored_as: String,
    /// The GEMMs that were taken off f16, in the order that they run.
    pub promote: Vec<String>,
    /// The tensors that changed.
    pub tensors: Vec<String>,
    pub bytes_added: u64,
    /// Places that are at risk in `after`.
    pub beyond_repair: Vec<String>,
    /// The f16 lane's largest error on the new weights, if that is large although nothing overflows.
    #[serde(default)]
    pub unexplained_error: Option<Number>,
    /// Whether the new weights were run, and found sound.
    pub clean: bool,
    /// It has no images if no tower ran.
    pub before: Activations,
    /// The run on the new weights, or on the old ones if there are none.
    pub after: Activations,
    /// The command that gives Ollama the new file.
    pub ollama_create: Option<Vec<String>>,
    #[serde(flatten, with = "crate::worded::warnings")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::warnings::Saved<crate::Warning>"))]
    pub warnings: Vec<Worded<Warning>>,
    /// Set if the method was to rescale.
    #[serde(default)]
    pub rescaled: Option<Rescaled>,
    /// The command of the trace that chose the tensors, with the new file in place of the old.
    #[serde(default)]
    pub trace_again: Option<Vec<String>>,
    /// What that command found, if vdiag ran it.
    #[serde(default)]
    pub traced: Option<Traced>,
}

/// How the server fared with the new file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Traced {
    /// The letters of each suspect's requests.
    pub patterns: Vec<Grades>,
    pub has_fault: bool,
}

impl Repair {
    /// Whether something was seen to be wrong still. One that has no fault and is not clean has not been checked.
    pub fn has_fault(&self) -> bool {
        !self.beyond_repair.is_empty()
            || self.unexplained_error.is_some()
            || self.traced.as_ref().is_some_and(|traced| traced.has_fault)
    }
}

/// How a tower's values were made smaller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Rescaled {
    pub lowered: Vec<Lowered>,
    pub tensors: Vec<ScaledTensor>,
    /// Set if the file states its norms' epsilon, and that had to follow the stream.
    pub epsilon: Option<ScaledEpsilon>,
    /// Why each place that is still at risk cannot be lowered.
    pub obstacles: BTreeMap<String, Obstacle>,
    /// `‖new − old‖ / ‖old‖` of what the f32 lane gives the language model, for the image where it is largest.
    pub change: Option<Number>,
    /// With a larger change, nothing is written.
    pub tolerance: f32,
    /// The file that records the factors.
    pub note: Option<String>,
}

/// A value that was divided, for the sake of one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Lowered {
    pub gemm: String,
    pub part: F16Value,
    /// Whether the whole residual stream went with it.
    pub is_the_stream: bool,
    pub divisor: f32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ScaledTensor {
    pub name: String,
    /// The first row and the one after the last, if not all were multiplied by this factor.
    pub rows: Option<[usize; 2]>,
    pub factor: f32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ScaledEpsilon {
    pub key: String,
    pub old: f32,
    pub new: f32,
}

/// Why a value cannot be made smaller without changing the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    /// It is the input or the result of an activation function.
    Activation,
    /// It goes to the language model.
    LanguageModel,
    Pixels,
    /// A norm decides its size.
    Norm,
    /// Both are too large, and their product must stay.
    QueriesAndKeys,
    /// It is not finite in f32 either.
    NotFinite,
}
