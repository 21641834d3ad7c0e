//! Remembers the images that a scan began and did not finish, so that one which ends the process cannot do so for ever.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub(super) const FILE: &str = "unfinished.json";

/// How often each image has been begun.
pub(super) struct Attempts {
    path: PathBuf,
    counts: BTreeMap<String, u32>,
}

impl Attempts {
    pub(super) fn read(folder: &Path) -> Self {
        let path = folder.join(FILE);
        let counts = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        Self { path, counts }
    }

    pub(super) fn of(&self, name: &str) -> u32 {
        self.counts.get(name).copied().unwrap_or(0)
    }

    pub(super) fn begin(&mut self, name: &str) {
        *self.counts.entry(name.into()).or_default() += 1;
        self.save();
    }

    pub(super) fn end(&mut self, name: &str) {
        self.counts.remove(name);
        self.save();
    }

    /// A full disk is reported when the journal is written.
    fn save(&self) {
        let _ = if self.counts.is_empty() {
            fs::remove_file(&self.path)
        } else {
            fs::write(&self.path, serde_json::json!(self.counts).to_string())
        };
    }
}
