//! An interrupt that time raises too.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use vdiag_process::Interrupt;

const LOOKS_EVERY: Duration = Duration::from_millis(20);

pub struct Deadline {
    pub interrupt: Interrupt,
    end: Instant,
    /// Dropping it ends the thread that watches.
    _watching: Sender<()>,
}

impl Deadline {
    /// It is raised after `time`, or as soon as `parent` is.
    pub fn new(time: Duration, parent: &Interrupt) -> Self {
        let interrupt = Interrupt::default();
        let end = Instant::now() + time;
        let (watching, dropped) = mpsc::channel();
        let own = interrupt.clone();
        let parent = parent.clone();
        std::thread::spawn(move || {
            while dropped.recv_timeout(LOOKS_EVERY) == Err(RecvTimeoutError::Timeout) {
                if parent.is_raised() || Instant::now() >= end {
                    return own.raise();
                }
            }
        });
        Self { interrupt, end, _watching: watching }
    }

    pub fn left(&self) -> Duration {
        self.end.saturating_duration_since(Instant::now())
    }
}
