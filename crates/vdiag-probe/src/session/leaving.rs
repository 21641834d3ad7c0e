//! Leaves someone else's server working, however the session ends.

use super::condition::Condition;
use super::{Notice, ServerSession, SessionEvent};
use crate::{Cure, Interrupt};

impl ServerSession<'_, '_> {
    pub(super) fn say_what_may_happen(&mut self) {
        let cure = self.client.own_cure();
        let config = &self.lifecycle.config;
        if !self.is_own() && config.reset.is_empty() && config.before.is_empty() && cure != Some(Cure::Unload) {
            let url = self.server().url.clone();
            (self.notify)(SessionEvent::Notice(Notice::MayPoison { url, cure }));
        }
    }

    /// Clears NaN from slots and cached prompts that a good request does not reach. Returns whether there may have been any.
    pub fn clear_leftovers(&mut self) -> bool {
        let has_leftovers = !self.client.exposure.is_empty() && self.client.own_cure() == Some(Cure::Overwrite);
        has_leftovers && self.client.overwrite_the_cache()
    }

    /// After a session that came to its end. Returns whether the server was reset, and works now.
    pub(super) fn heal(&mut self) -> bool {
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
    pub(super) fn heal_regardless(&mut self) {
        if !self.has_sent_a_suspect && !self.is_broken {
            return;
        }
        let url = self.server().url.clone();
        let was_interrupted = self.lifecycle.launch.interrupt.is_raised();
        if was_interrupted {
            (self.notify)(SessionEvent::Notice(Notice::Healing { url: url.clone() }));
        }
        self.lifecycle.launch.interrupt = Interrupt::default();
        self.client.http.interrupt = Interrupt::default();
        // A suspect that was broken off may still be running, and a good request could overtake it.
        let may_still_be_running = was_interrupted && !self.client.exposure.is_empty();
        if !self.clear_leftovers() && may_still_be_running && self.lifecycle.config.reset.is_empty() {
            self.client.unload();
        }
        (self.is_broken, self.ends_in_a_garbled_suspect) = (!self.works(), false);
        self.heal();
        if self.is_broken && was_interrupted {
            (self.notify)(SessionEvent::Notice(Notice::NotHealed { url }));
        }
    }

    fn can_be_reset(&self) -> bool {
        !self.lifecycle.config.reset.is_empty() || self.client.own_cure().is_some()
    }

    fn works(&mut self) -> bool {
        let Some(mut good) = self.good_request.clone() else { return !self.is_broken };
        for image in good.images_mut() {
            *image = image.fresh_copy(u64::MAX).unwrap_or_else(|_| image.clone());
        }
        if self.client.load_for(&good).is_err() {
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
