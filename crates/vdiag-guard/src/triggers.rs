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
    /// A lone image that garbles the model from its first token is a trigger under any prompt.
    pub(crate) fn add(&self, chat: &Chat, incident: &Incident) {
        let is_the_image = incident.outcome.is_garbage() && incident.poisons == Some(true);
        let key = match Vec::from_iter(chat.images())[..] {
            // What a URL leads to may change.
            [image] if is_the_image && !image.contains("://") => key_of_an_image(chat, image),
            _ => Sha256::digest(&chat.body).into(),
        };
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
