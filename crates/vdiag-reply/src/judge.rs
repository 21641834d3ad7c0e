//! From how an exchange went to its outcome. A failure that says nothing about the image is not measured.

use std::time::Duration;

use vdiag_record::{Outcome, Reason, Reply, excerpt};

use crate::ReplyParser;
use crate::classify::{Judgement, examine_reply};
use crate::parser::{BROKEN_OFF, FILTERED};
use crate::refusal::{ServerError, tells_of_a_crash};

/// Ollama gives up after more repeats of one token than this.
pub(crate) const OLLAMA_REPEAT_LIMIT: u64 = 30;

/// How the transfer ended.
#[derive(Clone, Debug, PartialEq)]
pub enum TransferEnd {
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

/// `honest_tokens` is the most that the prompt could really cost.
pub fn judge(parser: &ReplyParser, ending: &TransferEnd, honest_tokens: u64) -> Judgement {
    let reply = &parser.reply;
    if let Some(judgement) = &parser.of_embeddings {
        return judgement.clone();
    }
    if *ending != TransferEnd::Interrupted
        && let Some(error) = ServerError::of(parser)
    {
        return match error.judgement(honest_tokens) {
            Judgement { outcome: outcome @ (Outcome::NotMeasured | Outcome::Rejected), reason } => {
                garbage_or(reply, outcome, reason.unwrap_or_default())
            }
            failure => failure,
        };
    }
    let garbage_or = |outcome, reason| garbage_or(reply, outcome, reason);
    match ending {
        TransferEnd::Interrupted => Judgement::new(Outcome::NotMeasured, Reason::Interrupted),
        _ if parser.is_refusal => Judgement::new(Outcome::Rejected, Reason::ModelRefused),
        _ if parser.finished => judge_finished(reply),
        TransferEnd::HungUp => Judgement::new(Outcome::NotMeasured, Reason::HungUp),
        TransferEnd::RanAway => garbage_or(Outcome::Loop, Reason::StoppedEarly),
        TransferEnd::Unreachable(why) => Judgement::new(Outcome::Crash, Reason::ServerDown.quoting(why)),
        TransferEnd::Broken(why) => Judgement::new(Outcome::Crash, Reason::ConnectionBroke.quoting(why)),
        &TransferEnd::NoFirstToken(limit) => Judgement::new(Outcome::Hang, Reason::NoFirstToken { limit }),
        &TransferEnd::TooSlow(limit) => garbage_or(Outcome::Hang, Reason::ReplyTooSlow { limit }),
        TransferEnd::Endless => garbage_or(Outcome::Loop, Reason::Endless),
        TransferEnd::Clean if !parser.understood && tells_of_a_crash(&parser.leftover) => {
            garbage_or(Outcome::Crash, Reason::ServerFailed.quoting(excerpt(&parser.leftover)))
        }
        TransferEnd::Clean if !parser.understood && is_another_kind_of_answer(&parser.leftover) => {
            Judgement::new(Outcome::NotMeasured, Reason::NoChatReply { start: excerpt(&parser.leftover) })
        }
        TransferEnd::Clean if parser.streak.1 >= OLLAMA_REPEAT_LIMIT => {
            let repeats = Reason::Repeats { unit: format!("{:?}", parser.streak.0), times: parser.streak.1 as usize };
            Judgement::new(Outcome::GlyphRun, repeats.and(Reason::RepeatGuard))
        }
        TransferEnd::Clean => garbage_or(Outcome::Crash, Reason::NoFinalMessage),
    }
}

/// A reply that the server says is over.
pub(crate) fn judge_finished(reply: &Reply) -> Judgement {
    match reply.finish_reason.as_deref() {
        Some(reason) if BROKEN_OFF.contains(&reason) => {
            garbage_or(reply, Outcome::Crash, Reason::BrokenOff { finish_reason: reason.into() })
        }
        Some(FILTERED) => Judgement::new(Outcome::Rejected, Reason::Filtered),
        _ => examine_reply(reply).judgement,
    }
}

/// Garbage that arrived before the end says more than the end does.
pub(crate) fn garbage_or(reply: &Reply, outcome: Outcome, reason: Reason) -> Judgement {
    match examine_reply(reply).judgement {
        Judgement { outcome: Outcome::Healthy | Outcome::Empty | Outcome::NotMeasured, .. } => {
            Judgement::new(outcome, reason)
        }
        Judgement { outcome, reason: why } => Judgement::new(outcome, why.unwrap_or_default().and(reason)),
    }
}

/// A login page, or a gateway's own JSON. JSON that breaks off is a reply that was torn.
fn is_another_kind_of_answer(body: &str) -> bool {
    !body.is_empty() && (!body.starts_with('{') || serde_json::from_str::<serde_json::Value>(body).is_ok())
}
