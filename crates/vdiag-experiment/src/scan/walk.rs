//! The files below a folder, one at a time, and the shard that each belongs to.

use std::fs::{self, ReadDir};
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(super) number: u32,
    pub(super) count: u32,
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, count: 1 };
    const MOST: u32 = vdiag_record::Scan::MOST_SHARDS;

    /// It goes by the name alone, so that machines agree however their folders are ordered or mounted.
    pub(super) fn has(self, name: &str) -> bool {
        digest(name) % u128::from(self.count) == u128::from(self.number - 1)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').and_then(|(a, b)| a.trim().parse().ok().zip(b.trim().parse().ok()));
        let shard = numbers.map(|(number, count)| Self { number, count });
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.number) && shard.count <= Self::MOST)
            .ok_or("write it as I/N, where I counts from 1 to N, as in 3/16")
    }
}

pub(super) fn digest(name: &str) -> u128 {
    u128::from_le_bytes(Sha256::digest(name)[..16].try_into().expect("the digest is longer"))
}

/// Links to files are followed. Links to folders are not, since they can form a loop.
pub(super) struct Walk {
    root: PathBuf,
    open: Vec<(PathBuf, ReadDir)>,
}

impl Walk {
    pub(super) fn new(root: &Path) -> io::Result<Self> {
        Ok(Self { root: root.into(), open: vec![(root.into(), fs::read_dir(root)?)] })
    }

    /// Relative to the root, with `/`. Bytes that are not UTF-8 are escaped, so that names stay apart.
    fn name(&self, path: &Path) -> String {
        let parts = path.strip_prefix(&self.root).unwrap_or(path).iter();
        let text = parts
            .map(|part| part.to_str().map_or_else(|| part.as_encoded_bytes().escape_ascii().to_string(), Into::into));
        Vec::from_iter(text).join("/")
    }
}

impl Iterator for Walk {
    /// A name, and the file or why the folder of that name cannot be read.
    type Item = (String, io::Result<PathBuf>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (path, entered) = match self.open.last_mut()?.1.next() {
                None => {
                    self.open.pop();
                    continue;
                }
                Some(Err(error)) => (self.open.pop()?.0, Err(error)),
                Some(Ok(entry)) if entry.file_type().is_ok_and(|kind| kind.is_dir()) => {
                    (entry.path(), fs::read_dir(entry.path()))
                }
                Some(Ok(entry)) => return Some((self.name(&entry.path()), Ok(entry.path()))),
            };
            match entered {
                Ok(entries) => self.open.push((path, entries)),
                Err(error) => return Some((self.name(&path), Err(error))),
            }
        }
    }
}
