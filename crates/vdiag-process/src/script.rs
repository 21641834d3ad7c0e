//! Reads the scripts that a server's command names.

use std::fs;
use std::path::Path;

const MOST_SCRIPT_BYTES: u64 = 64 << 10;

/// The lines of a shell script or a Modelfile.
pub fn script_at(path: &Path) -> Option<Vec<String>> {
    path.metadata().ok().filter(|about| about.is_file() && about.len() < MOST_SCRIPT_BYTES)?;
    let text = fs::read_to_string(path).ok()?;
    let name = path.file_name()?.to_string_lossy();
    let is_a_script = name.contains("Modelfile")
        || [".sh", ".bat", ".cmd", ".ps1"].iter().any(|ending| name.ends_with(ending))
        || text.lines().next()?.ends_with("sh");
    is_a_script.then(|| text.lines().filter(|line| !line.starts_with('#')).map(Into::into).collect())
}
