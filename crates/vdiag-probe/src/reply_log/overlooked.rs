//! Looks for garbage in the fields that were not taken for the reply, since one of those may be the real one.

use serde_json::Value;
use vdiag_record::Outcome;

use super::fields::{DEEPEST, is_from_an_api};
use crate::{ReplyParser, classify};

/// A field with one of these words in its name holds what went in, or the right answer, or no prose at all.
const NO_OUTPUT: &str = "prompt prompts question questions instruction instructions input inputs query request system \
    reference target expected gold truth gt label labels id ids uuid hash sha256 md5 path file filename url uri image \
    images img base64 b64 embedding embeddings vector tokens logprobs mask bbox traceback headers";
/// A field with one of these is the model's whatever else its name says.
const OUTPUT: &str =
    "response answer output generated completion prediction predicted reply caption ocr text description";

fn may_hold_a_reply(name: &str) -> bool {
    // `modelAnswer` has two words.
    let spaced = String::from_iter(name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c])));
    let names = [name.to_lowercase(), spaced.to_lowercase()];
    let words = || names.iter().flat_map(|name| name.split(|c: char| !c.is_alphanumeric()));
    let has_one_of = |list: &str| words().any(|word| list.split(' ').any(|known| known == word));
    let is_about_a_picture = ["image", "img", "file"].iter().any(|word| names[0].starts_with(word));
    !has_one_of(NO_OUTPUT) || (is_about_a_picture && has_one_of(OUTPUT))
}

/// Hashes, paths, base64 and lists of numbers are no language either, so those count only as a run of one glyph.
fn is_garbage(text: &str) -> bool {
    let is_prose = text.contains(char::is_whitespace) || !text.is_ascii();
    let is_data = serde_json::from_str::<Value>(text).is_ok_and(|value| !value.is_string());
    match classify(text, None).outcome {
        Outcome::GlyphRun => {
            !is_data && !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
                || is_one_letter(text)
        }
        Outcome::Loop => !is_data,
        Outcome::Gibberish => is_prose && !is_data,
        _ => false,
    }
}

/// As in `GGGG`, which some tokenizers make of NaN.
fn is_one_letter(text: &str) -> bool {
    text.chars().next().is_some_and(|first| first.is_alphabetic() && text.chars().all(|glyph| glyph == first))
}

/// The name of a field of `entry` that holds garbage, other than `reply`.
pub(super) fn garbage_beside(entry: &Value, reply: &str) -> Option<String> {
    if is_from_an_api(entry) { None } else { find(entry, "", reply, DEEPEST) }
}

fn find(value: &Value, place: &str, reply: &str, depth: u32) -> Option<String> {
    let inner = |name: &str, value: &Value| {
        let place = if place.is_empty() { name.to_owned() } else { format!("{place}.{name}") };
        find(value, &place, reply, depth.checked_sub(1)?)
    };
    match value {
        Value::String(text) => (text != reply && is_garbage(text)).then(|| place.into()),
        Value::Object(_) if is_from_an_api(value) => {
            let mut parser = ReplyParser::default();
            parser.message(value);
            find(&parser.reply.text.into(), place, reply, depth)
        }
        // A chat's earlier turns went in.
        Value::Object(_) if value["role"].is_string() => None,
        Value::Object(fields) => {
            fields.iter().filter(|(name, _)| may_hold_a_reply(name)).find_map(|(name, value)| inner(name, value))
        }
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| inner(&index.to_string(), item)),
        _ => None,
    }
}
