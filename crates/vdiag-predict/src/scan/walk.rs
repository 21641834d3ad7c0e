//! The files below a folder, one at a time.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// A name, and the file or why the folder of that name cannot be read.
pub(super) type Found = (String, io::Result<PathBuf>);

/// Links to folders are given like files and not entered, since they can form a loop.
pub(super) fn walk(root: PathBuf) -> impl Iterator<Item = Found> {
    WalkDir::new(&root).min_depth(1).into_iter().filter_map(move |entry| match entry {
        Ok(entry) if entry.file_type().is_dir() => None,
        Ok(entry) => Some((name_below(&root, entry.path()), Ok(entry.into_path()))),
        Err(error) => {
            let name = name_below(&root, error.path().unwrap_or(&root));
            Some((name, Err(error.into_io_error().expect("only a link that is followed gives another error"))))
        }
    })
}

/// Relative to `root`, with `/`. Bytes that are not UTF-8 are escaped, so that names stay apart.
fn name_below(root: &Path, path: &Path) -> String {
    let parts = path.strip_prefix(root).unwrap_or(path).iter().map(|part| match part.to_str() {
        Some(text) => text.to_owned(),
        None => part.as_encoded_bytes().escape_ascii().to_string(),
    });
    parts.collect::<Vec<_>>().join("/")
}
