//! What a check concludes. A check is a built-in probe that chooses its requests by the replies that it gets.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::FaultId;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CheckId {
    #[default]
    KnownAnswers,
    TextRequests,
    SeesImage,
    TokenCount,
    Isolation,
    Delivery,
    Sizes,
    MultiImage,
    PromptLength,
    ReplyLoop,
}

impl CheckId {
    /// Those of a check-up, from the most harmless to the likeliest to crash a server.
    pub const QUICK: &[Self] = Self::VARIANTS.split_at(8).0;

    /// Whether a check-up of such a model has it. The checks for images vary the length and the history too.
    pub fn suits(self, is_text_only: bool) -> bool {
        self == Self::KnownAnswers || (self == Self::TextRequests) == is_text_only
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CheckResult {
    pub name: CheckId,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Finding {
    /// `None` for what is only worth knowing.
    pub fault: Option<FaultId>,
    pub text: String,
    /// What to try.
    pub next: Option<String>,
    /// The name under which its remedies are listed, where that is narrower than `fault`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<FaultId>,
    /// Set for a failure at some length or size that could not be repeated, and so may have another cause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub seen_once: bool,
}

/// The stretch at a reply's end that repeats exactly. Tokens are counted as the pieces of its stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Repetition {
    /// How many characters come before it.
    pub start: usize,
    pub period: usize,
    pub times: usize,
    pub start_token: Option<usize>,
    pub period_tokens: Option<usize>,
}

impl Finding {
    pub fn of_fault(fault: FaultId, text: impl Into<String>) -> Self {
        Self { fault: Some(fault), text: text.into(), ..Self::default() }
    }

    pub fn cause_or_fault(&self) -> Option<FaultId> {
        self.cause.or(self.fault)
    }
}

impl CheckResult {
    pub fn faults(&self) -> impl Iterator<Item = FaultId> {
        self.findings.iter().filter_map(|finding| finding.fault)
    }
}
