//! What one server, with one set of settings, answered.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Outcome, Reason, Server, SettingId, Step, Worded};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Side {
    pub server: Server,
    /// The SHA-256 of each file of weights, sorted. Empty if they are not known.
    pub weights_sha256: Vec<String>,
    /// What the server says that the language model's weights take.
    pub weights_bytes: Option<u64>,
    pub is_quantized: Option<bool>,
    /// What its chat template makes of one short question, if it can show that.
    pub rendered_prompt: Option<String>,
    /// The settings that its log shows, in lower case.
    pub logged: BTreeMap<SettingId, String>,
    pub samples: Vec<Sample>,
    /// One of its requests once more.
    pub repeat: Option<Sample>,
    /// Why it did not get to all its requests.
    #[serde(flatten, with = "crate::worded::error")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::error::Saved<String, crate::Reason>"))]
    pub error: Option<Worded<Reason>>,
    pub seconds: f64,
}

/// One request and its reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Sample {
    /// A hash of the request's texts and images, by which another side's reply to it is found.
    pub key: String,
    /// Whether it is one of vdiag's own questions, whose answers are known.
    pub is_built_in: bool,
    pub step: Step,
    pub continuations: Vec<Continuation>,
}

/// How a server goes on from the start of a reply that it is given. Every side gets the same start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Continuation {
    pub given: String,
    /// How many tokens that was in the reply that it comes from.
    pub position: usize,
    pub tokens: Vec<crate::Token>,
}

impl Side {
    pub fn sample(&self, key: &str) -> Option<&Sample> {
        self.samples.iter().find(|sample| sample.key == key)
    }

    /// The first request that fails whatever it is compared with. A weak model may miss a built-in question.
    pub fn failure(&self) -> Option<&Sample> {
        let users = self.samples.iter().find(|sample| !sample.is_built_in && sample.step.outcome.is_failure());
        users.or_else(|| self.samples.iter().find(|sample| sample.is_broken()))
    }

    /// How many built-in questions it got right, and of how many.
    pub fn known_answers(&self) -> (usize, usize) {
        let judged: Vec<bool> = self.samples.iter().filter_map(Sample::is_right).collect();
        (judged.iter().filter(|&&is_right| is_right).count(), judged.len())
    }
}

impl Sample {
    /// A reply that was cut while the model thought has no outcome, and yet tokens to compare.
    pub fn is_measured(&self) -> bool {
        let is_declined = self.is_built_in && self.step.outcome == Outcome::Rejected;
        !self.step.tokens.is_empty() || (self.step.outcome != Outcome::NotMeasured && !is_declined)
    }

    /// Whether the server gave no reply to it.
    pub fn is_an_error(&self) -> bool {
        matches!(self.step.outcome, Outcome::Crash | Outcome::Hang | Outcome::Rejected) && self.step.tokens.is_empty()
    }

    /// Whether it fails in a way that no rounding explains, as it may a loop or a wrong word.
    pub fn is_broken(&self) -> bool {
        match self.step.outcome {
            _ if self.step.nan_confirmed == Some(true) => true,
            Outcome::GlyphRun | Outcome::Gibberish | Outcome::Crash | Outcome::Hang => true,
            Outcome::Rejected | Outcome::Truncated => !self.is_built_in,
            _ => false,
        }
    }

    /// `None` unless it is a built-in question that got an answer to judge.
    pub fn is_right(&self) -> Option<bool> {
        let has_an_answer = self.step.reply.as_ref().is_some_and(|reply| !reply.has_only_thinking());
        let is_judged = self.is_built_in && has_an_answer && self.is_measured() && !self.is_an_error();
        is_judged.then_some(self.step.outcome == Outcome::Healthy)
    }

    /// Its thinking, its text and its calls of tools.
    pub fn text(&self) -> String {
        self.step.reply.iter().flat_map(|reply| [&reply.thinking, &reply.text, &reply.tool_calls]).cloned().collect()
    }
}
