//! From how an exchange went to its outcome. A failure that says nothing about the image is not measured.

use std::time::Duration;

use vdiag_record::Outcome;

use crate::ReplyParser;
use crate::classify::{Judgement, classify_with_thinking};
use crate::refusal::{counted_tokens, excerpt, is_too_long};

/// Ollama gives up after more repeats of one token than this.
const OLLAMA_REPEAT_LIMIT: u64 = 30;
const REPEAT_GUARD: &str = "Ollama's repeat guard ended the reply, which by itself proves no overflow";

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
    let status = reply.status.filter(|&status| status >= 300).or(parser.error_code);
    let by_text = || classify_with_thinking(&reply.text, &reply.thinking, reply.finish_reason.as_deref());
    // Garbage that arrived before the end says more than the end does.
    let garbage_or = |outcome: Outcome, reason: String| match by_text() {
        Judgement { outcome: Outcome::Healthy | Outcome::Empty, .. } => Judgement::new(outcome, reason),
        Judgement { outcome, reason: why } => Judgement::new(outcome, format!("{}; {reason}", why.unwrap_or_default())),
    };
    match ending {
        Ending::Interrupted => Judgement::new(Outcome::NotMeasured, "interrupted"),
        _ if reply.error.is_some() || status.is_some() => {
            let words = reply.error.as_deref().unwrap_or(&parser.leftover);
            refusal(status, words, parser.pieces > 0, honest_tokens)
        }
        _ if parser.finished => match reply.finish_reason.as_deref() {
            Some(reason @ ("abort" | "error")) => {
                garbage_or(Outcome::Crash, format!("the server ended the reply with {reason:?}"))
            }
            Some("content_filter") => {
                Judgement::new(Outcome::Rejected, "the server's content filter stopped the reply")
            }
            _ => by_text(),
        },
        Ending::HungUp => Judgement::new(Outcome::NotMeasured, "vdiag hung up midway, on purpose"),
        Ending::RanAway => garbage_or(by_text().outcome, "vdiag stopped the reply early".into()),
        Ending::Unreachable(why) => Judgement::new(Outcome::Crash, format!("the server is down ({why})")),
        Ending::Broken(why) => Judgement::new(Outcome::Crash, format!("the connection broke ({why})")),
        Ending::NoFirstToken(limit) => Judgement::new(Outcome::Hang, format!("no token came within {limit:?}")),
        Ending::TooSlow(limit) => garbage_or(Outcome::Hang, format!("the reply did not end within {limit:?}")),
        Ending::Endless => garbage_or(Outcome::Loop, "the reply ran far past its token limit".into()),
        Ending::Clean if !parser.understood && !parser.leftover.is_empty() && !parser.leftover.starts_with('{') => {
            Judgement::new(Outcome::NotMeasured, format!("the answer is no chat reply: {}", excerpt(&parser.leftover)))
        }
        Ending::Clean if parser.streak.1 >= OLLAMA_REPEAT_LIMIT => Judgement::new(
            Outcome::GlyphRun,
            format!("{:?} repeats {} times; {REPEAT_GUARD}", parser.streak.0, parser.streak.1),
        ),
        Ending::Clean => garbage_or(Outcome::Crash, "the reply ended without its final message".into()),
    }
}

/// Whether an error says that the server could not write NaN as JSON.
pub(crate) fn blames_nan(error: &str) -> bool {
    error.contains("unsupported value: NaN") || error.contains("Out of range float values")
}

/// Servers put errors under any status, 200 included, so their words count first.
pub(crate) fn refusal(status: Option<u16>, words: &str, mid_reply: bool, honest_tokens: u64) -> Judgement {
    let lower = words.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let quoted = |outcome, meaning: &str| {
        let status = status.map_or(String::new(), |status| format!("HTTP {status}: "));
        Judgement::new(outcome, format!("{meaning} ({status}{})", excerpt(words)))
    };
    let untested = |meaning: &str| quoted(Outcome::NotMeasured, meaning);

    match status {
        _ if says(&["token repeat limit"]) => quoted(Outcome::GlyphRun, REPEAT_GUARD),
        _ if blames_nan(words) => quoted(Outcome::Gibberish, "the model's output is NaN"),
        Some(401 | 403) => untested("the server wants another API key"),
        _ if says(&["api key", "unauthorized"]) => untested("the server wants another API key"),
        Some(402 | 429) => untested("the server is limiting requests"),
        _ if says(&["rate limit", "overloaded", "server busy"]) => untested("the server is limiting requests"),
        _ if says(&["`inputs`"]) && counted_tokens(&lower).is_some_and(|tokens| tokens > honest_tokens) => {
            quoted(Outcome::Rejected, "the server counts far more tokens than an image of this size has")
        }
        _ if is_too_long(&lower) => untested("the request does not fit the context"),
        _ if says(&[
            "image input is not",
            "required for image input",
            "support image",
            "not a multimodal",
            "support vision",
            "support multimodal",
        ]) =>
        {
            untested("the model takes no images")
        }
        _ if says(&["load model", "loading model", "load the model", "no models loaded", "more system memory"]) => {
            untested("the model does not load")
        }
        _ if says(&["model"]) && says(&["not found", "does not exist", "is required"]) => {
            untested("the server has no such model")
        }
        Some(300..=399 | 404 | 405) => untested("the server has no chat API at this address"),
        _ if says(&["unexpected endpoint"]) => untested("the server has no chat API at this address"),
        Some(503) if !mid_reply => untested("the server is not available"),
        Some(504) => quoted(Outcome::Hang, "a gateway gave up waiting"),
        Some(424 | 500..) => quoted(Outcome::Crash, "the server failed"),
        _ if mid_reply || says(&["crashed", "unexpectedly stopped", "terminated"]) => {
            quoted(Outcome::Crash, "the server failed")
        }
        _ => quoted(Outcome::Rejected, "the server refused the request"),
    }
}
