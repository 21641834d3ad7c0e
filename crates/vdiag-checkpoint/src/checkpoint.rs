//! A model's settings and tensors, wherever its files are.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::draft::Original;
use crate::file_hash::weights_sha256;
use crate::folder::{PREPROCESSOR, files_below, weight_files};
use crate::gguf::{Gguf, is_widened_from, rewrite};
use crate::header::Wanted;
use crate::lora::ADAPTER_WEIGHTS;
use crate::quantized::Quantization;
use crate::source::{self, Adapter, AdapterPlace, Found, Source, in_ollama};
use crate::{Draft, Error, Hub, ModelEdit, Modelfile, OllamaModel, Stored, Tensors, ollama};

/// A model whose settings have been read.
pub struct Checkpoint(Found);

impl Checkpoint {
    /// `name` is a folder, a file in one, a GGUF file, `ollama:NAME[:TAG]`, a hub id with an optional `:file` and
    /// `@revision`, or the address of its page. It may be a LoRA adapter's, or `BASE+ADAPTER`. What exists on disk wins.
    pub fn find(name: &str, hub: &Hub) -> Result<Self, Error> {
        source::find(name, hub).map(Self)
    }

    /// The GGUF file of any model that holds the first of `tensors`, if `name` stands for one. Others of them that
    /// it holds can be read too.
    pub fn holding(name: &str, tensors: &[String], hub: &Hub) -> Result<Option<Self>, Error> {
        Ok(source::holding(name, tensors, hub)?.map(Self))
    }

    /// Any GGUF file with its other parts, and the names of the tensors in them that cannot be read.
    pub fn whole_gguf(path: &std::path::Path) -> Result<(Self, Vec<String>), Error> {
        source::whole_gguf(path).map(|(found, unreadable)| (Self(found), unreadable))
    }

    /// For each of the weights that a server has `loaded` from the model `name`, the tensors in its file. Ollama renames
    /// and joins some. A name that no file has stays as it is.
    pub fn stored_names(name: &str, loaded: &[String]) -> Result<Vec<Vec<String>>, Error> {
        source::stored_names(name, loaded)
    }

    /// Whether its language model is in a GGUF file without the tower.
    pub fn has_a_text_only_blob(&self) -> bool {
        source::has_a_text_only_blob(self.name())
    }

    /// The name that it was found by, with the file that was chosen among GGUF files.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether the name that was given fits other GGUF files too.
    pub fn is_assumed(&self) -> bool {
        self.0.is_assumed
    }

    /// If it is an adapter, the name of the model that it lies over.
    pub fn base(&self) -> Option<&str> {
        self.0.adapter.as_ref().map(|adapter| adapter.base.as_str())
    }

    /// The hub's commit. For an adapter, it is the adapter's.
    pub fn revision(&self) -> Option<&str> {
        match (self.0.adapter.as_ref().map(|adapter| &adapter.place), &self.0.source) {
            (Some(AdapterPlace::Hub(files)), _) | (None, Source::Gguf(_, Some((files, _)))) => Some(files.commit()),
            (None, Source::Hub(snapshot)) => Some(snapshot.commit()),
            _ => None,
        }
    }

    fn gguf(&self) -> Option<&Gguf> {
        if let Source::Gguf(gguf, _) = &self.0.source { Some(gguf) } else { None }
    }

    pub fn is_gguf(&self) -> bool {
        self.gguf().is_some()
    }

    /// `None` also for a model that is split over several files. One on the hub is there after [`Checkpoint::tensors`].
    pub fn gguf_file(&self) -> Option<&Path> {
        if let [file] = &self.gguf()?.files[..] { Some(file) } else { None }
    }

    /// Writes a copy of a GGUF file in which the tensors `names` are stored as F32 or BF16.
    pub fn write_widened(&self, names: &[String], stored: Stored, out: &mut impl Write) -> Result<(), Error> {
        let lacks = |what: String| Error::Lacks { place: self.name().into(), what };
        let (Some(gguf), Some(file), Stored::F32 | Stored::Bf16) = (self.gguf(), self.gguf_file(), stored) else {
            return Err(lacks(format!("GGUF file that could be widened to {}", stored.name())));
        };
        let tensors = gguf.tensors()?;
        let mut chosen = Vec::new();
        for name in names {
            chosen.push((name.as_str(), tensors.get(name).ok_or_else(|| lacks(format!("tensor {name}")))?));
        }
        rewrite(file, &chosen, stored, out)
    }

    /// Whether `path` holds nothing but what [`Checkpoint::write_widened`] or a [`Draft`] made of these very weights.
    pub fn is_the_source_of(&self, path: &Path) -> Result<bool, Error> {
        if self.is_gguf() {
            // One on the hub may not be here yet.
            self.tensors(&[], &mut |_, _| {})?;
        }
        let is_widened = self.gguf_file().is_some_and(|source| is_widened_from(path, source));
        Ok(is_widened || Draft::source_of(path).map_or(Ok(false), |source| Ok(source == self.all_weights_sha256()?))?)
    }

    /// It covers the language model too. On the hub, the commit stands for the files.
    fn all_weights_sha256(&self) -> Result<String, Error> {
        match self.gguf_file().or(self.folder()) {
            Some(path) => weights_sha256(path),
            None => Ok(hex::encode(Sha256::digest(self.revision().unwrap_or(self.name())))),
        }
    }

