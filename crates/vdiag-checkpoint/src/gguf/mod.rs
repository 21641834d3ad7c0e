//! GGUF files: llama.cpp's projectors, and Ollama's blobs that hold a text model and its tower together.

mod header;
mod rewrite;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use self::header::{Header, Info};
pub(crate) use self::rewrite::rewrite;
use crate::tensors::{MAX_VALUES, Shard};
use crate::{Error, Stored, Tensor};

/// How the names of vision tensors start.
const VISION: [&str; 2] = ["v.", "mm."];

/// ggml's types, by number. A gap is a number that is no longer used.
const TYPE_NAMES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS \
                          IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 \
                          - - - MXFP4 NVFP4 Q1_0 Q2_0";

/// A file whose header has been read and checked. Of its tensors, only the vision tower's are known.
pub(crate) struct Gguf {
    pub(crate) metadata: Value,
    pub(crate) tensors: BTreeMap<String, Tensor>,
}

/// Whether a file is GGUF by its content, or is meant to be by its name.
pub(crate) fn is_gguf(path: &Path) -> bool {
    let mut start = [0; 4];
    let has_magic = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"GGUF";
    has_magic || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

impl Gguf {
    /// `name` is what the user calls the model.
    pub(crate) fn open(name: &str, path: &Path) -> Result<Self, Error> {
        let (file, length) = Shard::file(path)?;
        let damaged = |reason: String| Error::damaged(path.display(), reason);
        let header = Header::parse(&file, length).map_err(damaged)?;
        let shard = Shard::new(path, file);

        let (mut tensors, mut total_bytes) = (BTreeMap::new(), 0);
        for info in &header.tensors {
            // Of a text tensor, which is never read, only the start is known to be there.
            let is_vision = VISION.iter().any(|prefix| info.name.starts_with(prefix));
            let tensor = is_vision.then(|| checked(info, &shard, damaged)).transpose()?;
            let bytes = tensor.as_ref().map_or(0, Tensor::bytes) as u64;
            total_bytes += bytes;
            let needed = info.offset.saturating_add(bytes).max(total_bytes);
            if needed > length {
                return Err(damaged(format!("it is truncated, with {length} bytes of at least {needed}")));
            }
            if tensor.is_some_and(|tensor| tensors.insert(info.name.clone(), tensor).is_some()) {
                return Err(damaged(format!("it has two tensors named {}", info.name)));
            }
        }

        let metadata = Value::Object(header.metadata);
        if !tensors.keys().any(|name| name.starts_with("v.")) {
            let architecture = metadata["general.architecture"].as_str().unwrap_or("unnamed").into();
            return Err(Error::NoVision { model: name.into(), architecture });
        }
        Ok(Self { metadata, tensors })
    }
}

fn type_number(stored: Stored) -> u32 {
    TYPE_NAMES.split(' ').position(|name| name == stored.name()).expect("ggml has every stored type") as u32
}

fn checked(info: &Info, shard: &Arc<Shard>, damaged: impl Fn(String) -> Error) -> Result<Tensor, Error> {
    let Info { name, shape, type_number, offset, .. } = info;
    let type_name = TYPE_NAMES.split(' ').nth(*type_number as usize).filter(|&name| name != "-");
    let known = [Stored::F32, Stored::F16, Stored::Bf16, Stored::Q8_0, Stored::Q4K, Stored::Q6K];
    let Some(stored) = known.into_iter().find(|stored| Some(stored.name()) == type_name) else {
        let stored = type_name.map_or(format!("the unknown type {type_number}"), Into::into);
        return Err(Error::StoredType { name: name.clone(), stored, known: "F32, F16, BF16, Q8_0, Q4_K and Q6_K" });
    };
    let values = shape.iter().try_fold(1u64, |values, &size| values.checked_mul(size));
    if shape.is_empty() || !values.is_some_and(|values| (1..=MAX_VALUES).contains(&values)) {
        return Err(damaged(format!("tensor {name} claims the shape {shape:?}")));
    }
    let shape: Vec<usize> = shape.iter().map(|&size| size as usize).collect();
    if !shape[shape.len() - 1].is_multiple_of(stored.block_values()) {
        return Err(damaged(format!("the rows of tensor {name} are not whole blocks of {}", stored.name())));
    }
    Ok(Tensor::new(name.clone(), shard, stored, shape, *offset))
}
