//! The result of rewriting a weights file.

use serde::{Deserialize, Serialize};

use crate::{Activations, Origin};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    #[serde(flatten)]
    pub origin: Origin,
    /// The new file. `None` if no stored type needed to change.
    pub output: Option<String>,
    /// `F32` or `BF16`.
    pub stored_as: String,
    /// The GEMMs that were taken off f16, in the order that they run.
    pub promote: Vec<String>,
    /// The tensors that hold their weights.
    pub tensors: Vec<String>,
    pub bytes_added: u64,
    /// Places that are at risk whatever the file stores.
    pub beyond_repair: Vec<String>,
    /// Whether every image is safe in `after`.
    pub clean: bool,
    pub before: Activations,
    /// The run on the new file, or on the old one if there is none.
    pub after: Activations,
    /// The command that gives Ollama the new file.
    pub ollama_create: Option<Vec<String>>,
    pub warnings: Vec<String>,
}
