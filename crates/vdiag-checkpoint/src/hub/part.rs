//! A download in progress. The hub has no hash for a part of a file, so a note beside it holds ours.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

pub(super) struct PartialDownload {
    path: PathBuf,
    file: File,
    /// The length and the hash of what has arrived.
    note: File,
    length: u64,
    hash: Sha256,
}

impl PartialDownload {
    /// Opens it at its end, with how many of the `total` bytes after `header` it holds.
    ///
    /// A part of another download, or one that no longer matches its note, starts again.
    pub(super) fn open(path: &Path, header: &[u8], total: u64) -> io::Result<(Self, u64)> {
        let open = |path: &Path| File::options().read(true).write(true).create(true).truncate(false).open(path);
        let (file, note) = (open(path)?, open(&path.with_extension("note"))?);
        let mut part = Self { path: path.into(), file, note, length: 0, hash: Sha256::new() };
        let start = header.len() as u64;
        if part.is_intact(header).unwrap_or(false) && part.length - start <= total {
            // A kill may have come between a write and its note.
            part.file.set_len(part.length)?;
        } else {
            (part.length, part.hash) = (0, Sha256::new());
            part.file.set_len(0)?;
            part.file.rewind()?;
            part.append(header)?;
        }
        let done = part.length - start;
        Ok((part, done))
    }

    /// Reads as much as the note vouches for.
    fn is_intact(&mut self, header: &[u8]) -> io::Result<bool> {
        let (mut note, mut bytes) = (String::new(), vec![0; header.len()]);
        self.note.read_to_string(&mut note)?;
        let noted: u64 = note.split(' ').next().and_then(|length| length.parse().ok()).unwrap_or(0);
        self.file.read_exact(&mut bytes)?;
        if bytes != header {
            return Ok(false);
        }
        self.take_in(&bytes);
        while self.length < noted {
            bytes.resize((noted - self.length).min(1 << 20) as usize, 0);
            self.file.read_exact(&mut bytes)?;
            self.take_in(&bytes);
        }
        Ok(note == self.summary())
    }

    fn take_in(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.length += bytes.len() as u64;
    }

    /// Always equally long, so that it can be written over.
    fn summary(&self) -> String {
        format!("{:020} {}", self.length, self.sha256())
    }

    pub(super) fn sha256(&self) -> String {
        hex::encode(self.hash.clone().finalize())
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.take_in(bytes);
        self.note.rewind()?;
        self.note.write_all(self.summary().as_bytes())
    }

    pub(super) fn finish(self, target: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        drop((self.file, self.note));
        fs::rename(&self.path, target)?;
        fs::remove_file(self.path.with_extension("note"))
    }
}
