//! From a model's name to its settings and tensors.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::folder::{CONFIG, INDEX, PREPROCESSOR, Settings, WEIGHTS, weight_files};
use crate::header::Wanted;
use crate::hub::{Repository, Snapshot};
use crate::{Error, Hub, Tensors};

/// A model whose settings have been read.
pub struct Checkpoint {
    name: String,
    settings: Settings,
    source: Source,
}

enum Source {
    Folder(PathBuf),
    Hub(Box<Snapshot>),
}

impl Checkpoint {
    /// `name` is a folder, a file in one, or a hub id with an optional `@revision`. What exists on disk wins.
    pub fn find(name: &str, hub: &Hub) -> Result<Self, Error> {
        let not_a_model = |reason| Error::NotAModel { name: name.to_owned(), reason };
        let path = Path::new(name);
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
            Source::Folder(_) => None,
            Source::Hub(snapshot) => Some(snapshot.commit()),
        }
    }

    /// The content of `config.json`.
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

    /// The tensors whose names start with one of `prefixes`, after any leading `model.`.
    ///
    /// If they must be downloaded, `progress` gets the bytes that are here and the total.
    pub fn tensors(&self, prefixes: &[&str], progress: &mut dyn FnMut(u64, u64)) -> Result<Tensors, Error> {
        let wanted = Wanted(prefixes);
        match &self.source {
            Source::Folder(folder) => Tensors::open(&self.name, &weight_files(folder, wanted)?, wanted),
            Source::Hub(snapshot) => snapshot.tensors(&self.settings, wanted, progress),
        }
    }
}
