//! From a model's name to the files that are checked.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::folder::{INDEX, WEIGHTS, file_names, weight_files};
use crate::gguf::{header_on_disk, parts};
use crate::header::Wanted;
use crate::ollama::Manifest;
use crate::source::in_ollama;
use crate::{Error, expand_home};

/// All of them exist, so that a missing one is told before any time goes into the others.
pub(super) fn files_of(name: &str) -> Result<Vec<PathBuf>, Error> {
    let path = expand_home(name);
    let mut files = match in_ollama(name) {
        Some(model) => Manifest::find(model)?.weight_blobs()?,
        None if path.is_dir() => in_folder(&path)?,
        None => with_its_parts(&path)?,
    };
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.clone()));
    files.iter().try_for_each(|file| require_a_file(file))?;
    Ok(files)
}

/// The SHA-256 that a blob of Ollama's is named by, also through a link.
pub(super) fn digest_in_name(path: &Path) -> Option<String> {
    let of = |path: &Path| {
        let digest = path.file_name()?.to_str()?.strip_prefix("sha256-")?;
        let is_one = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_one.then(|| digest.to_ascii_lowercase())
    };
    of(path).or_else(|| of(&path.canonicalize().ok()?))
}

/// Opening a pipe would wait for ever.
fn require_a_file(path: &Path) -> Result<(), Error> {
    let is_file = path.metadata().map_err(Error::unreadable(path))?.is_file();
    is_file.then_some(()).ok_or_else(|| Error::NotAModel { name: path.display().to_string(), reason: "is not a file" })
}

fn with_its_parts(path: &Path) -> Result<Vec<PathBuf>, Error> {
    require_a_file(path)?;
    match header_on_disk(path) {
        // A blob's name does not lead to the other parts.
        Ok((header, _)) => {
            parts(path, &header).or_else(|error| digest_in_name(path).map(|_| vec![path.into()]).ok_or(error))
        }
        // It is of another format, or the check will say what is wrong with it.
        Err(_) => Ok(vec![path.into()]),
    }
}

/// What transformers would load, or else all the files of weights that lie directly in the folder.
fn in_folder(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut names = file_names(folder);
    let mut files = Vec::new();
    if names.iter().any(|name| name == WEIGHTS || name == INDEX) {
        files = weight_files(folder, Wanted(&[""]))?;
    } else {
        // macOS leaves hidden files with the same endings on other systems' disks.
        names.retain(|name| !name.starts_with('.'));
        names.retain(|name| [".safetensors", ".gguf"].iter().any(|ending| name.to_lowercase().ends_with(ending)));
        names.sort();
        for name in names {
            files.extend(with_its_parts(&folder.join(name))?);
        }
    }
    if files.is_empty() {
        return Err(Error::Lacks { place: folder.display().to_string(), what: "safetensors or GGUF file".into() });
    }
    Ok(files)
}
