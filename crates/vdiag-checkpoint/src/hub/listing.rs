//! The hub's list of a model's files.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    /// The commit.
    pub(super) sha: Option<String>,
    siblings: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    rfilename: String,
    lfs: Option<Large>,
}

#[derive(Serialize, Deserialize)]
struct Large {
    sha256: Option<String>,
}

impl Listing {
    pub(super) fn of(commit: String, names: impl Iterator<Item = String>) -> Self {
        Self { sha: Some(commit), siblings: names.map(|rfilename| Listed { rfilename, lfs: None }).collect() }
    }

    /// They become paths in the cache, so one that would leave it is passed over.
    pub(super) fn names(&self) -> Vec<String> {
        let stays_inside =
            |name: &&String| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        self.siblings.iter().map(|file| &file.rfilename).filter(stays_inside).cloned().collect()
    }

    pub(super) fn sha256(&self, name: &str) -> Option<&str> {
        self.siblings.iter().find(|file| file.rfilename == name)?.lfs.as_ref()?.sha256.as_deref()
    }
}
