//! Looks for garbage in the fields that were not taken for the reply, since one of those may be the real one.

use serde_json::Value;
use vdiag_record::Outcome;

use super::fields::{DEEPEST, is_from_an_api};
use crate::classify::could_be_on_a_page;
use crate::{ReplyParser, classify};

// The words of which fields' names are made.
const REFERENCE: &str = "reference target expected gold truth gt";
const MODEL: &str = "model generated predicted pred llm vlm assistant";
const REPLY: &str = "response answer output completion prediction generation reply result transcription ocr markdown";
const TEXT: &str = "text caption description";
const INPUT: &str = "prompt prompts question questions instruction instructions input inputs query request system user context label labels";
const NO_PROSE: &str = "id ids uuid hash sha256 md5 path file filename url uri image images img base64 b64 embedding \
                        embeddings vector tokens logprobs mask bbox traceback headers";

/// What a field's name says of it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Purpose {
    NoReply,
    Unknown,
    Reply,
    /// As `model_answer`, which should not even be empty.
    ModelsReply,
}

fn purpose_of(name: &str) -> Purpose {
    // `modelAnswer` has two words.
    let spaced = String::from_iter(name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c])));
    let names = [name.to_lowercase(), spaced.to_lowercase()];
    let words = || names.iter().flat_map(|name| name.split(|c: char| !c.is_alphanumeric()));
    let has = |list: &str| words().any(|word| list.split(' ').any(|known| known == word));
    match () {
        () if has(REFERENCE) => Purpose::NoReply,
        () if has(MODEL) && (has(REPLY) || has(TEXT)) && !has(INPUT) && !has(NO_PROSE) => Purpose::ModelsReply,
        () if has(REPLY) || (has(MODEL) && has("label labels tokens")) || (has(TEXT) && !has(INPUT)) => Purpose::Reply,
        () if has(INPUT) || has(NO_PROSE) => Purpose::NoReply,
        () => Purpose::Unknown,
    }
}

/// Hashes, paths, base64, rules and lists of numbers are no language either, so a field's name must speak for more.
fn is_garbage(text: &str, purpose: Purpose) -> bool {
    let is_a_reply = purpose >= Purpose::Reply;
    let is_encoded = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    let is_one_glyph = text.chars().all(|glyph| text.starts_with(glyph));
    let is_a_drawing =
        could_be_on_a_page(text) || !text.contains(|c: char| c.is_alphabetic() || "?!@\u{FFFD}".contains(c));
    let is_prose = text.contains(char::is_whitespace) || !text.is_ascii();
    match classify(text, None).outcome {
        Outcome::Empty => purpose == Purpose::ModelsReply,
        Outcome::GlyphRun => (is_one_glyph || !is_encoded) && (is_a_reply || !is_a_drawing),
        Outcome::Loop => is_a_reply || !is_a_drawing,
        Outcome::Gibberish => is_prose && !is_a_drawing,
        _ => false,
    }
}

/// The name of a field of `entry` that holds garbage, other than `reply`.
pub(super) fn garbage_beside(entry: &Value, reply: &str) -> Option<String> {
    if is_from_an_api(entry) { None } else { find(entry, "", Purpose::Unknown, reply, DEEPEST) }
}

fn find(value: &Value, place: &str, purpose: Purpose, reply: &str, depth: u32) -> Option<String> {
    let inner = |name: &str, value: &Value, purpose: Purpose| {
        let place = if place.is_empty() { name.to_owned() } else { format!("{place}.{name}") };
        find(value, &place, purpose, reply, depth.checked_sub(1)?)
    };
    match value {
        _ if purpose == Purpose::NoReply => None,
        Value::String(text) if text == reply => None,
        Value::String(text) => match serde_json::from_str::<Value>(text) {
            Ok(dumped @ (Value::Object(_) | Value::Array(_))) => {
                find(&dumped, place, purpose, reply, depth.checked_sub(1)?)
            }
            _ => is_garbage(text, purpose).then(|| place.into()),
        },
        Value::Object(_) if is_from_an_api(value) => {
            let mut parser = ReplyParser::default();
            parser.message(value);
            find(&parser.reply.text.into(), place, Purpose::Reply, reply, depth)
        }
        Value::Object(_) if value["role"].as_str().is_some_and(|role| role != "assistant") => None,
        Value::Object(fields) => fields.iter().find_map(|(name, value)| inner(name, value, purpose_of(name))),
        // A chat's earlier turns went in.
        Value::Array(items) => {
            let earlier =
                if items.iter().all(|item| item["role"].is_string()) { items.len().saturating_sub(1) } else { 0 };
            items.iter().enumerate().skip(earlier).find_map(|(index, item)| inner(&index.to_string(), item, purpose))
        }
        _ => None,
    }
}
