//! An installed model, from which another with one change is to be made.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::modelfile::modelfile;
use super::{Manifest, ModelEdit, Modelfile};
use crate::gguf::header_on_disk;
use crate::{Error, write_whole};

pub struct OllamaModel(Manifest);

impl OllamaModel {
    /// The key of a GGUF file, after the name of its architecture.
    pub const ROPE_BASE: &str = "rope.freq_base";

    pub fn find(name: &str) -> Result<Self, Error> {
        Manifest::find(name).map(Self)
    }

    /// The GGUF file of the language model.
    pub fn weights(&self) -> Result<PathBuf, Error> {
        let layer = self.0.layers().find(|&(kind, _)| kind == "model").ok_or_else(|| self.lacks("GGUF layer"))?;
        self.0.blob(layer.1)
    }

    /// Whether its prompts are made by a `TEMPLATE`, though its GGUF file has a chat template of its own.
    pub fn overrides_its_template(&self) -> Result<bool, Error> {
        let has_a_renderer = self.0.config()?["renderer"].as_str().is_some_and(|name| !name.is_empty());
        let has_its_own = header_on_disk(&self.weights()?)?.0.metadata.contains_key("tokenizer.chat_template");
        Ok(has_its_own && !has_a_renderer && self.0.layers().any(|(kind, _)| kind == "template"))
    }

    pub fn modelfile(&self, edit: ModelEdit) -> Result<Modelfile, Error> {
        modelfile(&self.0, edit)
    }

    /// Writes a copy of its weights in which only the RoPE base differs.
    pub fn copy_with_rope_base(&self, base: f32, copy: &Path) -> Result<(), Error> {
        let weights = self.weights()?;
        let (header, _) = header_on_disk(&weights)?;
        let architecture = header.metadata.get("general.architecture").and_then(|name| name.as_str());
        let key = format!("{}.{}", architecture.unwrap_or_default(), Self::ROPE_BASE);
        let place = *header.floats_at.get(&key).ok_or_else(|| self.lacks(&key))?;
        let mut original = File::open(&weights).map_err(Error::unreadable(&weights))?;
        let written = write_whole(copy, |file| {
            io::copy(&mut original, file)?;
            file.seek(SeekFrom::Start(place))?;
            file.write_all(&base.to_le_bytes())
        });
        written.map_err(Error::Unwritable)
    }

    fn lacks(&self, what: &str) -> Error {
        Error::Lacks { place: format!("ollama:{}", self.0.name), what: what.into() }
    }
}
