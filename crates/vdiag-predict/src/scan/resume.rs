//! Decides whether a journal belongs to this scan, and which of its rows still hold.

use std::ops::Range;
use std::path::Path;

use serde_json::Value;
use vdiag_image::Document;
use vdiag_record::{Scanned, Verdict};

use super::journal::Journal;
use super::shard::digest;
use crate::Error;
use crate::walk::walk;

/// What has become of a file that an earlier run measured.
#[derive(Clone, Copy, PartialEq)]
enum FileState {
    /// It is gone or cannot be read. A share that is not mounted must not wipe what was measured.
    Absent,
    Same {
        pages: u32,
    },
    /// It is the same, and the first release gave all its pages the verdict of the first.
    Outdated,
    Changed,
}

struct Measured {
    /// Hashes of the file's name and of its hash, which take little memory.
    name: u128,
    content: u128,
    /// 0 for a plain image.
    page: u32,
    /// Released journals call a clamped overflow marginal.
    may_be_clamped: bool,
    state: FileState,
}

/// The images that an earlier run measured, sorted by the hashes of their files' names, and by page.
pub(super) struct EarlierFiles(Vec<Measured>);

impl EarlierFiles {
    /// Refuses a journal with rows unless it `resumes` the scan of `folder` that `heading` describes.
    pub(super) fn of(
        journal: &Journal,
        heading: &Value,
        folder: &Path,
        out: &Path,
        resumes: bool,
    ) -> Result<Self, Error> {
        let mut has_rows = false;
        let mut files = Vec::new();
        let saved = journal.rows(&mut |row| {
            has_rows = true;
            let (name, page) = place_of(&row);
            let may_be_clamped =
                row.risk.verdict == Some(Verdict::Marginal) && row.risk.share.is_some_and(|share| share.0 >= 1.0);
            let measured = |hash: String| Measured {
                name,
                page,
                content: digest(&hash),
                may_be_clamped,
                state: FileState::Absent,
            };
            files.extend(row.sha256.map(measured));
        })?;
        files.sort_unstable_by_key(|file| (file.name, file.page));
        let mut earlier = Self(files);
        if !has_rows {
            return Ok(earlier);
        }

        let refused = |reason: &str| Err(Error::file(out, reason));
        let differs = |field: &str| saved[field] != heading[field];
        if !resumes {
            return refused("it holds a scan already; go on with --resume, or choose another folder");
        } else if differs("key") {
            return refused(
                "the scan saved there had another folder or model, or other settings; its report shows its command",
            );
        } else if differs("shard") {
            let [number, count] = [&saved["shard"][0], &saved["shard"][1]];
            return refused(&format!("the scan saved there is of another shard; give --shard {number}/{count}"));
        } else if saved["settings"].is_string() && differs("settings") {
            return refused(
                "the scan saved there had other settings in the model's config or preprocessor_config.json, or its \
                 server had another program or other weights",
            );
        }
        earlier.compare_with(folder);
        let all = earlier.0.len();
        let others =
            earlier.0.iter().filter(|file| matches!(file.state, FileState::Absent | FileState::Changed)).count();
        // Machines may mount one folder in different places, and the first release did not save the place.
        let tolerated = if saved["folder"].is_string() { 0 } else { all / 2 };
        if differs("folder") && others > tolerated {
            return refused(&format!(
                "the scan saved there is of another folder: {others} of its {all} images are missing or different in {}",
                folder.display()
            ));
        }
        Ok(earlier)
    }

    /// It walks the folder, since a name that is not UTF-8 cannot be turned back into its path.
    fn compare_with(&mut self, folder: &Path) {
        for (name, path) in walk(folder.into()) {
            let rows = self.rows_of(&name);
            let Some(path) = path.ok().filter(|path| !rows.is_empty() && path.exists()) else { continue };
            // Opening a pipe would wait for ever.
            let document = match path.is_file().then(|| Document::read(&path)) {
                Some(Err(vdiag_image::Error::Missing | vdiag_image::Error::Unreadable(_))) => continue,
                read => read.and_then(Result::ok),
            };
            for measured in self.0[rows].iter_mut().filter(|measured| measured.state != FileState::Changed) {
                measured.state = match document.as_ref().filter(|now| digest(now.sha256()) == measured.content) {
                    Some(_) if measured.may_be_clamped => FileState::Outdated,
                    Some(same) if same.has_pages() && measured.page == 0 => FileState::Outdated,
                    Some(same) => FileState::Same { pages: same.pages() as u32 },
                    None => FileState::Changed,
                };
            }
        }
    }

    fn rows_of(&self, file: &str) -> Range<usize> {
        let name = digest(file);
        self.0.partition_point(|row| row.name < name)..self.0.partition_point(|row| row.name <= name)
    }

    fn holds(&self, place: (u128, u32)) -> bool {
        let found = self.0.binary_search_by_key(&place, |row| (row.name, row.page));
        found.is_ok_and(|index| matches!(self.0[index].state, FileState::Absent | FileState::Same { .. }))
    }

    /// Whether a row of the journal still holds. What was not measured is listed again, unless its file is gone.
    pub(super) fn keeps(&self, row: &Scanned) -> bool {
        let is_gone = || self.0[self.rows_of(row.file())].first().is_some_and(|other| other.state == FileState::Absent);
        if row.sha256.is_some() { self.holds(place_of(row)) } else { row.page.is_some() && is_gone() }
    }

    pub(super) fn has_page(&self, file: &str, page: usize) -> bool {
        self.holds((digest(file), page as u32))
    }

    /// Whether nothing of the file is left to measure.
    pub(super) fn has_all_of(&self, file: &str) -> bool {
        let rows = &self.0[self.rows_of(file)];
        let is_whole =
            |row: &Measured| [FileState::Absent, FileState::Same { pages: rows.len() as u32 }].contains(&row.state);
        !rows.is_empty() && rows.iter().all(is_whole)
    }
}

fn place_of(row: &Scanned) -> (u128, u32) {
    (digest(row.file()), row.page.unwrap_or(0) as u32)
}
