//! Finds a model's vision weights in Ollama's store.

mod modelfile;

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

pub use self::modelfile::Modelfile;
pub(crate) use self::modelfile::modelfile;
use crate::Error;
use crate::folder::parse_json;

/// Where the Linux service and the distributions' packages keep their stores.
const SERVICE_STORES: [&str; 3] =
    ["/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama"];

/// A manifest's path below `manifests`: host, namespace, model and tag.
struct Installed {
    store: PathBuf,
    parts: Vec<String>,
}

impl Installed {
    fn is_official(&self) -> bool {
        self.parts[0].contains("ollama")
    }

    /// The name as `ollama list` shows it.
    fn name(&self) -> String {
        let left_out = if self.is_official() { 1 + usize::from(self.parts[1] == "library") } else { 0 };
        format!("{}:{}", self.parts[left_out..3].join("/"), self.parts[3])
    }

    /// `name` is `[[HOST/]NAMESPACE/]MODEL[:TAG]`, in any case.
    fn is_called(&self, name: &str) -> bool {
        let mut parts: Vec<&str> = name.split('/').collect();
        let last = parts.pop().unwrap_or_default();
        let (model, tag) = last.split_once(':').unwrap_or((last, "latest"));
        if parts.is_empty() {
            parts.push("library");
        }
        parts.extend([model, tag]);
        let own = self.parts.iter().rev();
        parts.len() <= 4 && parts.iter().rev().zip(own).all(|(part, own)| part.eq_ignore_ascii_case(own))
    }
}

/// The list of one model's files.
pub(crate) struct Manifest {
    name: String,
    store: PathBuf,
    parts: Vec<String>,
    json: Value,
}

impl Manifest {
    pub(crate) fn find(name: &str) -> Result<Self, Error> {
        let stores: Vec<PathBuf> = match env::var_os("OLLAMA_MODELS").filter(|store| !store.is_empty()) {
            Some(store) => vec![store.into()],
            None => {
                let own = env::home_dir().map(|home| home.join(".ollama").join("models"));
                own.into_iter().chain(SERVICE_STORES.map(PathBuf::from)).collect()
            }
        };
        let (mut installed, mut places) = (Vec::new(), Vec::new());
        for store in &stores {
            match walk(store, Vec::new(), &mut installed) {
                Ok(()) => places.push(store.display().to_string()),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) => places.push(format!("{} ({error})", store.display())),
            }
        }
        if places.is_empty() {
            return Err(Error::NoOllamaStore(stores[0].clone()));
        }

        let Some(found) =
            installed.iter().filter(|model| model.is_called(name)).min_by_key(|model| !model.is_official())
        else {
            let mut present: Vec<String> = installed.iter().map(Installed::name).collect();
            present.sort();
            return Err(Error::NotInOllama { name: name.into(), store: places.join(" and "), present });
        };
        let path = manifests(&found.store, &found.parts);
        let json = parse_json(&fs::read(&path).map_err(Error::unreadable(&path))?, path.display())?;
        Ok(Self { name: name.into(), store: found.store.clone(), parts: found.parts.clone(), json })
    }

    /// Each with its kind, such as `model` or `template`.
    fn layers(&self) -> impl Iterator<Item = (&str, &Value)> {
        let layers = self.json["layers"].as_array().into_iter().flatten();
        layers.filter_map(|layer| {
            Some((layer["mediaType"].as_str()?.strip_prefix("application/vnd.ollama.image.")?, layer))
        })
    }

    /// The GGUF file that holds the vision tower.
    pub(crate) fn vision_blob(&self) -> Result<PathBuf, Error> {
        let layer = |wanted: &str| self.layers().find(|&(kind, _)| kind == wanted).map(|(_, layer)| layer);
        let Some(layer) = layer("projector").or_else(|| layer("model")) else {
            let what = match layer("tensor") {
                Some(_) => "GGUF layer: it is stored tensor by tensor, which vdiag does not read",
                None => "weights on this machine",
            };
            return Err(Error::Lacks { place: format!("ollama:{}", self.name), what: what.into() });
        };
        self.blob(layer)
    }

    fn blob(&self, layer: &Value) -> Result<PathBuf, Error> {
        let hash = layer["digest"].as_str().and_then(|digest| digest.strip_prefix("sha256:"));
        let hash = hash.filter(|hash| !hash.is_empty() && hash.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let damaged =
            || Error::damaged(manifests(&self.store, &self.parts).display(), "a layer's digest is no SHA-256");
        Ok(self.store.join("blobs").join(format!("sha256-{}", hash.ok_or_else(damaged)?)))
    }
}

fn manifests(store: &Path, parts: &[String]) -> PathBuf {
    parts.iter().fold(store.join("manifests"), |path, part| path.join(part))
}

fn walk(store: &Path, parts: Vec<String>, found: &mut Vec<Installed>) -> std::io::Result<()> {
    for entry in fs::read_dir(manifests(store, &parts))?.flatten() {
        let parts = [&parts[..], &[entry.file_name().to_string_lossy().into_owned()]].concat();
        match parts.len() {
            _ if parts[parts.len() - 1].starts_with('.') => {}
            4 if entry.path().is_file() => found.push(Installed { store: store.into(), parts }),
            ..4 if entry.path().is_dir() => walk(store, parts, found)?,
            _ => {}
        }
    }
    Ok(())
}
