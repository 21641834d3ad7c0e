//! How far apart two sides are, and what that shows.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::Number;

/// From the most reassuring up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Agreement {
    Same,
    #[default]
    Unsure,
    Differs,
}

/// What a verdict rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Grounds {
    /// The log-probabilities, against the noise.
    Distance,
    /// The texts alone, for want of log-probabilities.
    Texts,
    /// The log-probabilities agree, and the texts differ in a way that no near tie explains.
    Sampling,
    /// A request fails on the user's server, and not on the reference.
    Failure,
    ReferenceFails,
    /// The reference gets far more of the built-in questions right.
    KnownAnswers,
    /// One fails and the other passes, though rounding may explain their distance.
    Undecided,
    /// What was measured inside the two, or read in their files.
    Inside,
    /// The server prepares an image otherwise than the original does, as its engine is known to.
    Preprocessing,
    /// The next four make a distance expected, so it blames nothing.
    OtherWeights,
    UnknownWeights,
    OtherPrompts,
    OtherFunction,
    #[default]
    NotMeasured,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Difference {
    pub verdict: Agreement,
    pub grounds: Grounds,
    /// The largest total variation distance at any token, from 0 to 1. `None` without log-probabilities.
    pub distance: Option<Number>,
    /// The mean over all the tokens.
    pub mean_distance: Option<Number>,
    /// The mean from which so many tokens count as different.
    pub limit: Option<Number>,
    /// At how many tokens the log-probabilities were compared.
    pub tokens: usize,
    pub prompts_differ: bool,
    /// The one that differs most comes first.
    pub requests: Vec<RequestDistances>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RequestDistances {
    pub key: String,
    /// For each token of the reply. `None` where the two had different text before it, or gave no alternatives.
    pub distances: Vec<Option<Number>>,
    /// The place of the first token that is not the same.
    pub first_different_token: Option<usize>,
    pub texts_are_equal: bool,
}

impl RequestDistances {
    pub fn measured(&self) -> impl Iterator<Item = f32> {
        self.distances.iter().flatten().map(|distance| distance.0)
    }
}

/// How far this model's log-probabilities move when nothing is wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Noise {
    /// The setting that only rounds differently. `None` if a request was just repeated.
    pub change: Option<String>,
    pub distance: Number,
    pub mean_distance: Number,
    pub requests: Vec<RequestDistances>,
}
