//! Heals llama-server and vLLM with requests alone.
//!
//! Attention reads the unused cells of the KV cache and multiplies them by zero, so NaN that a request has left there
//! spoils every later one. A longer prompt writes over those cells before it reads them.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};
use vdiag_record::{Outcome, Refusal};

use crate::client::SHORT_WAIT;
use crate::judge::judge;
use crate::refusal::ServerError;
use crate::{ChatRequest, Client, Dialect, ReplyParser, filler};

/// Attention sees the cache in steps of so many cells.
const PADDING: u64 = 256;
/// A prompt that ends within such a step shows NaN that lies behind it.
const PAST_THE_STEP: u64 = 48;
/// For the chat template and the reply.
const RESERVE: u64 = 64;
/// Each prompt is twice as long as the last.
const MOST_ROUNDS: u32 = 4;
/// The prompt cache has an entry for each reply that a prompt has got.
const MOST_ENTRIES: usize = 3;
const REPLY_TOKENS: u32 = 4;

enum Overwritten {
    Clean,
    StillNan,
    TooLong,
    Refused,
}

/// It begins as no other prompt does, so that no cache holds it.
fn unique_prompt(words: u64) -> String {
    format!("{} {}", RandomState::new().hash_one(words), filler(words as usize))
}

impl Client {
    /// Returns whether the server took the requests. Only a good request shows whether they healed it.
    pub(crate) fn overwrite_the_cache(&self) -> bool {
        let exposed = self.exposure.lock().clone();
        if self.used_slots().is_some() {
            self.empty_the_slots();
            exposed.requests.iter().for_each(|request| self.take_from_the_prompt_cache(request));
        }
        let context = self.self_description["default_generation_settings"]["n_ctx"].as_u64().filter(|&n| n > 0);
        let mut most_words = context.map_or(u64::MAX, |context| context.saturating_sub(RESERVE));
        let mut words = most_words.min(exposed.most_tokens.max(1).next_multiple_of(PADDING) + PAST_THE_STEP);
        for round in 0..MOST_ROUNDS {
            match self.overwrite_each_slot(words) {
                Overwritten::Clean => break,
                Overwritten::Refused => return false,
                Overwritten::TooLong => most_words = words * 3 / 4,
                Overwritten::StillNan if round == 0 => self.refill_all_slots_at_once(),
                Overwritten::StillNan => {}
            }
            words = most_words.min(2 * words);
        }
        self.exposure.clear();
        true
    }

    /// llama-server's slots that have served a request, the latest first. `None` if it does not list them.
    fn used_slots(&self) -> Option<Vec<u64>> {
        if self.dialect() != Dialect::LlamaServer {
            return None;
        }
        let listing = self.http.fetch("/slots", None, SHORT_WAIT).ok()?.body;
        let with_its_task = |slot: &Value| Some((Reverse(slot["id_task"].as_u64()?), slot["id"].as_u64()?));
        let mut slots: Vec<_> = listing.as_array()?.iter().filter_map(with_its_task).collect();
        slots.sort();
        Some(slots.into_iter().map(|(_, id)| id).collect())
    }

    /// A request that names its slot and shares no token with it drops the slot's state. Any other saves that in the prompt cache.
    fn empty_slot(&self, slot: u64) {
        let body = json!({"prompt": unique_prompt(0), "n_predict": 1, "cache_prompt": false, "id_slot": slot});
        // If this fails, so will the next request, which is judged.
        _ = self.http.fetch("/completion", Some(&body), self.timeouts.reply);
    }

    fn empty_the_slots(&self) {
        self.used_slots().into_iter().flatten().for_each(|slot| self.empty_slot(slot));
    }

    /// The prompt cache would hand the NaN of `request` to the next one that begins alike. It has no API, but it gives
    /// up an entry when it loads that into a slot.
    fn take_from_the_prompt_cache(&self, request: &ChatRequest) {
        let mut again = request.for_one_token();
        again.options.insert("cache_prompt".into(), true.into());
        for _ in 0..MOST_ENTRIES {
            let reply = self.transfer(&again).0.reply;
            self.used_slots().into_iter().flatten().take(1).for_each(|slot| self.empty_slot(slot));
            let was_cached = reply.cached_tokens.zip(reply.prompt_tokens).is_some_and(|(cached, all)| 2 * cached > all);
            if !was_cached {
                return;
            }
        }
    }

    fn overwrite_each_slot(&self, words: u64) -> Overwritten {
        let all_slots = || (0..self.self_description["total_slots"].as_u64().unwrap_or(0)).collect();
        let slots = self.used_slots().unwrap_or_else(all_slots);
        if slots.is_empty() {
            return self.overwrite(None, words);
        }
        let mut results = slots.into_iter().map(|slot| self.overwrite(Some(slot), words));
        results.find(|one| !matches!(one, Overwritten::Clean)).unwrap_or(Overwritten::Clean)
    }

    fn overwrite(&self, slot: Option<u64>, words: u64) -> Overwritten {
        let mut request = self.with_logprobs(ChatRequest::new("healing", None, &unique_prompt(words), REPLY_TOKENS));
        request.options.extend(slot.map(|slot| ("id_slot".into(), slot.into())));
        let (parser, ending) = self.transfer(&request);
        let outcome = judge(&parser, &ending, u64::MAX).outcome;
        match ServerError::of(&parser).map(|error| error.refusal()) {
            Some(Refusal::TooLong { .. }) => Overwritten::TooLong,
            _ if shows_nan(&parser, outcome) => Overwritten::StillNan,
            _ if outcome == Outcome::Healthy || outcome.is_garbage() => Overwritten::Clean,
            _ => Overwritten::Refused,
        }
    }

    /// Slots that share one cache read each other's cells, so none can be healed while another holds NaN. One batch
    /// that fills exactly the first step of cells replaces them all.
    fn refill_all_slots_at_once(&self) {
        const ANY_TOKEN: u64 = 100;
        let slots = self.self_description["total_slots"].as_u64().unwrap_or(0);
        if (2..=PADDING).contains(&slots) && self.used_slots().is_some() {
            self.empty_the_slots();
            let prompt = |slot: u64| vec![ANY_TOKEN + slot; ((PADDING + slot) / slots) as usize];
            let prompts: Vec<_> = (0..slots).map(prompt).collect();
            let body = json!({"prompt": prompts, "n_predict": 1, "cache_prompt": false});
            _ = self.http.fetch("/completion", Some(&body), self.timeouts.reply);
        }
    }
}

fn shows_nan(parser: &ReplyParser, outcome: Outcome) -> bool {
    let by_its_looks = || outcome == Outcome::Empty || parser.streak.1 >= u64::from(REPLY_TOKENS);
    parser.nan_logprob.unwrap_or_else(|| parser.finished && by_its_looks())
}
