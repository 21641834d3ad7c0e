//! Where a run's files go. Each appears whole or not at all.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use tempfile::NamedTempFile;
use vdiag_record::Record;

use crate::exit::Failure;

pub struct RunFolder(PathBuf);

impl RunFolder {
    /// `named`, or else a new folder under `reports/`. It is tried at once, so that no long run ends unable to save.
    pub fn create(named: Option<&Path>, kind: &str, started: Timestamp) -> Result<Self, Failure> {
        let parent = named.unwrap_or(Path::new("reports"));
        let create = || {
            fs::create_dir_all(parent)?;
            temporary_in(parent)?;
            let name = format!("{}-{kind}", started.strftime("%Y%m%d-%H%M%S"));
            if named.is_some() { Ok(parent.to_owned()) } else { new_folder(parent, &name) }
        };
        create().map(Self).map_err(|error| Failure::bad_file(parent, format!("cannot save there ({error}); see --out")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn report(&self) -> PathBuf {
        self.0.join("report.html")
    }

    pub fn save(&self, json: &str, html: &str) -> Result<(), Failure> {
        [(self.0.join("result.json"), json), (self.report(), html)].into_iter().try_for_each(|(path, text)| {
            let failed = |error| Failure::could_not_test(format!("cannot write {}: {error}", path.display()));
            write_whole(&path, text.as_bytes()).map_err(failed)
        })
    }
}

/// A time as results record it.
pub fn recorded_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// A saved run and its folder. `path` is that folder, or the result in it.
pub fn read_result(path: &Path) -> Result<(PathBuf, Record), Failure> {
    let file = if path.is_file() { path.to_owned() } else { path.join("result.json") };
    let record =
        Record::from_json(&vdiag_experiment::read_text(&file)?).map_err(|error| Failure::bad_file(&file, error))?;
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    Ok((folder.to_owned(), record))
}

fn new_folder(parent: &Path, name: &str) -> io::Result<PathBuf> {
    let (mut path, mut number) = (parent.join(name), 1);
    loop {
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            result => return result.map(|()| path),
        }
        path = parent.join(format!("{name}-{number}"));
    }
}

fn temporary_in(folder: &Path) -> io::Result<NamedTempFile> {
    // The default would make the file private to its owner, unlike any other output.
    tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))
}

pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        // A device or a pipe is written to, not replaced.
        return fs::write(path, bytes);
    }
    let mut file = temporary_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
