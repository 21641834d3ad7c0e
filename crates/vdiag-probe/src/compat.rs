//! Released items, as thin wrappers around what replaced them.
#![allow(deprecated)]

use std::collections::BTreeMap;

use serde_json::Value;
use vdiag_image::Size;
pub use vdiag_record::Refusal;
use vdiag_record::{Repetition, Reply};

use crate::{ChatImage, ChatRequest, Client, Error, Judgement, Part, SendOptions};

#[deprecated(note = "use ChatRequest")]
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub prompt: &'a str,
    /// The bytes of an image file.
    pub image: Option<&'a [u8]>,
    /// The image's pixels, by which an honest refusal for length is told from a miscount.
    pub pixels: u64,
    pub max_tokens: u32,
    /// Passed to the server as they are.
    pub options: &'a BTreeMap<String, Value>,
}

#[deprecated(note = "use the parts and SendOptions of a ChatRequest")]
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Manner {
    /// Sent in place of the image's bytes.
    pub image_url: Option<String>,
    /// Text that comes before the image.
    pub text_before: Option<String>,
    /// Leaves llama-server's prompt cache as other clients find it.
    pub allows_cache: bool,
    /// Hangs up after this many pieces of the reply.
    pub hang_up_after: Option<u64>,
    /// How many other requests may be served first. The deadlines grow to match.
    pub queued_behind: u32,
}

#[deprecated(note = "ServerSession::send returns a Step")]
#[non_exhaustive]
pub struct Exchange {
    pub judgement: Judgement,
    pub reply: Reply,
    /// The pieces of text that came, which count the tokens where the server does not.
    pub pieces: u64,
    pub refusal: Option<Refusal>,
    /// The exact repeat that the reply ends in. A healthy one may have a short one.
    pub repetition: Option<Repetition>,
}

impl Client {
    fn request_for(&self, question: &Question, manner: &Manner) -> ChatRequest {
        let url = manner.image_url.clone().filter(|_| self.dialect().may_take_urls());
        let image = (question.image.is_some() || url.is_some()).then(|| ChatImage {
            label: String::new(),
            sha256: String::new(),
            // Only the area matters.
            size: Size::new(question.pixels.try_into().unwrap_or(u32::MAX), 1),
            url,
            is_drawn: false,
            bytes: question.image.unwrap_or_default().into(),
        });
        let mut request = ChatRequest::new("", image, question.prompt, question.max_tokens);
        request.messages[0].parts.splice(..0, manner.text_before.clone().map(Part::Text));
        request.options = question.options.clone();
        let Manner { allows_cache, hang_up_after, queued_behind, .. } = *manner;
        request.send = SendOptions { allows_cache, hang_up_after, queued_behind, may_ask_again: false };
        request
    }

    #[deprecated(note = "use ServerSession::load")]
    pub fn load(&self, question: &Question) -> Result<(), Error> {
        self.require_vision()?;
        self.load_even_if_text_only(question)
    }

    #[deprecated(note = "use ServerSession::load")]
    pub fn load_even_if_text_only(&self, question: &Question) -> Result<(), Error> {
        self.load_for(&self.request_for(question, &Manner::default()))
    }

    #[deprecated(note = "use ServerSession::send")]
    pub fn ask(&self, question: &Question) -> Exchange {
        self.ask_in(&Manner::default(), question)
    }

    #[deprecated(note = "use ServerSession::send")]
    pub fn ask_in(&self, manner: &Manner, question: &Question) -> Exchange {
        let step = self.chat(&self.request_for(question, manner));
        let reply = step.reply.unwrap_or_default();
        Exchange {
            judgement: Judgement { outcome: step.outcome, reason: step.reason },
            pieces: reply.pieces.unwrap_or(0),
            reply,
            refusal: step.refusal,
            repetition: step.repetition,
        }
    }

    #[deprecated(note = "use ServerSession::first_token_is_nan")]
    pub fn first_token_is_nan(&self, question: &Question) -> Option<bool> {
        self.starts_with_nan(&self.request_for(question, &Manner::default()))
    }

    #[deprecated(note = "use ServerSession::prompt_tokens")]
    pub fn prompt_tokens(&self, question: &Question) -> Option<u64> {
        self.count_prompt(&self.request_for(question, &Manner::default()))
    }
}
