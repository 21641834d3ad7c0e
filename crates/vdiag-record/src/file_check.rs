//! What reading a file of weights shows, with no server.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct FileCheck {
    pub file: String,
    pub bytes: u64,
    pub tensors: u64,
    /// How many of the tensors were not judged: integers, unknown types, and all those of a cut file.
    pub unchecked_tensors: u64,
    /// Whether this is the result of an earlier run, since which the file has not changed.
    pub remembered: bool,
    /// The first 16 at most.
    pub damage: Vec<Damage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Damage {
    /// Values that are NaN or infinite.
    NonFinite { tensor: String, count: u64 },
    /// The same among the scales of a quantized tensor's blocks.
    NonFiniteScales { tensor: String, count: u64 },
    /// Finite values or scales that are absurdly far above the rest of the tensor.
    HugeValues { tensor: String, count: u64 },
    /// The file has `bytes`, and its header calls for at least `needed`.
    Cut { bytes: u64, needed: u64 },
    /// The file's SHA-256 is not the one that Ollama named it by.
    WrongDigest,
}
