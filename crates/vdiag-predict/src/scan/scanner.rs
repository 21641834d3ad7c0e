//! Screens the images below a folder. What is finished is on disk, so memory hardly grows and a kill loses nothing.

use std::path::{Path, PathBuf};

use serde_json::json;
use sha2::{Digest, Sha256};
use vdiag_image::ImageFile;
use vdiag_record::{Risk, SCHEMA, Scan, Scanned};

use super::journal::Journal;
use super::shard::{Shard, digest};
use super::walk::{Found, walk};
use crate::{Error, TowerSession, preview};

/// A file with such a name is meant to be an image, so it is listed if it is none.
const IMAGE_ENDINGS: [&str; 12] =
    ["png", "jpg", "jpeg", "jfif", "webp", "gif", "bmp", "tif", "tiff", "heic", "heif", "avif"];

/// A scan that its caller takes through the files one by one.
pub struct Scanner<'a> {
    session: &'a TowerSession,
    folder: PathBuf,
    shard: Shard,
    files: Box<dyn Iterator<Item = Found>>,
    journal: Journal,
    /// Hashes of the names that an earlier run finished, sorted.
    done: Vec<u128>,
    result: Scan,
}

impl<'a> Scanner<'a> {
    /// The journal is kept in `out`. One that is there already is gone on with if `resumes`, and else refused.
    pub fn new(
        session: &'a TowerSession,
        folder: &Path,
        shard: Shard,
        out: &Path,
        resumes: bool,
    ) -> Result<Self, Error> {
        folder.read_dir().map_err(|error| Error::file(folder, error))?;
        // Only its last name goes into the key, since machines may mount it in different places.
        let whole = folder.canonicalize().unwrap_or(folder.into());
        let mut result = Scan {
            folder: folder.display().to_string(),
            tower: session.describe(session.options()),
            key: hex::encode(Sha256::digest(format!("{} {:?}", session.key(), whole.file_name()))),
            shard_count: shard.count,
            shards: vec![shard.number],
            unfinished: vec![shard.number],
            ..Scan::default()
        };
        let heading = json!({"schema": SCHEMA, "key": result.key, "shard": [shard.number, shard.count]}).to_string();
        let mut done = Vec::new();
        let journal = Journal::open(out, &heading, resumes, &mut |row| {
            let is_current = row.sha256.is_some()
                && match ImageFile::read(&folder.join(&row.path)) {
                    Ok(file) => Some(file.sha256()) == row.sha256,
                    // A share that is not mounted must not wipe what was measured.
                    Err(error) => !matches!(error, vdiag_image::Error::NotAnImage(_)),
                };
            if is_current {
                done.push(digest(&row.path));
                result.add(row);
            }
            is_current
        })?;
        done.sort_unstable();
        Ok(Self { session, folder: whole, shard, files: Box::new(walk(folder.into())), journal, done, result })
    }

    fn is_pending(&self, name: &str) -> bool {
        self.shard.has(name) && self.done.binary_search(&digest(name)).is_err()
    }

    /// How many files [`Scanner::step`] has before it, at the start.
    pub fn pending(&self) -> usize {
        walk(self.folder.clone()).filter(|(name, _)| self.is_pending(name)).count()
    }

    /// Deals with one file and gives its name, or `None` at the end.
    pub fn step(&mut self) -> Result<Option<String>, Error> {
        while let Some((name, file)) = self.files.next() {
            if !self.is_pending(&name) {
                continue;
            }
            let row = match file {
                Ok(path) => self.examine(&path)?,
                Err(error) => Some(unreadable(format!("this folder cannot be read: {error}"))),
            };
            match row.map(|row| Scanned { path: name.clone(), ..row }) {
                Some(row) => self.journal.add(&row).map(|()| self.result.add(row))?,
                None => self.result.counts.passed_over += 1,
            }
            return Ok(Some(name));
        }
        self.result.unfinished.clear();
        Ok(None)
    }

    /// `None` for a file that is no image.
    fn examine(&self, path: &Path) -> Result<Option<Scanned>, Error> {
        match path.metadata() {
            Ok(kind) if kind.is_dir() && !path.canonicalize().is_ok_and(|target| target.starts_with(&self.folder)) => {
                return Ok(Some(unreadable(
                    "this is a link to a folder elsewhere, which is not followed; scan that too",
                )));
            }
            // Opening a pipe would wait for ever.
            Ok(kind) if !kind.is_file() => return Ok(None),
            _ => {}
        }
        let is_named_so =
            path.extension().is_some_and(|own| IMAGE_ENDINGS.iter().any(|ending| own.eq_ignore_ascii_case(ending)));
        let file = match ImageFile::read(path) {
            Ok(file) => file,
            Err(vdiag_image::Error::NotAnImage(_) | vdiag_image::Error::Missing) if !is_named_so => return Ok(None),
            Err(error) => return Ok(Some(unreadable(error))),
        };
        let row = match self.session.screen(&file) {
            Ok(image) => Scanned {
                size: Some(image.size),
                risk: Risk::of(&image),
                error: image.verdict.is_none().then(|| "the tower went non-finite outside its GEMMs".into()),
                ..Scanned::default()
            },
            // These are no fault of the image, so it stays pending.
            Err(
                error @ (vdiag_tower::Error::Device(_)
                | vdiag_tower::Error::Checkpoint(_)
                | vdiag_tower::Error::Refused { .. }),
            ) => {
                return Err(error.into());
            }
            Err(error) => unreadable(error),
        };
        Ok(Some(Scanned { sha256: Some(file.sha256()), ..row }))
    }

    /// The result so far, but for its origin.
    pub fn result(&mut self) -> Scan {
        for image in self.result.worst.iter_mut().take(Scan::PICTURED).filter(|image| image.preview.is_none()) {
            let file =
                ImageFile::read(&self.folder.join(&image.path)).ok().filter(|file| Some(file.sha256()) == image.sha256);
            image.preview = file.and_then(|file| preview(&file.decode().ok()?).ok());
        }
        self.result.worst.iter_mut().skip(Scan::PICTURED).for_each(|image| image.preview = None);
        self.result.clone()
    }
}

fn unreadable(reason: impl ToString) -> Scanned {
    Scanned { error: Some(reason.to_string()), ..Scanned::default() }
}
