//! What a run adds that asks whether a model is safe in f16 at all.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Model, Number};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Gate {
    /// Whether the images include the built-in stress set.
    pub stress: bool,
    /// The engines that cannot run the model, each with the reason.
    pub skipped: BTreeMap<String, String>,
    pub baseline: Option<Baseline>,
}

/// The model that this one was made from, on the same images under the same engines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Baseline {
    pub model: Model,
    /// One for each place, in the order that they run.
    pub shifts: Vec<Shift>,
}

/// The largest value of one place in any pass, whether the engine holds it in f16 or not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Shift {
    pub gemm: String,
    pub in_baseline: Number,
    pub in_model: Number,
}
