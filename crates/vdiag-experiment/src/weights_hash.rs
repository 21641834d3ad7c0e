//! The hashes by which files of weights are known.

use std::path::Path;

use vdiag_checkpoint::file_sha256;
use vdiag_process::Interrupt;

/// `None` if it cannot be read before `stop` is raised.
pub fn hash_of(file: &Path, stop: &Interrupt) -> Option<String> {
    let of_a_blob = file.file_name()?.to_str()?.strip_prefix("sha256-");
    of_a_blob.map(Into::into).or_else(|| file_sha256(file, &|| stop.is_raised()).ok())
}
