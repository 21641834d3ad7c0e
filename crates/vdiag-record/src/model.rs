//! Which weights a result is about.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Model {
    /// As it was given.
    pub name: String,
    pub family: String,
    /// The hub's commit.
    pub revision: Option<String>,
    /// Of the vision tensors alone, however they are sharded.
    pub sha256: String,
    /// Of its config and its preprocessor's, or of a GGUF file's metadata. `None` in results of the first release.
    #[serde(default)]
    pub settings_sha256: Option<String>,
    /// Set if this model ran only because another could not be had.
    pub stand_in_for: Option<StandIn>,
    /// Vision tensors in the files that the config does not call for, such as an unmerged adapter's.
    pub unused_tensors: Vec<String>,
    /// How many GEMMs have their weights stored in each type.
    #[serde(default)]
    pub stored: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct StandIn {
    pub model: String,
    pub reason: String,
}

impl Model {
    /// For a model of the hub, the name that finds this commit again.
    pub fn pinned(&self) -> Option<String> {
        Some(format!("{}@{}", self.name.split('@').next()?, self.revision.as_ref()?))
    }

    /// Whether both were loaded, and differ in their weights or settings.
    pub fn differs_from(&self, other: &Self) -> bool {
        let settings = self.settings_sha256.as_ref().zip(other.settings_sha256.as_ref());
        let are_loaded = !self.sha256.is_empty() && !other.sha256.is_empty();
        are_loaded && (self.sha256 != other.sha256 || settings.is_some_and(|(own, others)| own != others))
    }
}
