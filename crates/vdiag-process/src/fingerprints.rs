//! The files that a server is made from, by which a resumed run knows that it is still the same server.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

use crate::Launch;
use crate::mentions::libraries_beside;
use crate::script::script_at;

/// A larger file is known by its length and its time, since reading it would take longer than a cell.
const MOST_HASHED_BYTES: u64 = 64 << 20;
/// What counts in a folder that a command names.
const CHECKPOINT_ENDINGS: [&str; 4] = [".gguf", ".safetensors", ".bin", "config.json"];
const MOST_ENTRIES: usize = 2000;

type Stamp = (u64, Option<SystemTime>);

/// Takes fingerprints of files. It reads each only once while it stays as it is.
#[derive(Default)]
pub struct Fingerprints(BTreeMap<PathBuf, (Stamp, String)>);

impl Fingerprints {
    /// Of the programs, their ggml libraries, and the files that `words` name, each under that name.
    pub fn of(&mut self, words: &[String], launch: &Launch) -> BTreeMap<String, String> {
        files_of(words, launch).into_iter().filter_map(|(name, path)| Some((name, self.of_file(path)?))).collect()
    }

    fn of_file(&mut self, path: PathBuf) -> Option<String> {
        let about = path.metadata().ok().filter(fs::Metadata::is_file)?;
        let stamp = (about.len(), about.modified().ok());
        if let Some((_, fingerprint)) = self.0.get(&path).filter(|(known, _)| *known == stamp) {
            return Some(fingerprint.clone());
        }
        let content = if about.len() <= MOST_HASHED_BYTES {
            fs::read(&path).ok()?
        } else {
            format!("{} {}", about.len(), stamp.1?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs()).into_bytes()
        };
        let fingerprint = hex::encode(&Sha256::digest(content)[..8]);
        self.0.insert(path, (stamp, fingerprint.clone()));
        Some(fingerprint)
    }
}

fn files_of(words: &[String], launch: &Launch) -> Vec<(String, PathBuf)> {
    let mut files = Vec::new();
    for name in names_in(words).filter(|name| launch.secrets.hide(name) == *name) {
        let path = locate(name, launch);
        let mut parts = parts_of(&path);
        if let Some(script) = script_at(&path) {
            // A script's own folder is where a Modelfile's paths start, and often those of a shell script too.
            let beside = |word: &str| path.with_file_name(word);
            let named =
                names_in(&script).flat_map(|word| [locate(word, launch), beside(word)]).filter(|part| part.is_file());
            parts.extend(named.flat_map(|part| [parts_of(&part), vec![part]].concat()));
        }
        files.extend(
            parts
                .into_iter()
                .map(|part| (part.strip_prefix(&launch.folder).unwrap_or(&part).display().to_string(), part)),
        );
        files.push((name.into(), path));
    }
    files
}

/// A path may be part of `--model=FILE`, of a volume `FOLDER:/models`, or of a line for a shell.
fn names_in(words: &[String]) -> impl Iterator<Item = &str> {
    let parts = words.iter().flat_map(|word| word.split([' ', '=', ':', ',', ';', '\'', '"']).chain([word.as_str()]));
    parts.filter(|name| name.contains(char::is_alphabetic))
}

/// The file of that name, or else the program.
fn locate(name: &str, launch: &Launch) -> PathBuf {
    let program = launch.locate(name);
    if program.is_absolute() { program } else { launch.folder.join(name) }
}

/// The weights and configs in a folder, the other parts of a split GGUF file, or the ggml libraries of a program.
fn parts_of(path: &Path) -> Vec<PathBuf> {
    let name_of = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let files_in = |folder: &Path, depth: usize| {
        let entries = WalkDir::new(folder).max_depth(depth).into_iter().flatten().take(MOST_ENTRIES);
        entries.map(DirEntry::into_path)
    };
    match (name_of(path).split_once("-00001-of-"), path.parent()) {
        (Some((stem, _)), Some(folder)) => {
            files_in(folder, 1).filter(|file| name_of(file).starts_with(&format!("{stem}-0"))).collect()
        }
        _ if path.is_dir() => files_in(path, 2)
            .filter(|file| CHECKPOINT_ENDINGS.iter().any(|ending| name_of(file).ends_with(ending)))
            .collect(),
        _ if which::which(path).is_ok() => libraries_beside(path),
        _ => Vec::new(),
    }
}
