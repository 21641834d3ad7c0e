//! How a request ended.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::Grade;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Outcome {
    Healthy,
    GlyphRun,
    Loop,
    Gibberish,
    Empty,
    Crash,
    Hang,
    Rejected,
    WrongImage,
    Miscounted,
    Truncated,
    /// It reads well, and lacks what the answer is known to contain.
    WrongAnswer,
    /// The model wrote only its thinking, so a client gets nothing.
    NoAnswer,
    /// It reads well, and is further from a reference than noise explains.
    Differs,
    #[default]
    NotMeasured,
}

impl Outcome {
    pub fn grade(self) -> Grade {
        match self {
            Self::Healthy => Grade::Passed,
            Self::NotMeasured => Grade::NotMeasured,
            _ => Grade::Failed,
        }
    }

    pub fn is_failure(self) -> bool {
        self.grade() == Grade::Failed
    }

    /// Whether the model's own output was at fault, as it is after an overflow. A refusal or a hang is not that.
    pub fn is_garbage(self) -> bool {
        matches!(self, Self::GlyphRun | Self::Loop | Self::Gibberish | Self::Empty)
    }

    /// Whether the server wrote sound text, right or not. It is then not broken, and needs no reset.
    pub fn reads_well(self) -> bool {
        matches!(self, Self::Healthy | Self::WrongAnswer | Self::NoAnswer | Self::Differs)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}
