//! The results of `bisect` and `hunt`.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Attempt, Origin, Outcome, Reading, Risk, Server};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Bisect {
    #[serde(flatten)]
    pub origin: Origin,
    pub subject: Subject,
    /// The images that were given.
    pub images: Vec<String>,
    /// A hash of everything that defines the search, by which a resumed run knows it.
    pub key: String,
    /// Whether the search came to its end.
    pub complete: bool,
    /// What counts as bad: an outcome, `sticky` or `any`. `None` while nothing has failed.
    pub follows: Option<String>,
    /// The name of what varies along the line.
    pub along: String,
    /// How many points the line has.
    pub points: usize,
    /// How many pixels or words lie from one to the next.
    pub step: Option<u32>,
    /// In the order that they were made.
    pub trials: Vec<Trial>,
    pub boundaries: Vec<Boundary>,
    /// The last good point before any that failed or was marginal.
    pub largest_safe: Option<String>,
    /// The GEMMs that must leave f16, in the order that they run.
    pub promote: Vec<String>,
    pub reduced: Option<Reduced>,
    /// Servers that vdiag did not start, and that were still failing when it left them.
    pub left_broken: Vec<Server>,
    /// Set in a search for a small request. Its `subject` is `region`.
    #[serde(default)]
    pub request: Option<ReducedRequest>,
}

/// What is left of a request that still fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ReducedRequest {
    /// Relative to the result's folder. `None` while nothing has failed.
    pub file: Option<String>,
    /// The shell command that sends that file.
    pub curl: Option<String>,
    pub before: RequestSize,
    pub after: RequestSize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RequestSize {
    pub messages: usize,
    pub images: usize,
    /// How many of those are the user's own, and not the good image in their place.
    pub own_images: usize,
    pub words: usize,
    /// The names of its options, its tools and its schema.
    pub fields: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    #[default]
    Axis,
    Size,
    Prompt,
    Region,
    Layers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Answer {
    Good,
    Bad,
    #[default]
    Untestable,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Trial {
    pub label: String,
    /// Its place on the line, from 0.
    pub point: Option<usize>,
    pub answer: Answer,
    /// That of the first request that failed.
    pub outcome: Outcome,
    /// What a server did, or what a tower predicts.
    pub attempt: Attempt,
    /// The first GEMM that overflowed, in a search for layers.
    pub culprit: Option<String>,
}

/// A change of answer between two tested points.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Boundary {
    pub before: String,
    pub after: String,
    /// The answer at `after`.
    pub becomes: Answer,
    /// How many points between them have no answer. With none, the boundary is exact.
    pub open: usize,
}

/// What is left of an image that still fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Reduced {
    /// Relative to the result's folder.
    pub file: String,
    /// Left, top, width and height of the box outside which all is blank.
    pub within: [u32; 4],
    /// The share of the pixels that were not blanked.
    pub kept: f32,
    /// A small JPEG, in base64.
    pub preview: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Hunt {
    #[serde(flatten)]
    pub origin: Origin,
    pub tower: crate::PredictingTower,
    pub seconds: f64,
    /// How many patterns the tower ran on.
    pub tried: usize,
    /// The highest peaks first.
    pub candidates: Vec<Candidate>,
    /// Which of them was saved as `file`.
    pub best: Option<usize>,
    /// Relative to the result's folder.
    pub file: Option<String>,
    /// A small JPEG of it, in base64.
    pub preview: Option<String>,
    /// Servers that vdiag did not start, and that were still failing when it left them.
    pub left_broken: Vec<Server>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Candidate {
    /// The arguments that draw it, from `vdiag` on.
    pub command: Vec<String>,
    #[serde(flatten)]
    pub risk: Risk,
    /// What a server made of it, if it was sent.
    pub observed: Option<Attempt>,
}

impl Candidate {
    /// What follows `vdiag pattern` in its command, without the output file.
    pub fn pattern_arguments(&self) -> String {
        match &self.command[..] {
            [_vdiag, _pattern, arguments @ .., _output_flag, _file] => arguments.join(" "),
            _ => String::new(),
        }
    }

    /// Whether a server answered garbage for it. A refusal or a hang is no sign of an overflow.
    pub fn is_confirmed(&self) -> bool {
        let mut suspects = self
            .observed
            .iter()
            .filter(|attempt| attempt.reading != Reading::BrokenFromTheStart)
            .flat_map(|attempt| &attempt.steps);
        suspects.any(|step| step.is_suspect() && step.outcome.is_garbage())
    }
}
