//! Tells whether a server works, by a request that a working one answers well.

use serde_json::Value;
use vdiag_record::{Outcome, Reason, Reply, Step};
use vdiag_reply::{Doubt, blames_nan, could_be_on_a_page, examine_reply, judge, tells_of_a_crash};

use crate::client::Client;
use crate::request::SendOptions;
use crate::{ChatImage, ChatRequest};

pub enum GoodRequest {
    Chat(Box<ChatRequest>),
    Embedding { path: String, body: Value },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Works,
    /// The reply repeats itself, as that of a weak model may, and that of a poisoned one too.
    Repeats,
    /// It ends every reply before the first token, as a poisoned server may, and a model for one narrow task too.
    Silent,
    Broken(Outcome, Reason),
    /// It refused the request, which says nothing about its state.
    Unknown,
}

impl Client {
    pub(super) fn condition(&self, good: &GoodRequest) -> Condition {
        match good {
            GoodRequest::Chat(request) => self.condition_by_chat(request),
            GoodRequest::Embedding { path, body } => {
                let (parser, ending) =
                    self.server.http.stream(path, body.to_string(), self.server.timeouts, SendOptions::default());
                let judgement = judge(&parser, &ending, u64::MAX);
                let reason = judgement.reason.unwrap_or_default();
                match judgement.outcome {
                    Outcome::Healthy => Condition::Works,
                    outcome if outcome.is_garbage() => Condition::Broken(outcome, reason),
                    outcome => without_a_reply(outcome, reason, &parser.reply),
                }
            }
        }
    }

    /// An OCR model may say nothing about a shape, or something odd. So looks alone condemn no server that reads well.
    pub(super) fn condition_by_chat(&self, good: &ChatRequest) -> Condition {
        let step = self.chat(good);
        let first = condition_of(&step);
        let is_in_doubt = match first {
            Condition::Silent => true,
            Condition::Broken(outcome, _) => outcome.is_garbage() && !is_unmistakable(&step),
            _ => false,
        };
        if !is_in_doubt {
            return first;
        } else if self.starts_with_nan(good) == Some(true) {
            return Condition::Broken(step.outcome, Reason::NanOutput);
        }
        let image = ChatImage::line_of_text().and_then(|image| image.fresh_copy(u64::MAX));
        match condition_of(&self.chat(&good.plain_control(image.ok(), "Read the text in the image."))) {
            Condition::Unknown => first,
            second => second,
        }
    }
}

fn is_unmistakable(step: &Step) -> bool {
    step.outcome == Outcome::GlyphRun && step.reply.as_ref().is_some_and(|reply| !could_be_on_a_page(&reply.text))
}

pub(super) fn condition_of(step: &Step) -> Condition {
    let reply = step.reply.clone().unwrap_or_default();
    let reason = step.why();
    let has_ended_by_itself = reply.finish_reason.is_some() && !reply.was_cut() && reply.error.is_none();
    match step.outcome {
        Outcome::Empty if has_ended_by_itself => Condition::Silent,
        Outcome::Healthy if examine_reply(&reply).doubt != Some(Doubt::Repeats) => Condition::Works,
        // NaN does not write a few tokens and stop.
        outcome if outcome.is_garbage() && has_ended_by_itself => Condition::Works,
        Outcome::Healthy | Outcome::Loop => Condition::Repeats,
        outcome if outcome.is_garbage() => Condition::Broken(outcome, reason),
        outcome => without_a_reply(outcome, reason, &reply),
    }
}

fn without_a_reply(outcome: Outcome, reason: Reason, reply: &Reply) -> Condition {
    let is_an_ordinary_error = reply.error.as_deref().is_some_and(|error| !tells_of_a_crash(error));
    match outcome {
        _ if reply.error.as_deref().is_some_and(blames_nan) => Condition::Broken(Outcome::Empty, reason),
        Outcome::Rejected | Outcome::NotMeasured => Condition::Unknown,
        Outcome::Crash if is_an_ordinary_error => Condition::Unknown,
        _ => Condition::Broken(outcome, reason),
    }
}
