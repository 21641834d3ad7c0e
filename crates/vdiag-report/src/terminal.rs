//! Results on a terminal: whole, or in the parts that are shown while a job runs.

use std::path::Path;

use vdiag_record::comparison::Comparison;
use vdiag_record::diagnosis::{Diagnosis, Stage, Task};
use vdiag_record::guard::Incident;
use vdiag_record::printed::{Classification, Classified, Printed};
use vdiag_record::{Activations, Bisect, Candidate, Cell, Image, Record, Scan};

use crate::format::printable;
use crate::{Terminal, pages};

/// So many rows of a long table are shown.
const ROWS: usize = 10;

impl Terminal {
    /// One line. `folder` is the run's.
    pub fn incident(&self, incident: &Incident, folder: &Path) -> String {
        let saved = incident.file.as_ref().map(|file| format!(" The request is in {}.", folder.join(file).display()));
        let words = pages::guard::in_words(incident);
        format!("{} Incident {}: {words}{}", incident.time, incident.number, saved.unwrap_or_default())
    }

    /// A whole result.
    pub fn page(&self, record: &Record) -> String {
        self.document(&pages::page(record, if self.is_verbose { usize::MAX } else { ROWS }))
    }

    /// A result that is not saved.
    pub fn printed(&self, result: &Printed) -> String {
        self.document(&pages::printed::page(result))
    }

    /// One line for a reply in a log.
    pub fn reply(&self, reply: &Classified) -> String {
        printable(&pages::classify::line(reply))
    }

    /// What the replies of a log add up to.
    pub fn classification(&self, result: &Classification) -> String {
        self.blocks(&pages::classify::conclusion(result))
    }

    /// What was run, and what to know before reading on. It needs no finished image.
    pub fn heading(&self, result: &Activations) -> String {
        self.document(&pages::activations::heading(result))
    }

    /// An image's name and its verdict in one sentence. It needs no lanes, so it may come before they end.
    pub fn verdict(&self, result: &Activations, image: &Image) -> String {
        self.blocks(&pages::activations::opening(result, image, 0))
    }

    /// The table and the details that follow that verdict.
    pub fn figures(&self, result: &Activations, image: &Image) -> String {
        self.blocks(&pages::activations::figures(result, image))
    }

    /// The images side by side, if there are several, and what to do.
    pub fn summary(&self, result: &Activations) -> String {
        self.blocks(&pages::activations::summary(result))
    }

    /// One line for a cell that has just finished.
    pub fn cell(&self, axes: &[String], cell: &Cell) -> String {
        let labels: Vec<String> = axes.iter().map(|axis| cell.label(axis)).collect();
        printable(&format!(
            "{}  {}  {}",
            cell.shown.pattern,
            labels.join(", "),
            pages::matrix::words::cell_reading(cell)
        ))
    }

    /// What a diagnosis is doing.
    pub fn task(&self, result: &Diagnosis, task: &Task) -> String {
        printable(&pages::diagnosis::stages::title(result, task))
    }

    /// One line for the stage of a diagnosis that has just ended.
    pub fn last_stage(&self, result: &Diagnosis) -> String {
        let line = |stage: &Stage| {
            let answer = pages::diagnosis::stages::answer(stage);
            printable(&format!("{}. {}: {answer}", result.stages.len(), self.task(result, &stage.task)))
        };
        result.stages.last().map(line).unwrap_or_default()
    }

    /// The steps that `result` has added to the page of `earlier`. `None` if they have changed the answer.
    pub fn since_the_answer(&self, earlier: &Diagnosis, result: &Diagnosis) -> Option<String> {
        let [before, after] = [earlier, result].map(|diagnosis| self.blocks(&pages::diagnosis::ending(diagnosis)));
        (before == after).then(|| self.blocks(&pages::diagnosis::stages::from(result, earlier.stages.len())))
    }

    /// One line for what a server has just been compared with.
    pub fn last_reference(&self, result: &Comparison) -> String {
        pages::comparison::last_reference(result)
    }

    /// One line for a search's last trial.
    pub fn trial(&self, result: &Bisect) -> String {
        pages::bisect::last_step(result)
    }

    /// One line for a pattern that a hunt has tried.
    pub fn candidate(&self, candidate: &Candidate) -> String {
        pages::hunt::step(candidate)
    }

    /// A sentence on the shards that a scan lacks, and one on those that are unfinished.
    pub fn gaps(&self, result: &Scan) -> Vec<String> {
        pages::scan::gaps(result)
    }
}
