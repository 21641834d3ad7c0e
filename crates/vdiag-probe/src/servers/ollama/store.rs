//! A store of links for each Ollama that vdiag starts. Ollama prunes, migrates and converts what is in its store, and
//! the user's must stay as it is.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;
use vdiag_process::{Container, Launch, script_at};
use vdiag_system::link;
use walkdir::WalkDir;

pub(super) const VARIABLE: &str = "OLLAMA_MODELS";
const MANIFESTS: [&str; 2] = ["manifests", "manifests-v2"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contents {
    Links,
    /// Commands follow the start, which may add a model.
    LinksBeforeASetup,
    Nothing,
}

/// If `words` may start Ollama, makes a store in `folder`, and points them to it.
pub(super) fn redirect(
    words: &mut [String],
    launch: &Launch,
    contents: Contents,
    folder: &Path,
) -> io::Result<Option<TempDir>> {
    if !may_start_ollama(words, launch) {
        return Ok(None);
    }
    let named = value_of(VARIABLE, words, launch);
    let home = value_of(if cfg!(windows) { "USERPROFILE" } else { "HOME" }, words, launch)
        .or_else(env::home_dir)
        .unwrap_or_default();
    let original = std::path::absolute(launch.folder.join(named.clone().unwrap_or(home.join(".ollama/models"))))?;
    // A matrix names an empty store so that its `setup` can fill it, and nothing in that could be harmed.
    if contents == Contents::LinksBeforeASetup && named.is_some() && manifests(&original).next().is_none() {
        return Ok(None);
    }

    fs::create_dir_all(folder)?;
    let store = tempfile::Builder::new().prefix(".vdiag-ollama-").tempdir_in(std::path::absolute(folder)?)?;
    let about = |error: io::Error| {
        io::Error::new(error.kind(), format!("its store {} cannot be mirrored in links ({error})", original.display()))
    };
    if contents != Contents::Nothing {
        link_the_blobs(&original, store.path())
            .and_then(|()| copy_the_manifests(&original, store.path()))
            .map_err(about)?;
    }
    let path = store.path().display().to_string();
    for word in words.iter_mut().filter(|word| assigned(VARIABLE, word).is_some()) {
        *word = format!("{VARIABLE}={path}");
    }

    Ok(Some(store))
}

/// Links cannot lead out of a container, so that gets the store read-only.
pub(super) fn mount_read_only(container: &mut Container, env: &BTreeMap<String, Option<String>>) {
    let named = env.get(VARIABLE).and_then(Option::as_deref);
    let store = named.or(container.args.iter().find_map(|word| word.split("OLLAMA_MODELS=").nth(1)));
    let store = Path::new(store.unwrap_or("/root/.ollama/models"));
    let read_only = |word: &String| {
        let is_a_mount = word.contains(',') && word.contains("type=");
        let parts: Vec<_> = word.split(if is_a_mount { [',', '='] } else { [':', ','] }).collect();
        let holds_it = |part: &&str| part.len() > 1 && store.starts_with(part);
        match parts.iter().skip(1).rposition(holds_it) {
            _ if parts.iter().any(|part| ["ro", "rw", "readonly"].contains(part)) => word.clone(),
            Some(_) if is_a_mount => format!("{word},readonly"),
            Some(before) => format!("{word}{}ro", if before + 2 == parts.len() { ':' } else { ',' }),
            None => word.clone(),
        }
    };
    let args: Vec<String> = container.args.iter().map(read_only).collect();
    let is_changed = args != container.args;
    container.args = args;
    if is_changed && !env.contains_key("OLLAMA_NOPRUNE") {
        container.args.extend(["-e".into(), "OLLAMA_NOPRUNE=1".into()]);
    }
}

/// It may be behind a wrapper, or in a script. A store of links does no harm to another program.
fn may_start_ollama(words: &[String], launch: &Launch) -> bool {
    let scripts = words
        .iter()
        .filter_map(|word| script_at(&launch.folder.join(word)).or_else(|| script_at(&launch.locate(word))));
    let set = launch.env.keys().filter(|name| name.starts_with("OLLAMA_")).cloned();
    let mut texts = words.iter().cloned().chain(scripts.flatten()).chain(set);
    texts.any(|text| text.to_lowercase().contains("ollama"))
}

fn assigned<'a>(name: &str, word: &'a str) -> Option<&'a str> {
    word.strip_prefix(name)?.strip_prefix('=')
}

/// As the program will see it: from `env NAME=VALUE` in its command, from its own variables, or inherited.
fn value_of(name: &str, words: &[String], launch: &Launch) -> Option<PathBuf> {
    let value = match (words.iter().rev().find_map(|word| assigned(name, word)), launch.env.get(name)) {
        (Some(value), _) => Some(value.into()),
        (None, Some(value)) => value.as_ref().map(PathBuf::from),
        (None, None) => env::var_os(name).map(PathBuf::from),
    };
    value.filter(|value| !value.as_os_str().is_empty())
}

fn link_the_blobs(original: &Path, store: &Path) -> io::Result<()> {
    fs::create_dir(store.join("blobs"))?;
    let blobs = match fs::read_dir(original.join("blobs")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        blobs => blobs?,
    };
    for blob in blobs {
        let blob = blob?;
        let name = blob.file_name().to_string_lossy().into_owned();
        // Ollama would go on writing a download or a conversion that is not finished.
        let hash = name.strip_prefix("sha256").and_then(|rest| rest.get(1..));
        if hash.is_some_and(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit())) {
            link(&blob.path(), &store.join("blobs").join(name))?;
        }
    }
    Ok(())
}

fn manifests(store: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = MANIFESTS.map(|folder| WalkDir::new(store.join(folder)).follow_links(true)).into_iter().flatten();
    entries.flatten().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

/// They are copied, since Ollama writes a manifest in place.
fn copy_the_manifests(original: &Path, store: &Path) -> io::Result<()> {
    for manifest in manifests(original) {
        let copy = store.join(manifest.strip_prefix(original).expect("it was found there"));
        fs::create_dir_all(copy.parent().expect("it is in the store"))?;
        // From 0.40 a name is a link to its manifest, which is a blob.
        let blob = fs::read_link(&manifest).ok().and_then(|target| Some(store.join("blobs").join(target.file_name()?)));
        match blob.filter(|blob| blob.exists()) {
            Some(blob) => link(&blob, &copy)?,
            None => fs::write(copy, fs::read(manifest)?)?,
        }
    }
    Ok(())
}
