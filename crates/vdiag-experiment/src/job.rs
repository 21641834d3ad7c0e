//! What every job of this crate is given, and what it tells its caller.

use std::ops::ControlFlow;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use vdiag_probe::SessionEvent;
use vdiag_process::Interrupt;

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

/// What a job is waiting for.
pub enum Activity<'a> {
    Server(SessionEvent<'a>),
    /// A tower is at work, and no server of this job is running.
    Computing,
    /// It follows `Computing` where that work is a download, which an interrupt cannot end.
    Downloading,
}

/// Stops a tower once `interrupt` is raised.
pub fn unless_raised(interrupt: &Interrupt) -> ControlFlow<()> {
    if interrupt.is_raised() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// The key by which a resumed job knows its saved work. `identity` is part of the saved format.
pub(crate) fn key_of(identity: &str) -> String {
    hex::encode(Sha256::digest(identity))
}
