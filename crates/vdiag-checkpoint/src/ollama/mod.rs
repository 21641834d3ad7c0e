//! Finds a model's vision weights in Ollama's store.

mod model;
mod modelfile;
mod renamed;
mod trial_store;

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

pub use self::model::OllamaModel;
pub use self::modelfile::{ModelEdit, Modelfile};
pub(crate) use self::renamed::names_in_the_file;
pub(crate) use self::trial_store::write as write_trial_store;
use crate::Error;
use crate::folder::parse_json;

/// The error for a missing model names so many of the most similar.
const MODELS_NAMED: usize = 5;
/// Where the Linux service and the distributions' packages keep their stores.
const SERVICE_STORES: [&str; 3] =
    ["/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama"];

/// The folders of names, in the order that Ollama looks.
const LAYOUTS: [&str; 2] = ["manifests-v2", "manifests"];

/// Which manifest of a list Ollama takes, among those that are stored as GGUF. The last is named in an error.
const RUNNERS: [&str; 3] = ["llamacpp", "ggml", "mlx"];

struct Installed {
    store: PathBuf,
    manifest: PathBuf,
    /// Its host, namespace, model and tag.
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
        // The library has had two names.
        if parts.len() == 2 && self.is_official() && parts[0].contains("ollama") {
            parts.remove(0);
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
    path: PathBuf,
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
            let walked = LAYOUTS.map(|layout| walk(store, &store.join(layout), Vec::new(), &mut installed));
            let errors = || walked.iter().filter_map(|walked| walked.as_ref().err());
            match errors().find(|error| error.kind() != std::io::ErrorKind::NotFound) {
                Some(error) => places.push(format!("{} ({error})", store.display())),
                None if errors().count() < LAYOUTS.len() => places.push(store.display().to_string()),
                None => {}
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
            present.dedup();
            present.sort_by_cached_key(|other| strsim::levenshtein(name, other));
            let others = present.len().saturating_sub(MODELS_NAMED);
            present.truncate(MODELS_NAMED);
            return Err(Error::NotInOllama { name: name.into(), store: places.join(" and "), present, others });
        };
        let Installed { store, manifest: path, parts } = found;
        let manifest = Self {
            name: name.into(),
            store: store.clone(),
            path: path.clone(),
            parts: parts.clone(),
            json: read(path)?,
        };
        if manifest.json["manifests"].is_array() { manifest.chosen_from_list() } else { Ok(manifest) }
    }

    /// A list names a manifest for each runner, and only some of them may have been pulled.
    fn chosen_from_list(self) -> Result<Self, Error> {
        let children = self.json["manifests"].as_array().into_iter().flatten();
        for runner in RUNNERS {
            let is_for_it =
                |child: &&Value| child["runner"].as_str().is_some_and(|own| own.trim().eq_ignore_ascii_case(runner));
            let Some(child) = children.clone().find(is_for_it) else { continue };
            if child["layers"].is_array() {
                return Ok(Self { json: child.clone(), ..self });
            }
            let path = self.blob(child)?;
            if path.is_file() {
                return Ok(Self { json: read(&path)?, path, ..self });
            }
        }
        Err(Error::Lacks { place: format!("ollama:{}", self.name), what: "weights on this machine".into() })
    }

    fn config(&self) -> Result<Value, Error> {
        let config = &self.json["config"];
        Ok(if config.is_object() { read(&self.blob(config)?).unwrap_or_default() } else { Value::Null })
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

    /// The GGUF files of the tower and of the language model.
    pub(crate) fn gguf_blobs(&self) -> Result<Vec<PathBuf>, Error> {
        self.layers()
            .filter(|(kind, _)| ["model", "projector"].contains(kind))
            .map(|(_, layer)| self.blob(layer))
            .collect()
    }

    /// Every file of weights, in whichever format.
    pub(crate) fn weight_blobs(&self) -> Result<Vec<PathBuf>, Error> {
        let layers = self.layers().filter(|(kind, _)| ["model", "projector", "adapter", "tensor"].contains(kind));
        let blobs = layers.map(|(_, layer)| self.blob(layer)).collect::<Result<Vec<_>, _>>()?;
        if blobs.is_empty() {
            return Err(Error::Lacks {
                place: format!("ollama:{}", self.name),
                what: "weights on this machine".into(),
            });
        }
        Ok(blobs)
    }

    fn blob(&self, layer: &Value) -> Result<PathBuf, Error> {
        let hash = layer["digest"].as_str().and_then(|digest| digest.strip_prefix("sha256:"));
        let hash = hash.filter(|hash| !hash.is_empty() && hash.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let damaged = || Error::damaged(self.path.display(), "its digest is no SHA-256");
        Ok(self.store.join("blobs").join(format!("sha256-{}", hash.ok_or_else(damaged)?)))
    }
}

fn read(manifest: &Path) -> Result<Value, Error> {
    parse_json(&fs::read(manifest).map_err(Error::unreadable(manifest))?, manifest.display())
}

fn walk(store: &Path, folder: &Path, parts: Vec<String>, found: &mut Vec<Installed>) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten() {
        let parts = [&parts[..], &[entry.file_name().to_string_lossy().into_owned()]].concat();
        let path = entry.path();
        match parts.len() {
            _ if parts[parts.len() - 1].starts_with('.') => {}
            // A link whose blob is gone still hides an older manifest of that name, as it does for Ollama.
            4 if !path.is_dir() => found.push(Installed { store: store.into(), manifest: path, parts }),
            ..4 if path.is_dir() => walk(store, &path, parts, found)?,
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_layers_that_hold_weights_are_listed() {
        let blobs = |kinds: &[&str]| {
            let layer = |(index, kind)| json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{index}")});
            let json = json!({"layers": Vec::from_iter(kinds.iter().enumerate().map(layer))});
            Manifest { name: "m".into(), store: "s".into(), path: "p".into(), parts: Vec::new(), json }.weight_blobs()
        };
        let expected = [0, 2, 3, 4].map(|index| PathBuf::from(format!("s/blobs/sha256-{index}")));
        assert_eq!(blobs(&["model", "template", "projector", "adapter", "tensor"]).unwrap(), expected);
        assert!(matches!(blobs(&["license"]), Err(Error::Lacks { .. })));
    }
}
