//! Ends a session, and leaves someone else's server working however that comes about.

use vdiag_process::Interrupt;
use vdiag_record::{Cure, Outcome, Reading, Reason};

use super::condition::Condition;
use super::pool::{External, Observation};
use super::{Notice, ServerSession, SessionEvent};
use crate::Error;

impl ServerSession<'_> {
    /// Stops a server that vdiag started, and heals one that it did not. `ended` is how the session's work came out.
    pub fn close(mut self, ended: Result<(), Error>) -> Observation {
        let resets = !self.lifecycle.pool.leaves_resets_to_its_caller;
        let mut is_fresh = false;
        if !self.is_own() {
            let interrupt = self.lifecycle.launch.interrupt.clone();
            // The last request of a session that gave up shows nothing of the suspect before it.
            let is_in_doubt = ended.is_err() && !self.is_broken;
            if !interrupt.is_raised() && !is_in_doubt && (resets || !self.is_broken) {
                is_fresh = self.heal();
            }
            // An interrupt may also have cut that healing short.
            if interrupt.is_raised() || is_in_doubt {
                self.heal_regardless();
            }
            if self.lifecycle.pool.unloads_after_a_session {
                self.client.server.http.interrupt = Interrupt::default();
                self.client.unload();
            }
        }

        let Self { mut lifecycle, client, mut steps, context_length, is_broken, has_garbled, .. } = self;
        let url = lifecycle.record.url.clone();
        let was_broken = resets && lifecycle.pool.external.get(&url).is_some_and(|earlier| earlier.broken.is_some());
        // A session that measured nothing says nothing about the server's state.
        if ended.is_ok() || is_broken || steps.iter().any(|step| step.outcome != Outcome::NotMeasured) {
            lifecycle.find_unread_variables();
            if lifecycle.config.program.is_none() {
                let broken = is_broken.then(|| lifecycle.record.clone());
                let left = External { client: Some(client), broken, is_fresh, has_garbled: has_garbled && is_broken };
                lifecycle.pool.external.insert(url, left);
            }
        }
        if was_broken && Reading::of(&steps) == Reading::BrokenFromTheStart {
            steps.iter_mut().for_each(|step| step.leave_open(Reason::NotHealed));
        }
        Observation { steps, context_length, ..lifecycle.end(ended.err()) }
    }

    /// Clears NaN from slots and cached prompts that a good request does not reach. Returns whether there may have been any.
    pub fn clear_leftovers(&mut self) -> bool {
        let has_leftovers = !self.client.exposure.is_empty() && self.client.cure() == Some(Cure::Overwrite);
        has_leftovers && self.client.overwrite_the_cache()
    }

    /// After a session that came to its end. Returns whether the server was reset, and works now.
    fn heal(&mut self) -> bool {
        // Many servers recover by themselves, and a reset would cost their other clients.
        if std::mem::take(&mut self.ends_in_a_garbled_suspect) {
            self.is_broken = !self.works();
        }
        if !self.is_broken {
            self.clear_leftovers();
        } else if self.can_be_reset() && self.reset().is_ok() {
            self.is_broken = !self.works();
            return !self.is_broken;
        }
        false
    }

    /// After a session that was cut short, in which a request may have poisoned the server unseen.
    fn heal_regardless(&mut self) {
        if !self.has_sent_a_suspect && !self.is_broken {
            return;
        }
        let url = self.server().url.clone();
        let was_interrupted = self.lifecycle.launch.interrupt.is_raised();
        if was_interrupted {
            (self.notify)(SessionEvent::Notice(Notice::Healing { url: url.clone() }));
        }
        self.lifecycle.launch.interrupt = Interrupt::default();
        self.client.server.http.interrupt = Interrupt::default();
        // A suspect that was broken off may still be running, and a good request could overtake it.
        let may_still_be_running = was_interrupted && !self.client.exposure.is_empty();
        if !self.clear_leftovers() && may_still_be_running && self.lifecycle.config.reset.is_empty() {
            self.client.unload();
        }
        self.is_broken = !self.works();
        self.ends_in_a_garbled_suspect = false;
        self.heal();
        if self.is_broken && was_interrupted {
            (self.notify)(SessionEvent::Notice(Notice::NotHealed { url }));
        }
    }

    fn can_be_reset(&self) -> bool {
        !self.lifecycle.config.reset.is_empty() || self.client.cure().is_some()
    }

    fn works(&mut self) -> bool {
        let Some(mut good) = self.good_request.clone() else { return !self.is_broken };
        for image in good.images_mut() {
            *image = image.fresh_copy(u64::MAX).unwrap_or_else(|_| image.clone());
        }
        if self.client.adapter.load(&self.client.server, &good).is_err() {
            return false;
        }
        match self.client.condition_by_chat(&good) {
            Condition::Works | Condition::Repeats => true,
            Condition::Unknown => !self.is_broken,
            Condition::Silent => {
                self.has_garbled = true;
                false
            }
            Condition::Broken(outcome, _) => {
                self.has_garbled |= outcome.is_garbage();
                false
            }
        }
    }
}
