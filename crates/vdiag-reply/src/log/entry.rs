//! What each kind of log is cut into.

use serde_json::Value;

/// A line may hold a whole request with its images.
pub(super) const MOST_BYTES: usize = 64 << 20;

/// One line, element or row.
pub(super) struct Entry {
    /// The number of its first line, or in an array its place. Both count from 1.
    pub(super) number: u64,
    /// The error says why it cannot be read.
    pub(super) content: Result<Value, String>,
}

pub(super) fn too_long() -> String {
    format!("it is over the limit of {} MiB", MOST_BYTES >> 20)
}

pub(super) fn unreadable(error: impl std::fmt::Display) -> String {
    format!("the log cannot be read from here on ({error})")
}

pub(super) const NOT_TEXT: &str = "it is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8";
