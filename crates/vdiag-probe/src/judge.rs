//! From how an exchange went to its outcome. A failure that says nothing about the image is not measured.

use std::time::Duration;

use vdiag_record::{Outcome, Reply};

use crate::ReplyParser;
use crate::classify::{Judgement, examine_reply};
use crate::parser::{BROKEN_OFF, FILTERED};
use crate::refusal::{REPEAT_GUARD, ServerError, excerpt, tells_of_a_crash};

/// Ollama gives up after more repeats of one token than this.
pub(crate) const OLLAMA_REPEAT_LIMIT: u64 = 30;

/// How the transfer ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    /// The server ended the body properly.
    Clean,
    Unreachable(String),
    Broken(String),
    NoFirstToken(Duration),
    TooSlow(Duration),
    /// vdiag hung up on a reply that was garbage for good.
    RanAway,
    /// vdiag hung up on a reply of no sensible length.
    Endless,
    /// vdiag hung up midway, as it was asked to.
    HungUp,
    Interrupted,
}

impl ReplyParser {
    /// The outcome of a reply whose body has ended, after [`ReplyParser::finish`].
    pub fn judgement(&self) -> Judgement {
        judge(self, &Ending::Clean, u64::MAX)
    }
}

/// `honest_tokens` is the most that the prompt could really cost.
pub(crate) fn judge(parser: &ReplyParser, ending: &Ending, honest_tokens: u64) -> Judgement {
    let reply = &parser.reply;
    if let Some(judgement) = &parser.of_embeddings {
        return judgement.clone();
    }
    if let Some(error) = ServerError::of(parser).filter(|_| *ending != Ending::Interrupted) {
        return match error.judgement(honest_tokens) {
            Judgement { outcome: outcome @ (Outcome::NotMeasured | Outcome::Rejected), reason } => {
                garbage_or(reply, outcome, reason.unwrap_or_default())
            }
            failure => failure,
        };
    }
    let garbage_or = |outcome, reason| garbage_or(reply, outcome, reason);
    match ending {
        Ending::Interrupted => Judgement::new(Outcome::NotMeasured, "interrupted"),
        _ if parser.is_refusal => Judgement::new(Outcome::Rejected, "the model refused to answer"),
        _ if parser.finished => judge_finished(reply),
        Ending::HungUp => Judgement::new(Outcome::NotMeasured, "vdiag hung up midway, on purpose"),
        Ending::RanAway => garbage_or(Outcome::Loop, "vdiag stopped the reply early".into()),
        Ending::Unreachable(why) => Judgement::new(Outcome::Crash, format!("the server is down ({why})")),
        Ending::Broken(why) => Judgement::new(Outcome::Crash, format!("the connection broke ({why})")),
        Ending::NoFirstToken(limit) => Judgement::new(Outcome::Hang, format!("no token came within {limit:?}")),
        Ending::TooSlow(limit) => garbage_or(Outcome::Hang, format!("the reply did not end within {limit:?}")),
        Ending::Endless => garbage_or(Outcome::Loop, "the reply ran far past its token limit".into()),
        Ending::Clean if !parser.understood && tells_of_a_crash(&parser.leftover) => {
            garbage_or(Outcome::Crash, format!("the server failed ({})", excerpt(&parser.leftover)))
        }
        Ending::Clean if !parser.understood && is_another_kind_of_answer(&parser.leftover) => {
            Judgement::new(Outcome::NotMeasured, format!("the answer is no chat reply: {}", excerpt(&parser.leftover)))
        }
        Ending::Clean if parser.streak.1 >= OLLAMA_REPEAT_LIMIT => Judgement::new(
            Outcome::GlyphRun,
            format!("{:?} repeats {} times; {REPEAT_GUARD}", parser.streak.0, parser.streak.1),
        ),
        Ending::Clean => garbage_or(Outcome::Crash, "the reply ended without its final message".into()),
    }
}

/// A reply that the server says is over.
pub(crate) fn judge_finished(reply: &Reply) -> Judgement {
    match reply.finish_reason.as_deref() {
        Some(reason) if BROKEN_OFF.contains(&reason) => {
            garbage_or(reply, Outcome::Crash, format!("the server ended the reply with {reason:?}"))
        }
        Some(FILTERED) => Judgement::new(Outcome::Rejected, "the server's content filter stopped the reply"),
        _ => examine_reply(reply).judgement,
    }
}

/// Garbage that arrived before the end says more than the end does.
pub(crate) fn garbage_or(reply: &Reply, outcome: Outcome, reason: String) -> Judgement {
    match examine_reply(reply).judgement {
        Judgement { outcome: Outcome::Healthy | Outcome::Empty | Outcome::NotMeasured, .. } => {
            Judgement::new(outcome, reason)
        }
        Judgement { outcome, reason: why } => Judgement::new(outcome, format!("{}; {reason}", why.unwrap_or_default())),
    }
}

/// A login page, or a gateway's own JSON. JSON that breaks off is a reply that was torn.
fn is_another_kind_of_answer(body: &str) -> bool {
    !body.is_empty() && (!body.starts_with('{') || serde_json::from_str::<serde_json::Value>(body).is_ok())
}
