//! A store of one model in which one file is replaced, so that Ollama can try that without a change to its own store.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::Manifest;
use crate::Error;

const MODEL: &str = "vdiag-trial";

/// The blobs are links. Returns the model's name in `store`.
pub(crate) fn write(name: &str, replaced: &Path, replacement: &Path, store: &Path) -> Result<String, Error> {
    let old = Manifest::find(name)?;
    let mut new = Manifest {
        name: MODEL.into(),
        store: store.into(),
        path: old.path.clone(),
        parts: Vec::new(),
        json: old.json.clone(),
    };
    let folder = store.join("manifests/registry.ollama.ai/library").join(MODEL);
    [&folder, &store.join("blobs")].into_iter().try_for_each(fs::create_dir_all).map_err(Error::Unwritable)?;

    let mut layers = old.json["layers"].as_array().cloned().unwrap_or_default();
    for layer in layers.iter_mut().chain([&mut old.json["config"].clone()]) {
        let mut file = old.blob(layer)?;
        if file == replaced {
            let (hash, size) = hash_and_size(replacement).map_err(Error::unreadable(replacement))?;
            (layer["digest"], layer["size"], file) = (json!(format!("sha256:{hash}")), json!(size), replacement.into());
        }
        let blob = new.blob(layer)?;
        if !blob.exists() {
            std::path::absolute(&file).and_then(|file| link(&file, &blob)).map_err(Error::Unwritable)?;
        }
    }
    new.json["layers"] = layers.into();
    fs::write(folder.join("latest"), new.json.to_string()).map_err(Error::Unwritable)?;
    Ok(MODEL.into())
}

fn link(file: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(file, link);
    #[cfg(not(unix))]
    return fs::hard_link(file, link);
}

fn hash_and_size(path: &Path) -> io::Result<(String, u64)> {
    let (mut file, mut hash, mut chunk) = (File::open(path)?, Sha256::new(), vec![0; 1 << 20]);
    while let length @ 1.. = file.read(&mut chunk)? {
        hash.update(&chunk[..length]);
    }
    Ok((hex::encode(hash.finalize()), file.metadata()?.len()))
}
