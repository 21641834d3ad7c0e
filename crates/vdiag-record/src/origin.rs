use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Where a result comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Origin {
    /// The version of vdiag that made it.
    pub version: String,
    /// When the run began, in RFC 3339.
    pub started: String,
    /// The arguments that repeat the run, from `vdiag` on.
    pub command: Vec<String>,
}

impl Origin {
    /// For a run that begins now. A job that no command line started has an empty `command`.
    pub fn now(command: Vec<String>) -> Self {
        let started = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        Self { version: env!("CARGO_PKG_VERSION").into(), started, command }
    }
}

/// How a run with a budget ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// It is still running, or was killed.
    #[default]
    Unfinished,
    Finished,
    OutOfTime,
    Interrupted,
}
