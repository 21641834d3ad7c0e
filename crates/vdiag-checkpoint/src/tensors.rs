//! The vision tensors of a checkpoint.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::header::{Wanted, plain_name};
use crate::known_hashes::KnownHashes;
use crate::lora::{Lora, LoraConfig};
use crate::quantized::{self, Quantization};
use crate::shard::Shard;
use crate::tensor::{InFile, MAX_VALUES};
use crate::{Error, Stored, Tensor};

/// The wanted tensors of a checkpoint, all known to be finite.
pub struct Tensors {
    place: String,
    by_name: BTreeMap<String, Tensor>,
    sha256: String,
    lora: Option<Lora>,
}

impl Tensors {
    /// Opens safetensors files.
    pub(crate) fn open(place: &str, files: &[PathBuf], wanted: Wanted, cache: &Path) -> Result<Self, Error> {
        let mut by_name = BTreeMap::new();
        for path in files {
            let (shard, header) = Shard::of_safetensors(path)?;
            // Old checkpoints saved this counter of positions, which is no weight.
            let is_wanted = |name: &str| wanted.includes(name) && !name.ends_with(".position_ids");
            let entries: Vec<_> = header.entries.into_iter().filter(|entry| is_wanted(&entry.name)).collect();
            entries.iter().try_for_each(|entry| quantized::refuse_other_methods(&entry.name))?;
            for entry in entries {
                let Some(stored) = Stored::named(&entry.info.dtype.to_string()) else {
                    let known = "F32, F16, BF16, FP8, I8 with scales, and MLX's affine quantization";
                    return Err(Error::StoredType { name: entry.name, stored: entry.info.dtype.to_string(), known });
                };
                if entry.info.shape.iter().product::<usize>() as u64 > MAX_VALUES {
                    let reason = format!("tensor {} is over the limit of {MAX_VALUES} values", entry.name);
                    return Err(Error::damaged(path.display(), reason));
                }
                let place = InFile { shard: shard.clone(), offset: entry.bytes.start };
                by_name
                    .insert(plain_name(&entry.name).into(), Tensor::new(entry.name, place, stored, entry.info.shape));
            }
        }
        Self::verified(place, by_name, cache)
    }

    pub(crate) fn verified(place: &str, by_name: BTreeMap<String, Tensor>, cache: &Path) -> Result<Self, Error> {
        let sha256 = KnownHashes::new(cache).get_or(&by_name, || {
            let digests: Vec<Result<String, Error>> =
                by_name.par_iter().map(|(name, tensor)| tensor.verify(name)).collect();
            Ok(hex::encode(Sha256::digest(digests.into_iter().collect::<Result<String, Error>>()?)))
        })?;
        Ok(Self { place: place.to_owned(), by_name, sha256, lora: None })
    }

    /// Makes one tensor of each quantized weight and its scales.
    pub(crate) fn dequantized(self, quantization: Quantization) -> Result<Self, Error> {
        Ok(Self { by_name: quantization.apply(self.by_name)?, ..self })
    }

    pub(crate) fn with_adapter(self, adapter: Self, config: LoraConfig) -> Self {
        if adapter.by_name.is_empty() {
            return self;
        }
        let lora = Lora { config, tensors: adapter.by_name };
        let sha256 = hex::encode(Sha256::digest([self.sha256, adapter.sha256, lora.settings()].concat()));
        Self { sha256, lora: Some(lora), ..self }
    }

    /// Of the names, types, shapes and bytes. Sharding and a leading `model.` do not change it.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// The names, without a leading `model.`. An adapter's tensors follow, as its file has them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str).chain(self.lora.iter().flat_map(Lora::names))
    }

    /// The shape of the tensor of that name (without a leading `model.`), if there is one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.by_name.get(name).map(Tensor::shape)
    }

    /// The tensor of that name (without a leading `model.`), which must have that shape.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor, Error> {
        match self.by_name.get(name) {
            Some(tensor) if tensor.shape() == shape => Ok(tensor.clone()),
            Some(tensor) => Err(Error::Shape {
                name: tensor.name().into(),
                found: tensor.shape().to_vec(),
                expected: shape.to_vec(),
            }),
            None => Err(Error::Lacks { place: self.place.clone(), what: format!("tensor {name}") }),
        }
    }

    /// `tensor` with the model's adapter merged into it, and the adapter's tensors that this used.
    ///
    /// An adapter may know a tensor by another name than the checkpoint does, so `names` lists all that it can have.
    pub fn adapted(&self, tensor: Tensor, names: &[String]) -> Result<(Tensor, Vec<&str>), Error> {
        match &self.lora {
            Some(lora) => lora.merge(tensor, names),
            None => Ok((tensor, Vec::new())),
        }
    }
}
