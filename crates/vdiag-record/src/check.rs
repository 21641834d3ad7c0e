//! What a check concludes. A check is a built-in probe that chooses its requests by the replies that it gets.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The fault's fixed name, such as `stale-image`. `None` for what is only worth knowing.
    pub fault: Option<String>,
    pub text: String,
    /// What to try.
    pub next: Option<String>,
    /// The name under which its remedies are listed, where that is narrower than `fault`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Set for a failure at some length or size that could not be repeated, and so may have another cause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub seen_once: bool,
}

/// The stretch at a reply's end that repeats exactly. Tokens are counted as the pieces of its stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Repetition {
    /// How many characters come before it.
    pub start: usize,
    pub period: usize,
    pub times: usize,
    pub start_token: Option<usize>,
    pub period_tokens: Option<usize>,
}

impl Finding {
    /// The fault of a request that has both passed and failed.
    pub const COMES_AND_GOES: &str = "comes-and-goes";

    pub fn cause_or_fault(&self) -> Option<&str> {
        self.cause.as_deref().or(self.fault.as_deref())
    }
}

impl CheckResult {
    pub fn faults(&self) -> impl Iterator<Item = &str> {
        self.findings.iter().filter_map(|finding| finding.fault.as_deref())
    }
}
