//! The number that says which format a result is in.

use serde::{Deserialize, Serialize};

/// The version of the format that this release writes.
pub const SCHEMA: u32 = 1;

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub(crate) struct Versioned<T> {
    pub schema: u32,
    #[serde(flatten)]
    pub body: T,
}
