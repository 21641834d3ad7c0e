//! Heals a server with requests alone.
//!
//! Attention reads the unused cells of the KV cache and multiplies them by zero, so NaN that a request has left there
//! reaches every later one. A longer prompt writes over those cells before it reads them.

use vdiag_record::{Outcome, Refusal};
use vdiag_reply::{ReplyParser, ServerError, judge};

use crate::ChatRequest;
use crate::adapter::RequestOption;
use crate::client::Client;
use crate::exposure::CACHE_STEP;
use crate::request::unique_prompt;

/// A prompt that ends within such a step shows NaN that lies behind it.
const PAST_THE_STEP: u64 = 48;
/// For the chat template and the reply.
const RESERVE: u64 = 64;
/// Each prompt is twice as long as the last.
const MOST_ROUNDS: u32 = 4;
const REPLY_TOKENS: u32 = 4;

enum Overwritten {
    Clean,
    StillNan,
    TooLong,
    Refused,
}

impl Client {
    /// Returns whether the server took the requests. Only a good request shows whether they healed it.
    pub(super) fn overwrite_the_cache(&self) -> bool {
        let exposed = self.exposure.lock().clone();
        self.adapter.forget_prompts(&self.server, &exposed);
        let context = self.adapter.context_length(&self.server);
        let mut most_words = context.map_or(u64::MAX, |context| context.saturating_sub(RESERVE));
        let mut words = most_words.min(exposed.most_tokens.max(1).next_multiple_of(CACHE_STEP) + PAST_THE_STEP);
        for round in 0..MOST_ROUNDS {
            match self.overwrite_each_part(words) {
                Overwritten::Clean => break,
                Overwritten::Refused => return false,
                Overwritten::TooLong => most_words = words * 3 / 4,
                Overwritten::StillNan if round == 0 => self.adapter.refill_shared_cache(&self.server),
                Overwritten::StillNan => {}
            }
            words = most_words.min(2 * words);
        }
        self.exposure.clear();
        true
    }

    fn overwrite_each_part(&self, words: u64) -> Overwritten {
        let parts = self.adapter.cache_parts(&self.server);
        if parts.is_empty() {
            return self.overwrite(None, words);
        }
        let mut results = parts.into_iter().map(|part| self.overwrite(Some(part), words));
        results.find(|one| !matches!(one, Overwritten::Clean)).unwrap_or(Overwritten::Clean)
    }

    fn overwrite(&self, part: Option<RequestOption>, words: u64) -> Overwritten {
        let mut request = ChatRequest::new("healing", None, &unique_prompt(words), REPLY_TOKENS);
        self.adapter.ask_for_logprobs(&mut request);
        request.options.extend(part.map(|(name, value)| (name.into(), value)));
        let (parser, ending) = self.adapter.transfer(&self.server, &request);
        let outcome = judge(&parser, &ending, u64::MAX).outcome;
        match ServerError::of(&parser).map(|error| error.refusal()) {
            Some(Refusal::TooLong { .. }) => Overwritten::TooLong,
            _ if shows_nan(&parser, outcome) => Overwritten::StillNan,
            _ if outcome == Outcome::Healthy || outcome.is_garbage() => Overwritten::Clean,
            _ => Overwritten::Refused,
        }
    }
}

fn shows_nan(parser: &ReplyParser, outcome: Outcome) -> bool {
    let by_its_looks = || outcome == Outcome::Empty || parser.streak.1 >= u64::from(REPLY_TOKENS);
    parser.nan_logprob.unwrap_or_else(|| parser.finished && by_its_looks())
}
