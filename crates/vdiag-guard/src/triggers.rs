//! The requests that are known to break the server.

use std::collections::{HashMap, VecDeque};
use std::sync::RwLock;

use sha2::{Digest, Sha256};
use vdiag_record::guard::Incident;

use crate::chat::Chat;
use crate::limits;

type Key = [u8; 32];

#[derive(Default)]
pub(crate) struct Triggers(RwLock<Known>);

#[derive(Default)]
struct Known {
    /// The incident that showed each.
    incidents: HashMap<Key, Incident>,
    oldest_first: VecDeque<Key>,
}

fn key_of_an_image(chat: &Chat, image: &str) -> Key {
    Sha256::new_with_prefix(chat.model().unwrap_or_default()).chain_update([0]).chain_update(image).finalize().into()
}

impl Triggers {
    /// The request itself, byte for byte.
    pub(crate) fn add_request(&self, chat: &Chat, incident: &Incident) {
        self.add(Sha256::digest(&chat.body).into(), incident);
    }

    /// The one image of `chat`, under any prompt.
    pub(crate) fn add_image(&self, chat: &Chat, incident: &Incident) {
        if let Some(image) = chat.images().next() {
            self.add(key_of_an_image(chat, image), incident);
        }
    }

    fn add(&self, key: Key, incident: &Incident) {
        let mut known = self.0.write().expect("nothing panics under this lock");
        if known.incidents.insert(key, incident.clone()).is_none() {
            known.oldest_first.push_back(key);
        }
        if known.oldest_first.len() > limits::TRIGGERS {
            known.oldest_first.pop_front().and_then(|oldest| known.incidents.remove(&oldest));
        }
    }

    pub(crate) fn find(&self, chat: &Chat) -> Option<Incident> {
        let known = self.0.read().expect("nothing panics under this lock");
        if known.incidents.is_empty() {
            return None;
        }
        let whole = std::iter::once_with(|| Sha256::digest(&chat.body).into());
        let mut keys = chat.images().map(|image| key_of_an_image(chat, image)).chain(whole);
        keys.find_map(|key| known.incidents.get(&key)).cloned()
    }
}
