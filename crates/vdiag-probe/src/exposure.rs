//! Remembers the requests that may have left NaN in a server's caches.

use std::sync::{Arc, Mutex, MutexGuard};

use vdiag_record::Outcome;
use vdiag_reply::{ReplyParser, TransferEnd};

use crate::ChatRequest;

/// Attention sees the KV cache in steps of so many cells.
pub(crate) const CACHE_STEP: u64 = 256;
/// Each costs a request when the server is healed.
const MOST_REQUESTS: usize = 16;
/// A shorter reply could be the start of a run of glyphs.
const FEWEST_SOUND_PIECES: u64 = 4;
/// Qwen's image tokens, which are among the smallest.
const PIXELS_PER_TOKEN: u64 = 28 * 28;

/// Clones share one memory, so that it outlives a connection.
#[derive(Clone, Default)]
pub(crate) struct Exposure(Arc<Mutex<Exposed>>);

#[derive(Clone, Default)]
pub struct Exposed {
    pub(crate) requests: Vec<ChatRequest>,
    /// The longest prompt and reply together, among those and the suspects.
    pub(crate) most_tokens: u64,
}

impl Exposure {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Exposed> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lock().requests.is_empty()
    }

    pub(crate) fn clear(&self) {
        *self.lock() = Exposed::default();
    }

    /// Takes every exchange with the server.
    pub(crate) fn note(&self, request: &ChatRequest, parser: &ReplyParser, ending: &TransferEnd, outcome: Outcome) {
        let has_ended_by_itself = parser.finished && !parser.reply.was_cut();
        let looks_like_nan =
            outcome.is_garbage() && outcome != Outcome::Loop && !has_ended_by_itself && request.max_tokens > 1;
        let is_unseen_suspect = *ending == TransferEnd::Interrupted && request.is_suspect();
        let is_sound = outcome == Outcome::Healthy && (has_ended_by_itself || parser.pieces >= FEWEST_SOUND_PIECES);
        let may_be_a_victim = !is_sound && !self.is_empty();

        let prompt_tokens = parser.reply.prompt_tokens.unwrap_or_else(|| estimated_tokens(request));
        let tokens = prompt_tokens + parser.reply.completion_tokens.unwrap_or(parser.pieces);
        if looks_like_nan || parser.nan_logprob == Some(true) || is_unseen_suspect || may_be_a_victim {
            self.add(request, tokens);
        } else if request.is_suspect() && parser.reply.error.is_none() {
            self.reach(tokens);
        }
    }

    /// For a request that someone else sent, and that got garbage.
    pub(crate) fn add_foreign(&self, request: &ChatRequest) {
        self.add(request, estimated_tokens(request));
    }

    fn add(&self, request: &ChatRequest, tokens: u64) {
        self.reach(tokens);
        let requests = &mut self.lock().requests;
        let has_its_prompt = |known: &ChatRequest| {
            known.texts().eq(request.texts())
                && known.images().map(|image| image.bytes()).eq(request.images().map(|image| image.bytes()))
        };
        if requests.len() < MOST_REQUESTS && !requests.iter().any(has_its_prompt) {
            requests.push(request.clone());
        }
    }

    fn reach(&self, tokens: u64) {
        let most_tokens = &mut self.lock().most_tokens;
        *most_tokens = tokens.max(*most_tokens);
    }
}

/// Too low a guess only costs another, longer request.
fn estimated_tokens(request: &ChatRequest) -> u64 {
    const MOST_FOR_AN_IMAGE: u64 = 1024;
    let of_images = request.images().map(|image| (image.size.area() / PIXELS_PER_TOKEN).min(MOST_FOR_AN_IMAGE));
    of_images.sum::<u64>() + request.texts().map(str::len).sum::<usize>() as u64 / 2
}
