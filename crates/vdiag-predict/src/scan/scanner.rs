//! Screens the images below a folder. What is finished is on disk, so memory hardly grows and a kill loses nothing.

use std::ops::Range;
use std::path::PathBuf;

use serde_json::json;
use sha2::{Digest, Sha256};
use vdiag_image::{Document, Resolution};
use vdiag_record::{Reason, SCHEMA, Scan, Scanned, Worded};

use super::attempts::{self, Attempts};
use super::examiner::{Examiner, unreadable};
use super::journal::Journal;
use super::options::ScanOptions;
use super::resume::EarlierFiles;
use super::shard::Shard;
use crate::walk::{Found, folder_of, read_picture, walk};
use crate::{Error, preview, why_unreadable};

/// An image at which the scan has ended so often is given up.
const MOST_ATTEMPTS: u32 = 2;

/// A scan that its caller takes through the images one by one.
pub struct Scanner<'a> {
    examiner: Box<dyn Examiner + 'a>,
    folder: PathBuf,
    shard: Shard,
    resolution: Resolution,
    files: Box<dyn Iterator<Item = Found>>,
    pub(super) files_begun: usize,
    open: Option<OpenFile>,
    journal: Journal,
    earlier: EarlierFiles,
    attempts: Attempts,
    /// The file at which an earlier run ended goes last, in case it was the cause.
    put_off: Vec<Found>,
    /// The examiner's last row and its place in the journal. It may still change, so `result` does not have it yet.
    previous: Option<(Scanned, Range<u64>)>,
    result: Scan,
}

struct OpenFile {
    name: String,
    document: Document,
    /// The next one is the last.
    pages_left: Vec<usize>,
}

impl<'a> Scanner<'a> {
    pub fn new(examiner: impl Examiner + 'a, options: &ScanOptions) -> Result<Self, Error> {
        let &ScanOptions { ref folder, ref out, shard, resolution, .. } = options;
        if !folder.is_file() {
            folder.read_dir().map_err(|error| Error::file(folder, error))?;
        }
        // Only its last name goes into the key, since machines may mount it in different places.
        let whole = dunce::canonicalize(folder).unwrap_or(folder.into());
        let blank = examiner.blank_result();
        let name = whole.file_name().map_or("None".into(), |name| format!("Some({name:?})"));
        // Saved scans are known by a hash of this spelling.
        let rendering = match resolution {
            _ if resolution == Resolution::default() => String::new(),
            Resolution::Dpi(dpi) => format!(" Dpi({dpi:?})"),
            Resolution::LongestSide(pixels) => format!(" LongestSide({pixels})"),
        };
        let mut result = Scan {
            folder: folder.display().to_string(),
            key: hex::encode(Sha256::digest(format!("{} {name}{rendering}", blank.key))),
            shard_count: shard.count,
            shards: vec![shard.number],
            unfinished: vec![shard.number],
            ..blank
        };
        let heading = json!({
            "schema": SCHEMA,
            "key": result.key,
            "shard": [shard.number, shard.count],
            "folder": hex::encode(Sha256::digest(whole.as_os_str().as_encoded_bytes())),
            "settings": examiner.settings(),
        });
        let mut journal = Journal::lock(out)?;
        let earlier = EarlierFiles::of(&journal, &heading, folder, out, options.resume)?;
        journal.begin(&heading, &mut |row| {
            let is_kept = earlier.keeps(&row);
            if is_kept {
                result.add(row);
            }
            is_kept
        })?;
        Ok(Self {
            examiner: Box::new(examiner),
            files: Box::new(walk(folder.into())),
            folder: whole,
            shard,
            resolution,
            files_begun: 0,
            open: None,
            journal,
            earlier,
            attempts: Attempts::read(out),
            put_off: Vec::new(),
            previous: None,
            result,
        })
    }

    fn is_pending(&self, name: &str) -> bool {
        self.shard.has(name) && !self.earlier.has_all_of(name)
    }

    /// How many files [`Scanner::step`] has before it, at the start.
    pub fn pending(&self) -> usize {
        walk(self.folder.clone()).filter(|(name, _)| self.is_pending(name)).count()
    }

    /// Deals with one file or page and gives its name, or `None` at the end.
    pub fn step(&mut self) -> Result<Option<String>, Error> {
        if let Some(open) = self.open.take() {
            return self.take_page(open).map(Some);
        }
        while let Some((name, file)) = self.files.next() {
            if self.is_pending(&name) && self.attempts.of(&name) > 0 {
                self.put_off.push((name, file));
            } else if self.is_pending(&name) {
                return self.take_file((name, file)).map(Some);
            }
        }
        if let Some(found) = self.put_off.pop() {
            return self.take_file(found).map(Some);
        }
        self.with_the_previous_row(|examiner, previous| previous.map_or(Ok(()), |row| examiner.finish(row)))?;
        if self.examiner.halted().is_none() {
            self.result.unfinished.clear();
        }
        Ok(None)
    }

