//! Tells the user what is happening to a running server, each thing once.

use vdiag_experiment::Activity;
use vdiag_probe::{Notice, SessionEvent};
use vdiag_process::Interrupt;

use crate::interrupt::exit_now;
use crate::output::note;

pub struct Notices {
    shown: Vec<Notice>,
    interrupt: Interrupt,
}

impl Notices {
    pub fn new(interrupt: &Interrupt) -> Self {
        Self { shown: Vec::new(), interrupt: interrupt.clone() }
    }

    /// The notice in `activity`, if it has a new one.
    pub fn in_activity(&mut self, activity: &Activity) -> Option<String> {
        match activity {
            // A download cannot be stopped, and goes on later where it was cut off.
            Activity::Downloading if self.interrupt.is_raised() => exit_now(),
            Activity::Server(SessionEvent::Notice(notice)) if !self.shown.contains(notice) => {
                self.shown.push(notice.clone());
                Some(notice.to_string())
            }
            _ => None,
        }
    }

    pub fn show(&mut self, activity: &Activity) {
        if let Some(notice) = self.in_activity(activity) {
            note(&notice);
        }
    }
}
