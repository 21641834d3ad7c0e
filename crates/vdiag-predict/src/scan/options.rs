//! What to scan, and where its journal is.

use std::path::PathBuf;

use vdiag_image::Resolution;

use super::shard::Shard;

#[derive(Clone, Debug)]
pub struct ScanOptions {
    pub folder: PathBuf,
    /// The folder that holds the journal.
    pub out: PathBuf,
    pub shard: Shard,
    /// Whether to go on with a journal that is there. Without this, one is refused.
    pub resume: bool,
    /// For the pages of a PDF.
    pub resolution: Resolution,
}

impl ScanOptions {
    pub fn new(folder: impl Into<PathBuf>, out: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            out: out.into(),
            shard: Shard::WHOLE,
            resume: false,
            resolution: Resolution::default(),
        }
    }
}
