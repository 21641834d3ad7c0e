//! Looks for damage in files of weights, with no server and no knowledge of the model.

mod files;
mod layout;
mod memory;
mod pass;
mod tally;
#[cfg(test)]
mod tests;

use std::path::Path;

use vdiag_record::{Damage, FileCheck};

use self::files::{digest_in_name, files_of};
use self::layout::Layout;
use self::memory::Memory;
use self::pass::{is_judged, read_through};
use crate::shard::{SETTLED, Shard};
use crate::{Error, Hub};

const MAX_DAMAGE: usize = 16;

/// Checks each file that `name` stands for: a GGUF file with its other parts, a safetensors file, a checkpoint folder,
/// one of Ollama's blobs, or `ollama:MODEL`. It never downloads, and fails with [`Error::Stopped`] once `must_stop`.
pub fn check_files(name: &str, hub: &Hub, must_stop: &(dyn Fn() -> bool + Sync)) -> Result<Vec<FileCheck>, Error> {
    let memory = Memory { folder: hub.cache().join("checks"), least_age: SETTLED };
    files_of(name)?.iter().map(|path| check_file(path, &memory, must_stop)).collect()
}

fn check_file(path: &Path, memory: &Memory, must_stop: &dyn Fn() -> bool) -> Result<FileCheck, Error> {
    if must_stop() {
        return Err(Error::Stopped);
    }
    let (file, bytes) = Shard::file(path)?;
    let shard = Shard::new(path, file);
    let digest = digest_in_name(path);
    let digest = digest.as_deref();
    let check = memory.get_or(&shard, digest, || examine(&shard, bytes, digest, must_stop))?;
    Ok(FileCheck { file: path.display().to_string(), ..check })
}

fn examine(shard: &Shard, bytes: u64, digest: Option<&str>, must_stop: &dyn Fn() -> bool) -> Result<FileCheck, Error> {
    let Layout { tensors, needed } = match Layout::read(shard, bytes, digest.is_some()) {
        // The digest tells a header that was damaged from one that vdiag does not understand.
        Err(error @ Error::Damaged { .. }) if digest.is_some() => {
            let damage = read_through(shard, bytes, &[], digest, must_stop)?;
            return if damage.is_empty() {
                Err(error)
            } else {
                Ok(FileCheck { bytes, damage, ..FileCheck::default() })
            };
        }
        layout => layout?,
    };
    let (unchecked, mut damage) = if needed > bytes {
        (tensors.len(), vec![Damage::Cut { bytes, needed }])
    } else {
        let unchecked = tensors.iter().filter(|tensor| !is_judged(tensor)).count();
        (unchecked, read_through(shard, bytes, &tensors, digest, must_stop)?)
    };
    damage.truncate(MAX_DAMAGE);
    let (tensors, unchecked_tensors) = (tensors.len() as u64, unchecked as u64);
    Ok(FileCheck { bytes, tensors, unchecked_tensors, damage, ..FileCheck::default() })
}
