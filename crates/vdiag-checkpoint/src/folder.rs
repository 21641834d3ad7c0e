//! The files of a checkpoint in transformers' layout.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use walkdir::WalkDir;

use crate::header::Wanted;
use crate::{Error, read_text};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const PREPROCESSOR: &str = "preprocessor_config.json";
/// Newer releases of transformers nest the image processor's settings in this file.
pub(crate) const PROCESSOR: &str = "processor_config.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

/// The index of the largest published model takes some 15 MB.
pub(crate) const MAX_JSON_BYTES: u64 = 64 << 20;

/// A checkpoint's settings.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) config: Value,
    pub(crate) preprocessor: Option<Value>,
}

impl Settings {
    /// `file` gives the JSON of a file by name, if it exists.
    pub(crate) fn gather(
        place: &str,
        mut file: impl FnMut(&str) -> Result<Option<Value>, Error>,
    ) -> Result<Self, Error> {
        let config = file(CONFIG)?.ok_or_else(|| Error::Lacks { place: place.into(), what: CONFIG.into() })?;
        Ok(Self { config, preprocessor: Self::preprocessor(file)? })
    }

    pub(crate) fn preprocessor(
        mut file: impl FnMut(&str) -> Result<Option<Value>, Error>,
    ) -> Result<Option<Value>, Error> {
        let nested = file(PROCESSOR)?.and_then(|processor| processor.get("image_processor").cloned());
        if nested.is_some() { Ok(nested) } else { file(PREPROCESSOR) }
    }

    pub(crate) fn read(folder: &Path) -> Result<Self, Error> {
        Self::gather(&folder.display().to_string(), |name| read_json(&folder.join(name)))
    }
}

pub(crate) fn parse_json(bytes: &[u8], file: impl std::fmt::Display) -> Result<Value, Error> {
    match serde_json::from_slice(bytes) {
        _ if bytes.starts_with(b"version https://git-lfs") => {
            Err(Error::damaged(file, "it is a Git LFS pointer (run `git lfs pull`)"))
        }
        _ if bytes.trim_ascii_start().starts_with(b"<") => {
            Err(Error::damaged(file, "it is a web page, saved in place of the file"))
        }
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(Error::damaged(file, "it is not a JSON object")),
        Err(error) => Err(Error::damaged(file, format!("it is not JSON ({error})"))),
    }
}

pub(crate) fn read_json(path: &Path) -> Result<Option<Value>, Error> {
    match read_text(path, MAX_JSON_BYTES) {
        Ok(text) => parse_json(text.as_bytes(), path.display()).map(Some),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::unreadable(path)(error)),
    }
}

/// The shards that an index lists for the wanted tensors.
pub(crate) fn shards_in_index(index: &Value, wanted: Wanted) -> Result<BTreeSet<String>, Error> {
    let map = BTreeMap::<String, String>::deserialize(&index["weight_map"])
        .map_err(|_| Error::damaged(INDEX, "it has no weight_map from names to files"))?;
    let shards: BTreeSet<String> =
        map.into_iter().filter(|(name, _)| wanted.includes(name)).map(|(_, file)| file).collect();
    let leaves = |shard: &&String| !Path::new(shard).components().all(|part| matches!(part, Component::Normal(_)));
    match shards.iter().find(leaves) {
        Some(shard) => Err(Error::damaged(INDEX, format!("it names {shard}, which is outside the checkpoint"))),
        None => Ok(shards),
    }
}

/// The shards of a checkpoint whose index was copied from another, as MLX's converter did. Empty if the index fits.
pub(crate) fn shards_despite_index(index: &Value, present: &[String]) -> BTreeSet<String> {
    let mut listed = index["weight_map"].as_object().into_iter().flat_map(|map| map.values()).filter_map(Value::as_str);
    if listed.any(|shard| present.iter().any(|file| file == shard)) {
        return BTreeSet::new();
    }
    let is_a_shard =
        |file: &&String| file.starts_with("model-") && file.ends_with(".safetensors") && !file.contains('/');
    present.iter().filter(is_a_shard).cloned().collect()
}

pub(crate) fn file_names(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// The files of `folder` that hold the wanted tensors. Other shards need not be there.
pub(crate) fn weight_files(folder: &Path, wanted: Wanted) -> Result<Vec<PathBuf>, Error> {
    let lacks = |what: String| Error::Lacks { place: folder.display().to_string(), what };
    if folder.join(WEIGHTS).is_file() {
        return Ok(vec![folder.join(WEIGHTS)]);
    }
    let index = read_json(&folder.join(INDEX))?.ok_or_else(|| lacks(format!("{WEIGHTS} or {INDEX}")))?;
    let present = |shard: String| match folder.join(&shard) {
        path if path.is_file() => Ok(path),
        _ => Err(lacks(format!("{shard}, which its index names"))),
    };
    let others = shards_despite_index(&index, &file_names(folder));
    let shards = if others.is_empty() { shards_in_index(&index, wanted)? } else { others };
    shards.into_iter().map(present).collect()
}

/// Every file by its name in the folder, but for the records of Git and of the hub's tools.
pub(crate) fn files_below(folder: &Path) -> Result<BTreeMap<PathBuf, PathBuf>, Error> {
    let entries = WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
    let mut files = BTreeMap::new();
    for entry in entries.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != ".cache") {
        let entry = entry
            .map_err(|error| Error::Unreadable { path: error.path().unwrap_or(folder).into(), reason: error.into() })?;
        if entry.file_type().is_file() {
            files.insert(entry.path().strip_prefix(folder).expect("it is below").into(), entry.into_path());
        }
    }
    Ok(files)
}

/// Whether it is the same model once more, for another loader. Other files of weights may be parts that it needs.
pub(crate) fn is_in_another_format(name: &Path) -> bool {
    let file = name.file_name().unwrap_or_default().to_string_lossy();
    let is_named_so =
        ["pytorch_model", "tf_model", "flax_model", "consolidated"].iter().any(|start| file.starts_with(start));
    (is_named_so && name.components().count() == 1)
        || [".gguf", ".onnx", ".onnx_data", ".tflite"].iter().any(|ending| file.ends_with(ending))
}

/// For a file of weights, whether it is one that transformers loads.
pub(crate) fn holds_weights(name: &Path) -> Option<bool> {
    let name = name.to_str()?;
    let others = [".bin", ".pt", ".pth", ".gguf", ".onnx", ".onnx_data", ".h5", ".msgpack", ".tflite"];
    if name.ends_with(".safetensors") {
        Some(!name.starts_with("consolidated") && !name.contains(['/', '\\']))
    } else {
        (others.iter().any(|ending| name.ends_with(ending)) && name != "training_args.bin").then_some(false)
    }
}
