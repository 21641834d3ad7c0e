//! One request of a check, before and after it is sent.

use vdiag_probe::{Client, Exchange, Manner, Question, Refusal};
use vdiag_record::{Outcome, Repetition, Request, Step};

use crate::picture::Picture;

/// Enough to tell garbage from text, and too little for a weak model to start looping.
const SHORT_REPLY: u32 = 16;

/// A request that is about to be sent.
#[derive(Clone)]
pub(super) struct Ask<'a> {
    pub(super) name: String,
    pub(super) picture: Option<&'a Picture>,
    pub(super) prompt: &'a str,
    /// So many words go before the prompt.
    pub(super) filler: usize,
    pub(super) max_tokens: u32,
    pub(super) manner: Manner,
}

/// A request that has been answered and recorded.
pub(super) struct Sent {
    pub(super) index: usize,
    /// As the reply alone was judged.
    pub(super) outcome: Outcome,
    /// The answer, or the thinking if there was no room for one.
    pub(super) text: String,
    /// The prompt's tokens, from the reply or from a refusal.
    pub(super) tokens: Option<u64>,
    pub(super) refusal: Option<Refusal>,
    pub(super) status: Option<u16>,
    pub(super) repetition: Option<Repetition>,
}

impl Sent {
    pub(super) fn is_healthy(&self) -> bool {
        self.outcome == Outcome::Healthy
    }

    /// Whether the server said no in good order, for a reason other than the request's length.
    pub(super) fn was_declined(&self) -> bool {
        self.outcome == Outcome::Rejected && self.is_an_error()
    }

    /// Servers give an image that they cannot fetch or decode any status, 500 included.
    pub(super) fn is_an_error(&self) -> bool {
        matches!(self.refusal, Some(Refusal::Unsupported | Refusal::Other))
    }

    pub(super) fn was_too_long(&self) -> bool {
        self.outcome == Outcome::NotMeasured && matches!(self.refusal, Some(Refusal::TooLong { .. }))
    }
}

impl<'a> Ask<'a> {
    pub(super) fn new(name: impl Into<String>, picture: Option<&'a Picture>, prompt: &'a str) -> Self {
        Self { name: name.into(), picture, prompt, filler: 0, max_tokens: SHORT_REPLY, manner: Manner::default() }
    }

    pub(super) fn whole_prompt(&self) -> String {
        let gap = if self.filler > 0 { "\n\n" } else { "" };
        format!("{}{gap}{}", crate::filler::words(self.filler), self.prompt)
    }

    pub(super) fn question<'q>(&'q self, prompt: &'q str, usual: &'q Request) -> Question<'q> {
        Question {
            prompt,
            image: self.picture.map(|picture| picture.file.bytes()),
            pixels: self.picture.map_or(0, |picture| picture.size.area()),
            max_tokens: self.max_tokens,
            options: &usual.options,
        }
    }

    pub(super) fn exchange(&self, client: &Client, usual: &Request) -> Exchange {
        client.ask_in(&self.manner, &self.question(&self.whole_prompt(), usual))
    }

    pub(super) fn step(&self, usual: &Request) -> Step {
        let before = self.manner.text_before.as_ref().map(|text| crate::filler::stand_in(text.split(' ').count()));
        let filler = (self.filler > 0).then(|| crate::filler::stand_in(self.filler));
        let parts = before.map(|text| text + " [image]").into_iter().chain(filler).chain([self.prompt.into()]);
        let request = Request {
            image: self.picture.map(|picture| picture.label.clone()),
            image_sha256: self.picture.map(|picture| picture.sha256.clone()),
            prompt: Vec::from_iter(parts).join(" "),
            max_tokens: self.max_tokens,
            options: usual.options.clone(),
        };
        Step { name: self.name.clone(), request, ..Step::default() }
    }
}
