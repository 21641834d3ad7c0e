use serde::{Deserialize, Serialize};

/// A way to repair a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum RepairMethod {
    /// Store weights in a wider type.
    Promote,
    /// Multiply weights by powers of two.
    Rescale,
}
