//! The hash of a whole file, as `sha256sum` and the hub give it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::Error;
use crate::folder::{files_below, holds_weights};

/// That of a file, or one hash for all the files of weights in a folder.
pub(crate) fn weights_sha256(path: &Path) -> Result<String, Error> {
    let of_file = |file: &Path| file_sha256(file, &|| false).map_err(Error::unreadable(file));
    if !path.is_dir() {
        return of_file(path);
    }
    let mut hash = Sha256::new();
    for (name, file) in files_below(path)?.iter().filter(|(name, _)| holds_weights(name).is_some()) {
        hash.update(format!("{}  {}\n", of_file(file)?, name.display()));
    }
    Ok(hex::encode(hash.finalize()))
}

/// It fails as soon as `must_stop`.
pub fn file_sha256(path: &Path, must_stop: &dyn Fn() -> bool) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hash = Sha256::new();
    let mut chunk = vec![0; 1 << 20];
    while let length @ 1.. = file.read(&mut chunk)? {
        if must_stop() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        hash.update(&chunk[..length]);
    }
    Ok(hex::encode(hash.finalize()))
}
