//! Progress and time left: a bar on a terminal, and now and then a line in a log.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use vdiag_report::printable;

use crate::output::note;

const STEPS: u64 = 10_000;
const FIRST_LINE_AFTER: Duration = Duration::from_secs(5);
const LINES_APART: Duration = Duration::from_secs(15);

pub struct Progress {
    bar: ProgressBar,
    task: String,
    started: Instant,
    /// The share that was done before this run, which says nothing about its speed.
    head_start: f64,
    next_line: Duration,
}

impl Progress {
    pub fn new(head_start: f64) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(STEPS).with_style(style);
        bar.enable_steady_tick(Duration::from_millis(250));
        Self { bar, task: String::new(), started: Instant::now(), head_start, next_line: FIRST_LINE_AFTER }
    }

    pub fn set_task(&mut self, task: &str) {
        self.task = printable(task);
    }

    /// `done` is the share of the whole work, from 0 to 1.
    pub fn set(&mut self, done: f64) {
        let elapsed = self.started.elapsed();
        let left = Duration::try_from_secs_f64(elapsed.as_secs_f64() * (1.0 - done) / (done - self.head_start));
        let is_long = left.as_ref().is_ok_and(|&left| left >= FIRST_LINE_AFTER);
        let left = left.map_or(String::new(), |left| format!(", about {} left", HumanDuration(left)));
        let line = format!("{:.0}%{left}: {}", done * 100.0, self.task);
        if self.bar.is_hidden() && elapsed >= self.next_line && is_long {
            self.next_line = elapsed + LINES_APART;
            note(&line);
        }
        self.bar.set_position((done * STEPS as f64) as u64);
        self.bar.set_message(line);
    }

    /// For work of unknown length, which has `left` of its `budget`.
    pub fn count_down(&mut self, task: &str, left: Duration, budget: Duration) {
        self.bar.set_position(((1.0 - left.div_duration_f64(budget)) * STEPS as f64) as u64);
        self.bar.set_message(format!("{} left at most: {}", HumanDuration(left), printable(task)));
    }

    /// Takes the bar off the screen while `print` runs.
    pub fn aside<R>(&self, print: impl FnOnce() -> R) -> R {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
