//! A store of one model in which one file is replaced, so that Ollama can try that without a change to its own store.

use std::path::Path;
use std::{fs, io};

use serde_json::json;
use vdiag_system::link;

use super::Manifest;
use crate::{Error, file_sha256};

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

fn hash_and_size(path: &Path) -> io::Result<(String, u64)> {
    Ok((file_sha256(path, &|| false)?, path.metadata()?.len()))
}