    /// For a model that was named as `ollama:`, the same model with `replacement` in place of this file.
    pub fn modelfile(&self, replacement: &Path) -> Result<Option<Modelfile>, Error> {
        let model = in_ollama(self.name()).zip(self.gguf());
        let edited = |(name, gguf): (&str, &Gguf)| {
            OllamaModel::find(name)?.modelfile(ModelEdit::File { replaced: &gguf.files[0], replacement })
        };
        model.map(edited).transpose()
    }

    /// Fills the empty folder `store` with links, so that Ollama finds that same model there. Returns its name.
    pub fn write_ollama_store(&self, replacement: &Path, store: &Path) -> Result<String, Error> {
        let lacks = || Error::Lacks { place: self.name().into(), what: "manifest of Ollama's".into() };
        let (name, gguf) = in_ollama(self.name()).zip(self.gguf()).ok_or_else(lacks)?;
        ollama::write_trial_store(name, &gguf.files[0], replacement, store)
    }

    /// The folder that it was found in, unless it is a GGUF file or on the hub.
    pub fn folder(&self) -> Option<&Path> {
        if let Source::Folder(folder) = &self.0.source { Some(folder) } else { None }
    }

    /// A copy of all its files, without any adapter, that is to become `output`. A folder that is there already must
    /// have no file that the copy lacks, since it will be replaced.
    ///
    /// If files must be downloaded, `progress` gets the bytes that are here and the total.
    pub fn draft(&self, output: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<Draft, Error> {
        let original = match &self.0.source {
            Source::Gguf(..) => {
                let lacks = || Error::Lacks { place: self.name().into(), what: "single GGUF file".into() };
                Original::Gguf(self.gguf_file().ok_or_else(lacks)?)
            }
            Source::Folder(folder) => {
                let files = files_below(folder)?;
                Draft::check_nothing_is_lost(output, |name| files.contains_key(name))?;
                Original::Files(files)
            }
            Source::Hub(snapshot) => {
                let whole = snapshot.whole()?;
                Draft::check_nothing_is_lost(output, |name| whole.names.contains(name))?;
                Original::Files(whole.fetch(progress)?)
            }
        };
        Draft::new(original, self.all_weights_sha256()?, output)
    }

    /// Whether it was found in Ollama's store, or is named as its blobs are.
    pub fn is_in_ollama(&self) -> bool {
        let is_a_blob =
            Path::new(self.name()).file_name().is_some_and(|name| name.to_string_lossy().starts_with("sha256-"));
        self.is_gguf() && (is_a_blob || in_ollama(self.name()).is_some())
    }

    /// Whether any vision tensor of a GGUF file is quantized.
    pub fn is_quantized(&self) -> bool {
        self.gguf().is_some_and(|gguf| gguf.entries.values().any(|entry| entry.stored.is_quantized()))
    }

    /// The shape of a GGUF file's vision tensor, which tells more than its metadata does.
    pub fn shape(&self, tensor: &str) -> Option<&[usize]> {
        Some(&self.gguf()?.entries.get(tensor)?.shape)
    }

    /// The content of `config.json`, or a GGUF file's metadata as one flat object.
    pub fn config(&self) -> &Value {
        &self.0.settings.config
    }

    /// The image processor's settings.
    pub fn preprocessor(&self) -> Result<&Value, Error> {
        let lacks = || Error::Lacks { place: self.name().into(), what: PREPROCESSOR.into() };
        self.0.settings.preprocessor.as_ref().ok_or_else(lacks)
    }

    /// A hash of the config and the image processor's settings, however their files are laid out.
    pub fn settings_sha256(&self) -> String {
        hex::encode(Sha256::digest(json!([self.config(), self.0.settings.preprocessor]).to_string()))
    }

    /// The tensors whose names start with one of `prefixes`, after any leading `model.`. Of a GGUF file, all
    /// vision tensors.
    ///
    /// If they must be downloaded, `progress` gets the bytes that are here and the total.
    pub fn tensors(&self, prefixes: &[&str], progress: &mut dyn FnMut(u64, u64)) -> Result<Tensors, Error> {
        let (wanted, hub) = (Wanted(prefixes), Hub::from_env());
        let tensors = match &self.0.source {
            Source::Folder(folder) => Tensors::open(self.name(), &weight_files(folder, wanted)?, wanted, hub.cache())?,
            Source::Hub(snapshot) => snapshot.tensors(wanted, progress)?,
            Source::Gguf(gguf, remote) => {
                if let Some((files, names)) = remote {
                    for (_, name) in names.iter().enumerate().filter(|&(index, _)| gguf.is_needed(index)) {
                        files.fetch(name, progress)?;
                    }
                }
                return Tensors::verified(self.name(), gguf.tensors()?, hub.cache());
            }
        };
        let tensors = tensors.dequantized(Quantization(self.config()))?;
        let Some(Adapter { config, place, .. }) = &self.0.adapter else { return Ok(tensors) };
        let file = match place {
            AdapterPlace::Folder(folder) => folder.join(ADAPTER_WEIGHTS),
            AdapterPlace::Hub(files) => files.fetch(ADAPTER_WEIGHTS.as_ref(), progress)?,
        };
        Ok(tensors.with_adapter(Tensors::open(self.name(), &[file], wanted, hub.cache())?, config.clone()))
    }
}
