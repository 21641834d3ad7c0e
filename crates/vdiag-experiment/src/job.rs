//! What every job of this crate is given, and what it tells its caller.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use sha2::{Digest, Sha256};
use vdiag_probe::{Interrupt, Notice};
use vdiag_record::diagnosis::{Diagnosis, Task};
use vdiag_record::{Bisect, Candidate, Cell, Matrix, Step};

#[derive(Clone, Debug)]
pub struct RunOptions {
    /// The logs of servers that vdiag starts are written under it.
    pub out: PathBuf,
    /// The arguments that repeat the run. The record gets them without the server's keys.
    pub command: Vec<String>,
    /// Raising it ends the job, with all servers stopped.
    pub interrupt: Interrupt,
}

impl RunOptions {
    pub fn new(out: impl Into<PathBuf>) -> Self {
        Self { out: out.into(), command: Vec::new(), interrupt: Interrupt::default() }
    }
}

/// What is going on inside a cell.
pub enum Event<'a> {
    /// A server is being started, reset or waited for.
    Starting,
    Sending(&'a Step),
    /// A tower is at work, and no server of this experiment is running.
    Computing,
    /// It follows `Computing` where that work is a download, which an interrupt cannot end.
    Downloading,
    /// About a server that vdiag did not start.
    Notice(Notice),
}

pub enum JobEvent<'a> {
    /// `done` of the `pending` cells of a matrix are finished. A search along an axis has one at a time.
    InCell { event: Event<'a>, done: usize, pending: usize },
    /// `result` builds the whole result so far, which is worth doing only to save it.
    CellDone { cell: &'a Cell, done: usize, pending: usize, result: &'a dyn Fn() -> Matrix },
    /// A search's result after each trial.
    Trial(&'a Bisect),
    /// A pattern that a hunt has tried.
    Candidate(&'a Candidate),
    /// A diagnosis is at `task`, with so much `left` of its budget.
    InStage { diagnosis: &'a Diagnosis, task: &'a Task, event: Event<'a>, left: Duration },
    /// Its last stage has ended.
    StageDone { diagnosis: &'a Diagnosis, left: Duration },
}

/// Stops a tower once `interrupt` is raised.
pub(crate) fn unless_raised(interrupt: &Interrupt) -> ControlFlow<()> {
    if interrupt.is_raised() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// The key by which a resumed job knows its saved work. `identity` is part of the saved format.
pub(crate) fn key_of(identity: &str) -> String {
    hex::encode(Sha256::digest(identity))
}
