//! What has been heard from all the processes of one program.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::collector::Collector;
use crate::event::Obstacle;
use crate::fingerprints::Fingerprints;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) request: Collector,
    pub(crate) requests_taken: u64,
    /// Those of the request that was taken last.
    pub(crate) fingerprints: Fingerprints,
    pub(crate) running_graphs: usize,
    pub(crate) last_graph_ended: Option<Instant>,
    pub(crate) is_loaded: bool,
    pub(crate) has_static_ggml: bool,
    /// The first reason why a process was not traced, or not to its end.
    pub(crate) refusal: Option<String>,
    pub(crate) has_emulated: bool,
    pub(crate) obstacle: Option<Obstacle>,
    /// The weights and ops whose results have been replaced.
    pub(crate) recomputed: HashSet<String>,
    /// Where the operands of the first wrong result are to go. It is taken when that comes.
    pub(crate) operands_folder: Option<PathBuf>,
    pub(crate) unsaved_operands: Option<String>,
}

#[derive(Default)]
pub(crate) struct Shared(Mutex<State>);

impl Shared {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
