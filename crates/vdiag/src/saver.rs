//! Saves a result while it grows, at a cost that stays in proportion to the run.

use std::time::{Duration, Instant};

use vdiag_process::Interrupt;
use vdiag_record::Record;

use crate::exit::Failure;
use crate::interrupt::Catch;
use crate::run_folder::RunFolder;

/// A result that is written this quickly is saved at every chance.
const QUICK_SAVE: Duration = Duration::from_millis(40);
/// After a slower save, the work goes on for so many times as long.
const WORK_PER_SAVE: u32 = 10;

pub struct Saver {
    pub folder: RunFolder,
    interrupt: Interrupt,
    schedule: Schedule,
    /// Held once saves are spaced out, so that Ctrl-C does not lose the work between them.
    catch: Option<Catch>,
    failure: Option<Failure>,
}

#[derive(Default)]
struct Schedule {
    not_before: Option<Instant>,
}

impl Schedule {
    fn is_due(&self, now: Instant) -> bool {
        self.not_before.is_none_or(|earliest| now >= earliest)
    }

    fn note_save(&mut self, started: Instant, ended: Instant) {
        let took = ended - started;
        self.not_before = (took >= QUICK_SAVE).then(|| ended + WORK_PER_SAVE * took);
    }
}

impl Saver {
    /// `interrupt` is the job's. It is raised if a save fails, or by Ctrl-C once saves are spaced out.
    pub fn new(folder: RunFolder, interrupt: &Interrupt) -> Self {
        Self { folder, interrupt: interrupt.clone(), schedule: Schedule::default(), catch: None, failure: None }
    }

    pub fn save_if_due(&mut self, record: impl FnOnce() -> Record) {
        let started = Instant::now();
        if self.schedule.is_due(started) {
            let saved = self.folder.save(&record());
            self.schedule.note_save(started, Instant::now());
            self.stop_if_failed(saved);
        }
        if self.schedule.not_before.is_some() && self.catch.is_none() {
            let caught = Catch::new(&self.interrupt).map(|catch| self.catch = Some(catch));
            self.stop_if_failed(caught);
        }
    }

    /// Ends the job, if something that the command did for it has failed.
    pub fn stop_if_failed(&mut self, outcome: Result<(), Failure>) {
        if let Err(failure) = outcome {
            self.failure.get_or_insert(failure);
            self.interrupt.raise();
        }
    }

    /// Why the job was stopped, if it was this that stopped it.
    pub fn take_failure(&mut self) -> Option<Failure> {
        self.failure.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time that a run of `images` takes, where a save costs 2 ms for each image so far.
    fn simulated(images: u32) -> Duration {
        let start = Instant::now();
        let mut now = start;
        let mut schedule = Schedule::default();
        for done in 1..=images {
            now += Duration::from_millis(30);
            if done == images || schedule.is_due(now) {
                let started = now;
                now += done * Duration::from_millis(2);
                schedule.note_save(started, now);
            }
        }
        now - start
    }

    #[test]
    fn saving_grows_no_faster_than_the_run() {
        assert_eq!(simulated(10), Duration::from_millis(10 * 30 + 2 * 55), "a small result is saved after every image");
        for images in [20, 200, 2000] {
            assert!(simulated(10 * images) < 11 * simulated(images), "{images}");
        }
    }
}
