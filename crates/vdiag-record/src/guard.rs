//! What a proxy in front of a server has seen and done.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::{Origin, Outcome, Reason, Worded};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GuardRun {
    #[serde(flatten)]
    pub origin: Origin,
    pub url: String,
    pub listen: String,
    /// Whether it only records.
    pub observes: bool,
    pub seconds: f64,
    /// Each chat request is counted once.
    pub counts: BTreeMap<Handling, u64>,
    pub resets: u64,
    /// The latest ones. The journal has more.
    pub incidents: Vec<Incident>,
}

/// What became of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Handling {
    Healthy,
    /// It was passed on, and is an error of the server's or no reply that vdiag can read.
    #[default]
    NotJudged,
    /// The client hung up.
    Cancelled,
    /// It looked bad, nothing confirmed that, and it was passed on.
    FalseAlarm,
    /// It failed, and was answered well the second time.
    SentAgain,
    Refused,
    /// It was refused without being sent.
    KnownTrigger,
    /// It failed after the client had a part of it.
    CutShort,
    /// The server could not be healed, or a limit was reached.
    Unavailable,
    /// It failed, and was passed on since the guard only records.
    Observed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Incident {
    pub number: u64,
    /// In RFC 3339, and in seconds since the guard started.
    pub time: String,
    pub seconds: f64,
    pub handling: Handling,
    pub route: String,
    pub model: Option<String>,
    pub outcome: Outcome,
    #[serde(flatten, with = "crate::worded::reason")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::reason::Saved<String, crate::Reason>"))]
    pub reason: Option<Worded<Reason>>,
    pub nan_confirmed: Option<bool>,
    /// Whether it failed again, alone on a server that had just answered a good request.
    pub is_trigger: bool,
    /// Whether a good request failed after that.
    pub poisons: Option<bool>,
    pub resets: u64,
    /// Why the server could not be healed.
    #[serde(flatten, with = "crate::worded::unhealed")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::unhealed::Saved<String, crate::Reason>"))]
    pub unhealed: Option<Worded<Reason>>,
    /// The saved request, relative to the run's folder.
    pub file: Option<String>,
}

impl GuardRun {
    pub const MOST_INCIDENTS: usize = 1000;

    pub fn count(&self, handling: Handling) -> u64 {
        self.counts.get(&handling).copied().unwrap_or(0)
    }

    /// The requests that got no good reply.
    pub fn failed(&self) -> u64 {
        use Handling::*;
        let failures = [Refused, KnownTrigger, CutShort, Unavailable, Observed];
        failures.map(|handling| self.count(handling)).into_iter().fold(0, u64::saturating_add)
    }
}
