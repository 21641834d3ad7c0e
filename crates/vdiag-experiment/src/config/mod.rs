//! Reads the TOML files that people write, with errors that give the line.

mod fields;
mod node;

use std::path::{Path, PathBuf};

pub(crate) use self::fields::{Fields, command, did_you_mean};
pub(crate) use self::node::{ConfigError, Kind, Node};
use crate::Error;

/// For the files that people write by hand.
const MAX_TOML_BYTES: u64 = 16 << 20;
/// For results and logs of replies.
const MAX_DATA_BYTES: u64 = 1 << 30;

/// A saved result.
pub fn read_text(path: &Path) -> Result<String, Error> {
    read_at_most(path, MAX_DATA_BYTES)
}

pub(crate) fn read_toml(path: &Path) -> Result<String, Error> {
    read_at_most(path, MAX_TOML_BYTES)
}

fn read_at_most(path: &Path, bytes: u64) -> Result<String, Error> {
    let text = vdiag_checkpoint::read_text(path, bytes);
    text.map_err(|error| Error::File { path: path.to_owned(), reason: format!("cannot be read: {error}") })
}

/// A path as a file in `folder` means it.
pub(crate) fn resolve(path: &str, folder: &Path) -> PathBuf {
    folder.join(vdiag_checkpoint::expand_home(path))
}
