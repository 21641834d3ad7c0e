//! From a model's name to its settings and tensors.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::folder::{CONFIG, INDEX, PREPROCESSOR, Settings, WEIGHTS, weight_files};
use crate::gguf::{Gguf, is_gguf, rewrite};
use crate::header::Wanted;
use crate::hub::{Repository, Snapshot};
use crate::{Error, Hub, Modelfile, Stored, Tensor, Tensors, ollama};

/// A model whose settings have been read.
pub struct Checkpoint {
    name: String,
    settings: Settings,
    source: Source,
}

enum Source {
    Folder(PathBuf),
    Hub(Box<Snapshot>),
    Gguf(PathBuf, BTreeMap<String, Tensor>),
}

impl Checkpoint {
    /// `name` is a folder, a file in one, a GGUF file, `ollama:NAME[:TAG]`, a hub id with an optional `@revision`,
    /// or the address of its page. What exists on disk wins.
    pub fn find(name: &str, hub: &Hub) -> Result<Self, Error> {
        let not_a_model = |reason| Error::NotAModel { name: name.to_owned(), reason };
        let name = &*match Repository::from_address(name).filter(|_| !Path::new(name).exists()) {
            Some(repository) => repository.map_err(not_a_model)?.to_string(),
            None => crate::expand_home(name).display().to_string(),
        };
        let path = Path::new(name);
        let gguf = match in_ollama(name) {
            _ if path.exists() => (path.is_file() && is_gguf(path)).then(|| path.to_owned()),
            Some(model) => Some(ollama::Manifest::find(model)?.vision_blob()?),
            _ if is_gguf(path) => return Err(not_a_model("does not exist")),
            _ => None,
        };
        if let Some(file) = gguf {
            let Gguf { metadata, tensors } = Gguf::open(name, &file)?;
            let settings = Settings { config: metadata, preprocessor: None };
            return Ok(Self { name: name.to_owned(), settings, source: Source::Gguf(file, tensors) });
        }

        let folder = if path.is_dir() {
            Some(path)
        } else if path.is_file() {
            let is_part = [CONFIG, WEIGHTS, INDEX].iter().any(|file| path.ends_with(file));
            let folder = path.parent().filter(|_| is_part).ok_or_else(|| not_a_model("is a file of another kind"))?;
            Some(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })
        } else {
            None
        };
        let (settings, source) = match folder {
            Some(folder) => (Settings::read(folder)?, Source::Folder(folder.to_owned())),
            None => {
                let repository = Repository::parse(name).ok_or_else(|| not_a_model("does not exist"))?;
                let (snapshot, settings) = Snapshot::find(hub, repository)?;
                (settings, Source::Hub(Box::new(snapshot)))
            }
        };
        Ok(Self { name: name.to_owned(), settings, source })
    }

    /// The name that it was found by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The hub's commit.
    pub fn revision(&self) -> Option<&str> {
        match &self.source {
            Source::Folder(_) | Source::Gguf(..) => None,
            Source::Hub(snapshot) => Some(snapshot.commit()),
        }
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self.source, Source::Gguf(..))
    }

    pub fn gguf_file(&self) -> Option<&Path> {
        if let Source::Gguf(file, _) = &self.source { Some(file) } else { None }
    }

    /// Writes a copy of a GGUF file in which the vision tensors `names` are stored as F32 or BF16.
    pub fn write_widened(&self, names: &[String], stored: Stored, out: &mut impl Write) -> Result<(), Error> {
        let lacks = |what: String| Error::Lacks { place: self.name.clone(), what };
        let (Source::Gguf(file, tensors), Stored::F32 | Stored::Bf16) = (&self.source, stored) else {
            return Err(lacks(format!("GGUF file that could be widened to {}", stored.name())));
        };
        let mut chosen = Vec::new();
        for name in names {
            chosen.push((name.as_str(), tensors.get(name).ok_or_else(|| lacks(format!("tensor {name}")))?));
        }
        rewrite(file, &chosen, stored, out)
    }

    /// For a model that was named as `ollama:`, the same model with `replacement` as its vision weights.
    pub fn modelfile(&self, replacement: &Path) -> Result<Option<Modelfile>, Error> {
        let name = in_ollama(&self.name).filter(|_| !Path::new(&self.name).exists());
        name.map(|name| ollama::modelfile(name, replacement)).transpose()
    }

    /// Whether it was found in Ollama's store, or is named as its blobs are.
    pub fn is_in_ollama(&self) -> bool {
        let path = Path::new(&self.name);
        self.is_gguf()
            && (!path.exists() || path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("sha256-")))
    }

    /// Whether any vision tensor is quantized.
    pub fn is_quantized(&self) -> bool {
        matches!(&self.source, Source::Gguf(_, tensors) if tensors.values().any(|tensor| tensor.stored().is_quantized()))
    }

    /// The shape of a GGUF file's vision tensor, which tells more than its metadata does.
    pub fn shape(&self, tensor: &str) -> Option<&[usize]> {
        let Source::Gguf(_, tensors) = &self.source else { return None };
        tensors.get(tensor).map(Tensor::shape)
    }

    /// The content of `config.json`, or a GGUF file's metadata as one flat object.
    pub fn config(&self) -> &Value {
        &self.settings.config
    }

    /// The image processor's settings.
    pub fn preprocessor(&self) -> Result<&Value, Error> {
        self.settings
            .preprocessor
            .as_ref()
            .ok_or_else(|| Error::Lacks { place: self.name.clone(), what: PREPROCESSOR.into() })
    }

    /// The tensors whose names start with one of `prefixes`, after any leading `model.`. Of a GGUF file, all
    /// vision tensors.
    ///
    /// If they must be downloaded, `progress` gets the bytes that are here and the total.
    pub fn tensors(&self, prefixes: &[&str], progress: &mut dyn FnMut(u64, u64)) -> Result<Tensors, Error> {
        let wanted = Wanted(prefixes);
        match &self.source {
            Source::Folder(folder) => Tensors::open(&self.name, &weight_files(folder, wanted)?, wanted),
            Source::Gguf(_, tensors) => Tensors::verified(&self.name, tensors.clone()),
            Source::Hub(snapshot) => snapshot.tensors(&self.settings, wanted, progress),
        }
    }
}

/// What follows `ollama:`.
fn in_ollama(name: &str) -> Option<&str> {
    name.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("ollama")).map(|(_, model)| model.trim())
}
