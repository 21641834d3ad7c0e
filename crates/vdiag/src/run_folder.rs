//! Where a run's files go.

use std::cell::Cell;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use vdiag_checkpoint::{temporary_in, write_whole};
use vdiag_image::{RgbImage, encode};
use vdiag_record::Record;
use vdiag_report::Format;

use crate::exit::Failure;
use crate::invocation::Invocation;
use crate::output;

const RESULT: &str = "result.json";
const REPORT: &str = "report.html";
/// What runs save beside their result under a fixed name.
const SAVED_FILES: [&str; 8] =
    ["request.json", "reduced.png", "trigger.png", "closest.png", "issue.md", "curl.sh", "curl.ps1", "images.csv"];

pub struct RunFolder {
    path: PathBuf,
    /// Whether a result that is there belongs to this run.
    is_own: Cell<bool>,
    /// Keeps other runs out. `None` where a folder cannot be opened as a file.
    _lock: Option<File>,
}

impl RunFolder {
    /// `named`, or else a new folder under `reports/`. It is tried at once, so that no long run ends unable to save.
    pub fn create(named: Option<&Path>, kind: &str) -> Result<Self, Failure> {
        let parent = named.unwrap_or(Path::new("reports"));
        let create = || {
            fs::create_dir_all(parent)?;
            temporary_in(parent)?;
            let name = format!("{}-{kind}", Timestamp::now().strftime("%Y%m%d-%H%M%S"));
            if named.is_some() { Ok(parent.to_owned()) } else { new_folder(parent, &name) }
        };
        let path =
            create().map_err(|error| Failure::bad_file(parent, format!("cannot save there ({error}); see --out")))?;
        let lock = File::open(&path).ok();
        // A file system without locks is no reason not to run.
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            return Err(Failure::bad_file(&path, "another run of vdiag is writing there; give each its own --out"));
        }
        Ok(Self { path, is_own: false.into(), _lock: lock })
    }

    /// As [`RunFolder::create`], for a run that may go on from the one in `resumed`, which is then the default.
    pub fn resume(named: Option<&Path>, resumed: Option<&Path>, kind: &str) -> Result<Self, Failure> {
        let folder = Self::create(named.or(resumed), kind)?;
        let is_own = resumed.is_some_and(|resumed| resumed.canonicalize().ok() == folder.path.canonicalize().ok());
        Ok(Self { is_own: is_own.into(), ..folder })
    }

    /// Copies aside what this run would write over. It may have taken hours, or be the user's own.
    pub fn spare_earlier_result(&self) -> Result<(), Failure> {
        if self.is_own.replace(true) {
            return Ok(());
        }
        let is_there = |name: &&str| self.path.join(name).is_file();
        // The report of a result can be made again.
        let first = if is_there(&RESULT) { RESULT } else { REPORT };
        let names: Vec<&str> = [first].into_iter().chain(SAVED_FILES).filter(is_there).collect();
        let aside = |name: &str, number: u32| name.replacen('.', &format!("-earlier-{number}."), 1);
        let is_free = |&number: &u32| names.iter().all(|name| !self.path.join(aside(name, number)).exists());
        let number = (1..).find(is_free).expect("they are endless");
        for name in &names {
            let copy = |file: &mut File| io::copy(&mut File::open(self.path.join(name))?, file).map(drop);
            self.stream(&aside(name, number), copy).inspect_err(|_| self.is_own.set(false))?;
        }
        if let Some(name) = names.first() {
            let what = if *name == RESULT { "The result" } else { name };
            output::note(&format!(
                "{what} that was in {} is kept there as {}.",
                self.path.display(),
                aside(name, number)
            ));
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn report(&self) -> PathBuf {
        self.path.join(REPORT)
    }

    pub fn save(&self, record: &Record) -> Result<(), Failure> {
        self.write(RESULT, record.to_json().as_bytes())?;
        self.write(REPORT, vdiag_report::render(record, Format::Html).unwrap_or_default().as_bytes())
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Failure> {
        self.spare_earlier_result()?;
        self.stream(name, |file| file.write_all(bytes))
    }

    pub fn write_image(&self, name: &str, pixels: &RgbImage) -> Result<(), Failure> {
        self.write(name, &encode(pixels, Path::new(name)).map_err(Failure::could_not_test)?)
    }

    pub fn stream(&self, name: &str, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Failure> {
        let path = self.path.join(name);
        write_whole(&path, write)
            .map_err(|error| Failure::could_not_test(format!("cannot write {}: {error}", path.display())))
    }

    /// Saves a result, and prints it even if the disk is full.
    pub fn conclude(&self, record: &Record, invocation: &Invocation) -> Result<(), Failure> {
        self.conclude_showing(record, record, invocation)
    }

    /// The terminal gets the page of `shown`.
    pub fn conclude_showing(&self, record: &Record, shown: &Record, invocation: &Invocation) -> Result<(), Failure> {
        let text = if invocation.json { record.to_json() } else { invocation.terminal().page(shown) };
        self.conclude_printing(record, &text, invocation)
    }

    pub fn conclude_printing(&self, record: &Record, text: &str, invocation: &Invocation) -> Result<(), Failure> {
        let saved = self.save(record);
        output::print(text)?;
        saved.and_then(|()| output::announce(&self.report(), invocation.json))
    }
}

/// A saved run and its folder. `path` is that folder, or the result in it.
pub fn read_result(path: &Path) -> Result<(PathBuf, Record), Failure> {
    let file = if path.is_file() { path.to_owned() } else { path.join(RESULT) };
    let record =
        Record::from_json(&vdiag_experiment::read_text(&file)?).map_err(|error| Failure::bad_file(&file, error))?;
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    Ok((folder.to_owned(), record))
}

/// The folder that `--resume` names, and its result. A run that was killed before its first save has left none.
pub fn read_resumed(path: Option<&Path>) -> Result<(Option<PathBuf>, Option<Record>), Failure> {
    match path {
        Some(folder) if folder.is_dir() && !folder.join(RESULT).exists() => {
            output::note(&format!("{} holds no result yet, so the run starts from its beginning.", folder.display()));
            Ok((Some(folder.into()), None))
        }
        _ => Ok(path.map(read_result).transpose()?.unzip()),
    }
}

fn new_folder(parent: &Path, name: &str) -> io::Result<PathBuf> {
    let mut path = parent.join(name);
    let mut number = 1;
    loop {
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            result => return result.map(|()| path),
        }
        path = parent.join(format!("{name}-{number}"));
    }
}
