//! A scan's record of every image: a heading, then a line of JSON for each, written as it is finished.

use std::cmp::Reverse;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::Value;
use vdiag_record::{ReadError, Record, Scanned};

use crate::Error;

const FILE: &str = "images.jsonl";

pub(super) struct Journal {
    path: PathBuf,
    file: File,
}

fn unsaved(path: &Path) -> impl Fn(io::Error) -> Error {
    move |reason| Error::Unsaved { path: path.into(), reason }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::file(path, error)
}

/// Gives `each` every whole row with its bytes' place. Returns the heading, and where the last whole line ends.
fn read(path: &Path, each: &mut dyn FnMut(Range<u64>, Scanned)) -> Result<(Option<String>, u64), Error> {
    let mut reader = BufReader::new(File::open(path).map_err(failed(path))?);
    let mut heading = None;
    let mut end = 0;
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        reader.read_until(b'\n', &mut line).map_err(failed(path))?;
        match line.last() {
            Some(b'\n') if number == 1 => {
                let text = heading.insert(String::from_utf8_lossy(&line).trim().to_owned());
                if let Err(newer @ ReadError::Newer(_)) = Record::from_json(text) {
                    return Err(Error::file(path, newer));
                }
            }
            Some(b'\n') if line.trim_ascii().is_empty() => {}
            Some(b'\n') => {
                let reason = "this line is damaged; delete it, and resume".into();
                let row = parse(path, &line).map_err(|_| Error::Line { path: path.into(), line: number, reason })?;
                each(end..end + line.len() as u64 - 1, row);
            }
            // A kill may have cut the last line short.
            _ => break,
        }
        end += line.len() as u64;
    }
    Ok((heading, end))
}

fn parse(path: &Path, line: &[u8]) -> Result<Scanned, Error> {
    serde_json::from_slice(line).map_err(|error| failed(path)(error.into()))
}

impl Journal {
    /// Opens or creates it, and changes nothing yet.
    pub(super) fn lock(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let file = File::options().create(true).truncate(false).write(true).open(&path).map_err(failed(&path))?;
        // A file system without locks is no reason not to scan.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::file(folder, "another scan is writing there; give each shard a folder of its own"));
        }
        Ok(Self { path, file })
    }

    /// Gives `each` every row, and returns the heading.
    pub(super) fn rows(&self, each: &mut dyn FnMut(Scanned)) -> Result<Value, Error> {
        let (heading, _) = read(&self.path, &mut |_, row| each(row))?;
        Ok(heading.and_then(|heading| serde_json::from_str(&heading).ok()).unwrap_or_default())
    }

    /// Makes it ready for new rows. Those that `keeps` refuses are blanked. One without rows gets `heading`.
    pub(super) fn begin(&mut self, heading: &Value, keeps: &mut dyn FnMut(Scanned) -> bool) -> Result<(), Error> {
        let mut has_rows = false;
        let mut stale = Vec::new();
        let (_, end) = read(&self.path, &mut |place, row| {
            has_rows = true;
            if !keeps(row) {
                stale.push(place);
            }
        })?;
        self.tidy(stale, if has_rows { end } else { 0 }).map_err(unsaved(&self.path))?;
        if has_rows { Ok(()) } else { self.write(&heading.to_string()) }
    }

    /// Blanks the `stale` rows, and cuts the file at `end`, where new rows will go.
    fn tidy(&mut self, stale: Vec<Range<u64>>, end: u64) -> io::Result<()> {
        for row in stale {
            self.file.seek(SeekFrom::Start(row.start))?;
            self.file.write_all(&vec![b' '; (row.end - row.start) as usize])?;
        }
        self.file.set_len(end)?;
        self.file.seek(SeekFrom::Start(end)).map(drop)
    }

    fn write(&mut self, line: &str) -> Result<(), Error> {
        self.file.write_all(format!("{line}\n").as_bytes()).map_err(unsaved(&self.path))
    }

    /// Gives the place of its bytes.
    pub(super) fn add(&mut self, row: &Scanned) -> Result<Range<u64>, Error> {
        let start = self.file.stream_position().map_err(failed(&self.path))?;
        let line = serde_json::to_string(row).expect("a row holds only what JSON can");
        self.write(&line).map(|()| start..start + line.len() as u64)
    }

    /// A kill midway leaves no row, so the image is tried again.
    pub(super) fn replace(&mut self, old: Range<u64>, row: &Scanned) -> Result<Range<u64>, Error> {
        self.file.stream_position().and_then(|end| self.tidy(vec![old], end)).map_err(unsaved(&self.path))?;
        self.add(row)
    }
}

/// Gives `each` every image of the scans saved in `folders`, the worst first. Only an index is held in memory.
pub fn ranked_rows(folders: &[PathBuf], each: &mut dyn FnMut(Scanned) -> io::Result<()>) -> io::Result<()> {
    let paths: Vec<PathBuf> = folders.iter().map(|folder| folder.join(FILE)).collect();
    let mut index = Vec::new();
    for (file, path) in paths.iter().enumerate() {
        read(path, &mut |place, row| index.push((Reverse(row.rank()), file as u32, place.start)))
            .map_err(io::Error::other)?;
    }
    index.sort_unstable();
    for (_, file, offset) in index {
        each(row_at(&paths[file as usize], offset).map_err(io::Error::other)?)?;
    }
    Ok(())
}

fn row_at(path: &Path, offset: u64) -> Result<Scanned, Error> {
    let mut reader = BufReader::with_capacity(512, File::open(path).map_err(failed(path))?);
    let mut line = Vec::new();
    reader.seek(SeekFrom::Start(offset)).and_then(|_| reader.read_until(b'\n', &mut line)).map_err(failed(path))?;
    parse(path, &line)
}
