//! Where a run's files go. Each appears whole or not at all.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use tempfile::NamedTempFile;
use vdiag_record::{Origin, Record};
use vdiag_report::Format;

use crate::exit::Failure;
use crate::output;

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
        self.write("result.json", json.as_bytes()).and_then(|()| self.write("report.html", html.as_bytes()))
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Failure> {
        let path = self.0.join(name);
        write_whole(&path, bytes)
            .map_err(|error| Failure::could_not_test(format!("cannot write {}: {error}", path.display())))
    }

    pub fn keep(&self, record: &Record) -> Result<(), Failure> {
        self.save(&record.to_json(), &vdiag_report::render(record, Format::Html).unwrap_or_default())
    }

    /// Saves the result of a search, a hunt, a scan or a repair, and prints it.
    pub fn conclude(&self, record: &Record, json: bool) -> Result<(), Failure> {
        self.keep(record)?;
        output::print(&if json { record.to_json() } else { output::terminal().page(record) })?;
        output::announce(&self.report(), json)
    }
}

/// A time as results record it.
pub fn recorded_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// This command line, without the options that only say where its output goes.
pub fn typed_command() -> Vec<String> {
    let mut words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let mut command = vec!["vdiag".to_owned()];
    while let Some(word) = words.next() {
        match word.as_str() {
            // There it names the new weights file.
            "-o" if command.get(1).is_some_and(|name| name == "repair") => command.push(word),
            "--out" | "-o" | "--resume" => _ = words.next(),
            _ if word == "--json" || word.starts_with("--out=") || word.starts_with("--resume=") => {}
            _ => command.push(word),
        }
    }
    command
}

pub fn origin(started: Timestamp) -> Origin {
    Origin { version: env!("CARGO_PKG_VERSION").into(), started: recorded_time(started), command: typed_command() }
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
    stream_whole(path, |file| file.write_all(bytes))
}

pub fn stream_whole(path: &Path, write: impl FnOnce(&mut fs::File) -> io::Result<()>) -> io::Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        // A device or a pipe is written to, not replaced.
        return write(&mut fs::File::create(path)?);
    }
    let mut file = temporary_in(path.parent().unwrap_or(Path::new(".")))?;
    write(file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
