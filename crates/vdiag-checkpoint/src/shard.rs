//! One open file of tensors.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::Error;
use crate::header::Header;

/// A file that has changed more recently could change again under the same timestamp.
pub(crate) const SETTLED: Duration = Duration::from_secs(3);

/// It is read and not mapped, so that a file cut short under us is an error and not a crash.
pub(crate) struct Shard {
    pub(crate) path: PathBuf,
    file: File,
}

impl Shard {
    /// The open file and its length.
    pub(crate) fn file(path: &Path) -> Result<(File, u64), Error> {
        File::open(path)
            .and_then(|file| file.metadata().map(|about| (file, about.len())))
            .map_err(Error::unreadable(path))
    }

    pub(crate) fn new(path: &Path, file: File) -> Arc<Self> {
        Arc::new(Self { path: path.to_owned(), file })
    }

    pub(crate) fn of_safetensors(path: &Path) -> Result<(Arc<Self>, Header), Error> {
        let (file, length) = Self::file(path)?;
        let shard = Self::new(path, file);
        let damaged = |reason: String| Error::damaged(path.display(), reason);
        let holds = |needed: u64| match needed <= length {
            true => Ok(()),
            false => Err(damaged(format!("it is truncated, with {length} bytes of at least {needed}"))),
        };

        let mut start = [0; 8];
        holds(8)?;
        shard.read_at(0, &mut start)?;
        let json_length = Header::json_length(start).map_err(damaged)?;
        holds(8 + json_length)?;
        let mut json = vec![0; json_length as usize];
        shard.read_at(8, &mut json)?;
        let header = Header::parse(&json).map_err(damaged)?;
        holds(header.file_length)?;
        Ok((shard, header))
    }

    /// It changes with every write to the file. `None` if the last was less than `least_age` ago.
    pub(crate) fn stamp(&self, least_age: Duration) -> Option<String> {
        let (about, (number, changed)) = (self.file.metadata().ok()?, vdiag_system::last_change(&self.file)?);
        let identity = (self.path.canonicalize().ok()?, number, about.len(), about.modified().ok()?, changed);
        (changed.elapsed().ok()? >= least_age).then(|| format!("{identity:?}"))
    }

    /// Any number of threads may read at once.
    pub(crate) fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        vdiag_system::read_exact_at(&self.file, bytes, offset).map_err(Error::unreadable(&self.path))
    }
}