    fn take_file(&mut self, (name, path): Found) -> Result<String, Error> {
        self.files_begun += 1;
        let path = path.map_err(|error| Reason::UnreadableFolder { error: error.to_string() }.into());
        let document = self.begin(&name).and(path).and_then(|path| read_picture(&self.folder, &path));
        match document {
            Ok(Some(document)) => {
                // The attempt at a plain image goes on.
                if document.has_pages() {
                    self.attempts.end(&name);
                }
                let is_left = |&page: &usize| !self.earlier.has_page(&name, page);
                let mut pages_left: Vec<usize> = (1..=document.pages()).rev().filter(is_left).collect();
                pages_left.sort_by_key(|&page| self.attempts.of(&document.name_of(&name, page)) == 0);
                return self.take_page(OpenFile { name, document, pages_left });
            }
            Ok(None) => self.result.counts.passed_over += 1,
            Err(reason) => self.add(Scanned { path: name.clone(), ..unreadable(reason) })?,
        }
        self.end(&name);
        Ok(name)
    }

    fn take_page(&mut self, mut open: OpenFile) -> Result<String, Error> {
        let Some(number) = open.pages_left.pop() else { return Ok(open.name) };
        let path = open.document.name_of(&open.name, number);
        let page = open.document.has_pages().then_some(number);
        let begun = if page.is_some() { self.begin(&path) } else { Ok(()) };
        let image = match self.examiner.halted() {
            Some(row) => Err(row.into()),
            None => begun
                .and_then(|()| open.document.page(number, self.resolution).map_err(|error| why_unreadable(&error)))
                .map_err(|reason| Box::new(unreadable(reason))),
        };
        match image {
            Ok(image) => {
                let row = self.with_the_previous_row(|examiner, previous| examiner.examine(&image, previous));
                // A GPU that is out of memory gives an error, where the CPU ends the process.
                if !matches!(row, Err(Error::Tower(vdiag_tower::Error::Device(_)))) {
                    self.attempts.end(&path);
                }
                let row = row?;
                let sha256 = row.sha256.as_ref().map(|_| open.document.sha256().into());
                self.add_examined(Scanned { path: path.clone(), page, dpi: image.dpi(), sha256, ..row })?;
            }
            Err(row) => {
                self.add(Scanned { path: path.clone(), page, ..*row })?;
                self.end(&path);
            }
        }
        self.open = Some(open).filter(|open| !open.pages_left.is_empty());
        Ok(path)
    }

    /// The error says why `name` is given up.
    fn begin(&mut self, name: &str) -> Result<(), Worded<Reason>> {
        let has_failed_before = self.attempts.of(name) >= MOST_ATTEMPTS;
        self.attempts.begin(name);
        if has_failed_before {
            return Err(Reason::EndedTwice { file: attempts::FILE.into() }.into());
        }
        Ok(())
    }

    /// What was given up stays so.
    fn end(&mut self, name: &str) {
        if self.attempts.of(name) <= MOST_ATTEMPTS {
            self.attempts.end(name);
        }
    }

    fn add(&mut self, row: Scanned) -> Result<(), Error> {
        self.journal.add(&row).map(|_| self.result.add(row))
    }

    fn add_examined(&mut self, row: Scanned) -> Result<(), Error> {
        let place = self.journal.add(&row)?;
        self.previous.replace((row, place)).into_iter().for_each(|(settled, _)| self.result.add(settled));
        Ok(())
    }

    /// Runs `work`, and puts what it changes in the previous row into the journal.
    fn with_the_previous_row<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Examiner, Option<&mut Scanned>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut changed = self.previous.as_ref().map(|(row, _)| row.clone());
        let outcome = work(&mut *self.examiner, changed.as_mut());
        if let Some(((row, place), changed)) = self.previous.as_mut().zip(changed)
            && json!(row) != json!(changed)
        {
            *place = self.journal.replace(place.clone(), &changed)?;
            *row = changed;
        }
        outcome
    }

    /// The result so far, but for its origin.
    pub fn result(&mut self) -> Scan {
        let mut result = self.result.clone();
        self.previous.iter().for_each(|(row, _)| result.add(row.clone()));
        for (place, image) in result.worst.iter_mut().enumerate() {
            let known = image.preview.take();
            image.preview = if place < Scan::PICTURED { known.or_else(|| self.preview_of(image)) } else { None };
            if let Some(kept) = self.result.worst.iter_mut().find(|kept| kept.path == image.path) {
                kept.preview = image.preview.clone();
            }
        }
        result
    }

    fn preview_of(&self, image: &Scanned) -> Option<String> {
        let document = Document::read(&folder_of(&self.folder).join(image.file())).ok();
        let mut document = document.filter(|document| Some(document.sha256()) == image.sha256.as_deref())?;
        preview(&document.page(image.page.unwrap_or(1), self.resolution).ok()?.decode().ok()?).ok()
    }
}
