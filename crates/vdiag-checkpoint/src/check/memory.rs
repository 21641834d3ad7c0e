//! Remembers what a check found, until the file is written or replaced.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use sha2::{Digest, Sha256};
use vdiag_record::FileCheck;

use crate::Error;
use crate::shard::Shard;

/// Raise it with every change to what counts as damage, so that older results are not used.
const RULES: u32 = 1;

pub(super) struct Memory {
    pub(super) folder: PathBuf,
    /// A file that has changed more recently is not remembered.
    pub(super) least_age: Duration,
}

impl Memory {
    /// `digest` is the one that `check` holds the file to.
    pub(super) fn get_or(
        &self,
        shard: &Shard,
        digest: Option<&str>,
        check: impl FnOnce() -> Result<FileCheck, Error>,
    ) -> Result<FileCheck, Error> {
        // A write during the check changes the stamp, so the entry is then never found.
        let Some(stamp) = shard.stamp(self.least_age) else { return check() };
        let key = format!("{} {RULES} {digest:?} {stamp}", env!("CARGO_PKG_VERSION"));
        let entry = self.folder.join(hex::encode(Sha256::digest(key)));
        if let Some(saved) = fs::read(&entry).ok().and_then(|json| serde_json::from_slice(&json).ok()) {
            return Ok(FileCheck { remembered: true, ..saved });
        }
        let found = check()?;
        // Without a cache, the next run only reads the file again.
        _ = fs::create_dir_all(&self.folder).and_then(|()| fs::write(entry, serde_json::to_vec(&found)?));
        Ok(found)
    }
}
