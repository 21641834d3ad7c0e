use std::path::{Path, PathBuf};

/// `path` with a leading `~` as the user's home. No shell expands one in a file, in quotes or after `=`.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    match (path.as_ref().strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.as_ref().to_owned(),
    }
}
