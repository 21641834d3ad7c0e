//! Where a server's files of weights are, and the hashes by which they are known.

use std::path::Path;
use std::path::PathBuf;

use vdiag_checkpoint::Hub;
use vdiag_checkpoint::file_sha256;
use vdiag_process::Interrupt;

/// `None` if it cannot be read before `stop` is raised.
pub fn hash_of(file: &Path, stop: &Interrupt) -> Option<String> {
    let of_a_blob = file.file_name()?.to_str()?.strip_prefix("sha256-");
    of_a_blob.map(Into::into).or_else(|| file_sha256(file, &|| stop.is_raised()).ok())
}

/// Where on this machine the checkpoint `name` is, which a Python server was given in `command`.
pub fn checkpoint_folder(name: &str, command: &[String]) -> Option<PathBuf> {
    let words = Vec::from_iter(command.iter().flat_map(|word| word.splitn(2, '=')));
    let revision = words.windows(2).find(|pair| pair[0] == "--revision").filter(|_| !Path::new(name).exists());
    Hub::from_env().folder_of(&revision.map_or(name.into(), |pair| format!("{name}@{}", pair[1])))
}
