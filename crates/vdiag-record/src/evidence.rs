use serde::{Deserialize, Serialize};

/// Where a figure or a verdict comes from, the strongest kind first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// A server's replies.
    #[default]
    Observed,
    /// The tensors inside a server, or vdiag's tower on cuBLAS.
    Measured,
    /// A server's own operands, through the model of a GPU's tensor cores.
    Emulated,
    /// vdiag's tower on the CPU, with an engine's profile.
    Predicted,
}

/// Where an engine profile's arithmetic is known from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// It was compared with a running build.
    Run,
    /// It was read in the engine's source.
    Read,
}
