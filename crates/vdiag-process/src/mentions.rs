//! Whether a server could read an environment variable at all. A name that is nowhere in its code is inert.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use vdiag_system::libraries_of;
use walkdir::WalkDir;

use crate::variable_name::must_end_a_string;
use crate::{Program, Running};

/// Every program that can start another holds this name, so not finding it means that the search is broken.
const CONTROL: &str = "PATH";
/// Larger files among a command's arguments are models, not scripts.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;
/// Compiled code has a zero byte among so many of its first, and a script has none.
const HEADER_BYTES: u64 = 64;

/// Searches, and remembers the answers: a matrix asks the same question of the same files in every cell.
#[derive(Default)]
pub struct Mentions {
    /// By file or container image, and word.
    known: HashMap<(PathBuf, String), bool>,
}

impl Mentions {
    /// The server's variables that its program and libraries never mention. `None` if that cannot be told.
    pub fn unread(&mut self, server: &Running) -> Option<Vec<String>> {
        let mut names: Vec<String> =
            server.launch.env.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name.clone()).collect();
        if names.is_empty() {
            return Some(names);
        }
        let files = match &server.program {
            Program::Command(command) => code_files(command, server)?,
            Program::Container(container) => vec![container.image.clone().into()],
        };
        let mut is_mentioned = |word: &str| {
            files.iter().any(|file| {
                let key = (file.clone(), word.to_owned());
                let found = self.known.get(&key).copied().or_else(|| match &server.program {
                    Program::Command(_) => holds(file, word),
                    Program::Container(container) => {
                        container.mentions(word, &server.launch).filter(|&found| found || word != CONTROL)
                    }
                });
                self.known.extend(found.map(|found| (key, found)));
                // What could not be searched may hold anything, but cannot vouch for the search.
                found.unwrap_or(word != CONTROL)
            })
        };
        is_mentioned(CONTROL).then(|| {
            names.retain(|name| !is_mentioned(name));
            names
        })
    }
}

/// The program, the scripts among its arguments, all code that its processes have mapped, and Ollama's backends.
/// `None` where the system does not show that code.
fn code_files(command: &[String], server: &Running) -> Option<Vec<PathBuf>> {
    let program = server.launch.locate(&command[0]);
    let is_script = |path: &PathBuf| {
        let mut start = [0; 2];
        let has_shebang = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!";
        has_shebang
            || path.extension().is_some_and(|extension| {
                ["py", "sh", "js", "bat", "cmd", "ps1"].iter().any(|known| extension == *known)
            })
    };
    let arguments = command[1..].iter().map(|argument| server.launch.folder.join(argument));
    let small =
        arguments.filter(|path| path.metadata().is_ok_and(|file| file.is_file() && file.len() < MAX_SCRIPT_BYTES));
    let mut files: BTreeSet<PathBuf> = small.filter(is_script).collect();
    libraries_of(std::process::id())?;
    files.extend(server.group.members().into_iter().filter_map(libraries_of).flatten());
    // A runner that crashed has taken its libraries out of sight.
    files.extend(libraries_beside(&program));
    Some([program].into_iter().chain(files).filter(|file| file.is_file()).collect())
}

/// Those of ggml and llama.cpp that are installed with `program`.
pub(crate) fn libraries_beside(program: &Path) -> Vec<PathBuf> {
    let folder =
        dunce::canonicalize(program).ok().and_then(|program| Some(program.parent()?.to_owned())).unwrap_or_default();
    let in_place =
        |place: &str| backends_in(&folder.join(place), if place.contains("ollama") { usize::MAX } else { 1 });
    [".", "../lib", "lib/ollama", "../lib/ollama"].into_iter().flat_map(in_place).collect()
}

fn backends_in(folder: &Path, depth: usize) -> impl Iterator<Item = PathBuf> + use<> {
    let is_backend = |name: &str| {
        let bare = name.trim_start_matches("lib");
        name.contains('.') && ["ggml", "llama", "mtmd"].iter().any(|start| bare.starts_with(start))
    };
    let entries = WalkDir::new(folder).min_depth(1).max_depth(depth).into_iter().flatten();
    let backends = entries.filter(move |entry| is_backend(&entry.file_name().to_string_lossy()));
    backends.filter_map(|entry| dunce::canonicalize(entry.path()).ok())
}

fn holds(path: &Path, word: &str) -> Option<bool> {
    let mut file = File::open(path).ok()?;
    let mut window = Vec::new();
    let mut sought = word.as_bytes().to_vec();
    file.by_ref().take(HEADER_BYTES).read_to_end(&mut window).ok()?;
    if window.contains(&0) && must_end_a_string(word) {
        sought.push(0);
    }
    while memchr::memmem::find(&window, &sought).is_none() {
        window.drain(..window.len().saturating_sub(sought.len()));
        if file.by_ref().take(1 << 20).read_to_end(&mut window).ok()? == 0 {
            return Some(false);
        }
    }
    Some(true)
}

/// Whether `program`, or a library of llama.cpp that is installed with it, has `word` in it.
pub fn is_mentioned_by(program: &Path, word: &str) -> bool {
    libraries_beside(program).iter().map(AsRef::as_ref).chain([program]).any(|file| holds(file, word) == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_a_librarys_message_is_not_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let is_read = |content: &str, word: &str| {
            std::fs::write(&file, content).unwrap();
            holds(file.path(), word).unwrap()
        };
        let library = "ELF\0with -DGGML_A to force\0%s: GGML_A:    no\n\0GGML_B_TOO\0GGML_C\0OLLAMA_AOLLAMA_B";
        let names = ["GGML_A", "GGML_B", "GGML_C", "OLLAMA_A"];
        assert_eq!(names.map(|name| is_read(library, name)), [false, false, true, true]);
        assert!(is_read("#!/bin/sh\necho $GGML_A\n", "GGML_A"));
    }
}
