//! Tests that need the parser itself, or several jobs in one process. tests/e2e runs the binary.

mod in_one_process;
mod manual;
mod reference;
mod released_flags;

use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}
