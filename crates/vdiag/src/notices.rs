//! Tells the user what is happening to a running server, each thing once.

use vdiag_experiment::Event;
use vdiag_probe::Notice;

use crate::output::note;

#[derive(Default)]
pub struct Notices(Vec<Notice>);

impl Notices {
    pub fn show(&mut self, notice: Notice) {
        if !self.0.contains(&notice) {
            note(&notice.to_string());
            self.0.push(notice);
        }
    }

    /// For a command that shows no other progress inside a trial.
    pub fn among_events() -> impl FnMut(Event) {
        let mut notices = Self::default();
        move |event| {
            if let Event::Notice(notice) = event {
                notices.show(notice);
            }
        }
    }
}
