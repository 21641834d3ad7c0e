//! What the end-to-end tests share.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

pub fn fixture(path: &str) -> PathBuf {
    root().join("tests/fixtures").join(path)
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Runs a script of tests/oracle and returns what it prints.
pub fn oracle(script: &str, args: &[&str]) -> String {
    let python = std::env::var_os("VDIAG_TEST_PYTHON").expect("VDIAG_TEST_PYTHON must name a Python with transformers");
    let output = Command::new(python).arg(root().join("tests/oracle").join(script)).args(args).output().unwrap();
    assert!(output.status.success(), "{script} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
