//! The result of sending sequences of requests to servers, or of predicting them on a tower.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    CheckResult, Evidence, Fault, FaultCause, FaultKind, Framework, Grade, Grades, Outcome, Reason, ResultChecks,
    Server, Step, Tracing, Warning, Worded, WrongKernel,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Matrix {
    /// The version of vdiag that made it.
    pub version: String,
    /// When the run began, in RFC 3339.
    pub started: String,
    /// The arguments that repeat the run, from `vdiag` on.
    pub command: Vec<String>,
    pub title: String,
    /// The names that tell cells apart, in the file's order.
    pub axes: Vec<String>,
    /// How many cells the whole run has. A run that was stopped saved fewer.
    pub planned: usize,
    pub cells: Vec<Cell>,
    pub effects: Vec<Effect>,
    /// Doubts that come from comparing cells.
    #[serde(flatten, with = "crate::worded::warnings")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::warnings::Saved<crate::Warning>"))]
    pub warnings: Vec<Worded<Warning>>,
    /// Servers that vdiag did not start, and that were still failing when it left them.
    pub left_broken: Vec<Server>,
    /// The text of its file, without the servers' keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// One combination of settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Cell {
    pub axes: BTreeMap<String, Value>,
    /// A hash of everything that defines the cell, by which a resumed run knows it.
    pub key: String,
    /// Of all repeats, the first with the most failures.
    #[serde(flatten)]
    pub shown: Attempt,
    pub other_repeats: Vec<Attempt>,
    /// How often each pattern occurred.
    pub rates: BTreeMap<Grades, usize>,
    pub expect: Option<Grades>,
    /// What the tower predicts, where a server was run as well.
    pub prediction: Option<Attempt>,
    /// With the reference cell, in a matrix that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<crate::comparison::Comparison>,
}

/// One pass through a sequence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Attempt {
    /// One for each step.
    pub pattern: Grades,
    pub reading: Reading,
    pub steps: Vec<Step>,
    /// The server that was observed.
    pub server: Option<Server>,
    /// The tower that the letters are predicted from.
    pub tower: Option<PredictingTower>,
    /// Reasons to doubt the letters.
    #[serde(flatten, with = "crate::worded::warnings")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::warnings::Saved<crate::Warning>"))]
    pub warnings: Vec<Worded<Warning>>,
    /// The check that chose the steps, if they were no fixed sequence.
    #[serde(default)]
    pub check: Option<CheckResult>,
    /// `None` in results of the first release. [`Attempt::evidence`] works it out for those.
    #[serde(default)]
    pub evidence: Option<Evidence>,
    /// Set if the server was traced.
    #[serde(default)]
    pub tracing: Option<Tracing>,
}

/// What a pattern means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Reading {
    Healthy,
    /// The suspect fails, and what follows it is healthy.
    Recovers,
    /// The suspect fails, and so does the last request.
    StaysPoisoned,
    /// The suspect fails, and nothing shows what follows.
    Fails,
    /// The suspect passes, and a later request fails.
    FailsAfterwards,
    BrokenFromTheStart,
    #[default]
    NotMeasured,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PredictingTower {
    pub model: crate::Model,
    #[serde(default)]
    pub engine: Option<crate::Engine>,
    pub device: crate::Device,
    /// Why `auto` took the CPU.
    #[serde(flatten, with = "crate::worded::why_not_a_card")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::why_not_a_card::Saved<String, crate::Reason>"))]
    pub why_not_a_card: Option<Worded<Reason>>,
    pub compute: Vec<String>,
    pub scales: Vec<crate::Scale>,
}

/// What changing one axis did, among cells that differ in nothing else.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Effect {
    pub axis: String,
    pub change: Change,
    /// The first value that could be compared, as a label.
    pub first: Option<String>,
    /// The values that never gave another pattern than `first` did.
    pub same_as_first: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// No two steady, fully measured cells differ in this axis alone.
    #[default]
    NotCompared,
    Nothing,
    /// Only what follows the suspect.
    Recovery,
    /// Whether the suspect, or what precedes it, fails.
    Failure,
}

impl Attempt {
    pub fn evidence(&self) -> Evidence {
        self.evidence.unwrap_or(match &self.tower {
            None => Evidence::Observed,
            Some(tower) if tower.device.gpu.is_some() => Evidence::Measured,
            Some(_) => Evidence::Predicted,
        })
    }

    /// Whether its letters come from vdiag's own tower, and not from a server's replies.
    pub fn is_from_a_tower(&self) -> bool {
        matches!(self.evidence(), Evidence::Measured | Evidence::Predicted)
    }

    /// The earliest that a trace found. A reply can be healthy in spite of one.
    pub fn first_fault(&self) -> Option<&Fault> {
        self.steps.iter().find_map(Step::fault)
    }

    /// That of the tracer which saw it compute.
    pub fn framework(&self) -> Option<Framework> {
        self.steps.iter().flat_map(|step| &step.trace).find(|trace| trace.graphs > 0).map(|trace| trace.framework)
    }

    /// Whether it was traced in PyTorch or MLX.
    pub fn ran_in_python(&self) -> bool {
        self.framework().is_some_and(|framework| !framework.is_ggml())
    }

    /// Whether it is a Python program that was traced to its end, and no server.
    pub fn is_of_a_script(&self) -> bool {
        self.ran_in_python() && self.server.as_ref().is_some_and(|server| server.url.is_empty())
    }

