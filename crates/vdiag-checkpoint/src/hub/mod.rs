//! The Hugging Face hub: its settings, and the names of its models.

mod client;
mod download;
mod files;
mod listing;
mod part;
mod snapshot;
mod whole;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs, io};

pub(crate) use files::Files;
pub(crate) use snapshot::Snapshot;

use crate::{Error, HubError};

/// Where the hub is, and where its files are kept.
#[derive(Clone)]
pub struct Hub {
    endpoint: String,
    token: Option<String>,
    offline: bool,
    /// How long the hub may be silent.
    timeout: Duration,
    /// The cache of Hugging Face's own tools, which is only read.
    shared_cache: PathBuf,
    own_cache: PathBuf,
}

impl Hub {
    /// Reads the variables that Hugging Face's own tools read, and the token that they saved.
    pub fn from_env() -> Self {
        let variable =
            |name: &str| env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let path = |name: &str| variable(name).map(crate::expand_home);
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| crate::expand_home("~/.cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let saved_token = || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok();
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()).trim_end_matches('/').into(),
            token: variable("HF_TOKEN")
                .or_else(saved_token)
                .map(|token| token.trim().to_owned())
                .filter(|token| !token.is_empty()),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_true),
            timeout: Duration::from_secs(seconds.unwrap_or(20).clamp(1, 86_400)),
            shared_cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            own_cache: home.join("vdiag"),
        }
    }

    /// The checkpoint's folder, if `name` is one, or an id whose files Hugging Face's own tools have downloaded.
    pub fn folder_of(&self, name: &str) -> Option<PathBuf> {
        let downloaded = || {
            let repository = Repository::parse(name)?;
            let commit =
                fs::read_to_string(repository.folder(&self.shared_cache).join("refs").join(&repository.revision));
            let commit = commit.map_or(repository.revision.clone(), |commit| commit.trim().into());
            is_plain(&commit).then(|| repository.snapshot(&self.shared_cache, &commit))
        };
        let folder: PathBuf = if Path::new(name).exists() { name.into() } else { downloaded()? };
        folder.join(crate::folder::CONFIG).is_file().then_some(folder)
    }

    /// The folder that downloads go to.
    pub fn cache(&self) -> &Path {
        &self.own_cache
    }
}

/// A model on the hub, and a branch, tag or commit of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Repository {
    id: String,
    revision: String,
    /// A GGUF file in it, or the quantization of one.
    pub(crate) file: Option<String>,
}

/// Whether `part` is safe both in a URL and as the name of a file.
fn is_plain(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Keeps other processes out of `folder` until the file is dropped.
fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join("lock"))?;
    match file.lock() {
        // Some network file systems have no locks.
        Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
        _ => Ok(file),
    }
}

impl Repository {
    /// Reads `owner/name`, with an optional `:file` and `@revision` in either order.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let up_to_a_mark = |text: &'_ str| text.split(['@', ':']).next().unwrap_or_default().to_owned();
        let after = |mark: char| name.split_once(mark).map(|(_, rest)| up_to_a_mark(rest));
        let (id, revision, file) = (up_to_a_mark(name), after('@').unwrap_or("main".into()), after(':'));
        let (owner, model) = id.split_once('/')?;
        let has_each_once = name.matches('@').count() <= 1 && name.matches(':').count() <= 1;
        let is_sound =
            [owner, model, &revision].into_iter().all(is_plain) && has_each_once && file.as_deref() != Some("");
        is_sound.then_some(Self { id, revision, file })
    }

    /// Such repositories may have a `config.json` too.
    pub(crate) fn is_named_as_gguf(&self) -> bool {
        self.file.is_some() || self.id.to_lowercase().ends_with("gguf")
    }

    /// Reads the address of a model's page, or of one of its revisions or files. The error says what else it is.
    pub(crate) fn from_address(address: &str) -> Option<Result<Self, &'static str>> {
        let bare = address.trim().split_once("://").map_or(address.trim(), |(_, rest)| rest).trim_start_matches("www.");
        let path = ["huggingface.co/", "hf.co/"].iter().find_map(|host| bare.strip_prefix(host))?;
        let parts = Vec::from_iter(path.split(['?', '#']).next()?.trim_end_matches('/').split('/'));
        let name = match parts[..] {
            ["datasets" | "spaces" | "collections", ..] => None,
            [owner, model, "blob" | "resolve", revision, ref file @ ..]
                if file.join("/").to_lowercase().ends_with(".gguf") =>
            {
                Some(format!("{owner}/{model}:{}@{revision}", file.join("/")))
            }
            [owner, model, "tree" | "blob" | "resolve" | "commit", revision, ..] => {
                Some(format!("{owner}/{model}@{revision}"))
            }
            [owner, model, ..] => Some(format!("{owner}/{model}")),
            _ => None,
        };
        Some(name.and_then(|name| Self::parse(&name)).ok_or("is not the page of a model"))
    }

    /// The model's folder in `cache`. Both caches have the same layout.
    fn folder(&self, cache: &Path) -> PathBuf {
        cache.join(format!("models--{}", self.id.replace('/', "--")))
    }

    fn snapshot(&self, cache: &Path, commit: &str) -> PathBuf {
        self.folder(cache).join("snapshots").join(commit)
    }

    fn failed(&self) -> impl Fn(HubError) -> Error {
        |reason| Error::Hub { model: self.to_string(), reason }
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.id)?;
        self.file.iter().try_for_each(|file| write!(f, ":{file}"))?;
        if self.revision == "main" { Ok(()) } else { write!(f, "@{}", self.revision) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_of_a_page_is_a_hub_id() {
        let id = |address: &str| Repository::from_address(address).map(|found| found.map(|found| found.to_string()));
        for rest in ["", "/", "?library=transformers", "/tree/main", "/blob/main/config.json", "/discussions/3#x"] {
            assert_eq!(id(&format!("https://hf.co/a/b{rest}")), Some(Ok("a/b".into())), "{rest}");
        }
        assert_eq!(id("hf.co/a/b/tree/v2"), Some(Ok("a/b@v2".into())));
        assert_eq!(id("hf.co/a/b/blob/v2/q4/mmproj.gguf"), Some(Ok("a/b:q4/mmproj.gguf@v2".into())));
        assert_eq!(id("hf.co/a/b:Q8_0"), Some(Ok("a/b:Q8_0".into())));
        assert!(["hf.co/datasets/a/b", "hf.co/a"].iter().all(|text| id(text).unwrap().is_err()));
        assert_eq!(id("https://localhost/a/b"), None);
    }

    #[test]
    fn paths_are_not_hub_ids() {
        for name in ["Qwen/Qwen2.5-VL-3B-Instruct", "a/b@v1.0", "a/b:c.gguf@v1"] {
            assert_eq!(Repository::parse(name).unwrap().to_string(), name);
        }
        for name in ["model", "./model", "../a", "/a", "a/b/c", "a/", "~/a", "a/b@../c", "a/b?x", "a b/c"] {
            assert_eq!(Repository::parse(name), None, "{name}");
        }
    }
}