    pub fn result_checks(&self) -> impl Iterator<Item = &ResultChecks> {
        self.steps.iter().filter_map(|step| step.trace.as_ref()?.checks.as_ref())
    }

    /// The first fault, if that is a finite but wrong result.
    pub fn wrong_result(&self) -> Option<&Fault> {
        self.first_fault().filter(|fault| fault.kind == FaultKind::WrongResult)
    }

    /// The fewest names for `--recompute` that cover every wrong result.
    pub fn to_recompute(&self) -> Vec<String> {
        const MOST_WEIGHTS: usize = 8;
        let wrong = || self.result_checks().flat_map(|checks| &checks.wrong);
        let name_of = |kernel: &WrongKernel| {
            let weights: HashSet<_> = wrong()
                .filter(|other| other.op == kernel.op)
                .map(|other| &other.weight)
                .take(8 * MOST_WEIGHTS)
                .collect();
            kernel
                .weight
                .clone()
                .filter(|_| weights.len() <= MOST_WEIGHTS && !weights.contains(&None))
                .unwrap_or(kernel.op.clone())
        };
        let mut seen = HashSet::new();
        wrong().map(name_of).filter(|name| seen.insert(name.clone())).collect()
    }

    /// The weights whose products overflowed or were clamped, and that a wider stored type would take off f16.
    pub fn blamed_weights(&self) -> Vec<&str> {
        let is_in_a_product = |fault: &&Fault| {
            use FaultCause::{BlockSum, Input, Output, PartialSum};
            matches!(fault.cause, Some(Input | PartialSum | Output | BlockSum))
                && !fault.forced_to_f16
                && fault.framework.is_ggml()
        };
        let of_faults = self
            .steps
            .iter()
            .filter_map(Step::fault)
            .filter(is_in_a_product)
            .filter_map(|fault| fault.weight.as_deref());
        let products = || self.steps.iter().flat_map(Step::products);
        let clamped = products().filter(|product| product.clamped).map(|product| product.weight.as_str());
        let wide = products().filter(|product| ["f32", "bf16"].contains(&product.stored.to_lowercase().as_str()));
        let mut seen: HashSet<&str> = wide.map(|product| product.weight.as_str()).collect();
        of_faults.chain(clamped).filter(|weight| seen.insert(weight)).collect()
    }

    /// Whether tracing, which prevents fused kernels, hid a failure that the server has without it.
    pub fn fails_only_untraced(&self) -> bool {
        let tracing = self.tracing.as_ref().filter(|tracing| !tracing.changes_the_server());
        let untraced = tracing.and_then(|tracing| tracing.untraced.as_ref());
        !self.pattern.any_failed() && untraced.is_some_and(|untraced| untraced.pattern.any_failed())
    }

    pub fn has_gaps(&self) -> bool {
        self.pattern.count(Grade::NotMeasured) > self.steps.iter().filter(|step| step.excused).count()
    }

    /// The grades that an expectation is about. A check sends as many requests as it needs, so it has one in all.
    pub fn grades(&self) -> &[Grade] {
        match self.check {
            None => &self.pattern,
            Some(_) if self.pattern.any_failed() => &[Grade::Failed],
            Some(_) if self.has_gaps() => &[Grade::NotMeasured],
            Some(_) => &[Grade::Passed],
        }
    }

    /// Whether a check has met wrong answers that it puts down to a weak model.
    pub fn has_scattered_errors(&self) -> bool {
        self.steps.iter().any(|step| step.why() == Reason::MayBeAWeakModel)
    }

    pub fn first_failure(&self) -> Option<&Step> {
        self.steps.iter().find(|step| step.outcome.is_failure())
    }
}

impl Cell {
    /// Each observed step with its prediction, where both were measured.
    pub fn predictions(&self) -> impl Iterator<Item = (&Step, &Step)> {
        let pairs = self.prediction.iter().flat_map(|prediction| self.shown.steps.iter().zip(&prediction.steps));
        pairs.filter(|(a, b)| a.outcome != Outcome::NotMeasured && b.outcome != Outcome::NotMeasured)
    }

    /// Every repeat.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        std::iter::once(&self.shown).chain(&self.other_repeats)
    }

    /// Whether a measured grade is not the expected one. Without an expectation, that is any failure or traced fault.
    pub fn has_fault(&self) -> bool {
        let has_a_fault_inside = |attempt: &Attempt| attempt.first_fault().is_some() || attempt.fails_only_untraced();
        if self.expect.is_none() && self.attempts().any(has_a_fault_inside) {
            return true;
        }
        self.attempts().any(|attempt| {
            let expected = self.expect.as_deref().unwrap_or_default().iter().chain(std::iter::repeat(&Grade::Passed));
            attempt
                .grades()
                .iter()
                .zip(expected)
                .any(|(grade, expected)| *grade != Grade::NotMeasured && grade != expected)
        })
    }

    pub fn has_gaps(&self) -> bool {
        self.attempts().any(Attempt::has_gaps)
    }

    /// The cell's value on `axis`, in words.
    pub fn label(&self, axis: &str) -> String {
        self.axes.get(axis).map_or_else(String::new, label)
    }
}

/// An axis value in words: a string as it is, a list with spaces, anything else as JSON.
pub fn label(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if !items.is_empty() => items.iter().map(label).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}
