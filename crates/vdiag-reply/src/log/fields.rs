//! Finds the reply in one entry of a log.

use serde_json::{Value, json};
use vdiag_record::label;

use crate::{ReplyParser, python_json};

/// The names of a field with a reply. Those of the second kind may also hold the right answer or the input.
const LIKELY: [&str; 14] = [
    "text",
    "response",
    "response_text",
    "response_body",
    "generated_text",
    "generation",
    "completion",
    "output",
    "outputs",
    "output_text",
    "model_output",
    "reply",
    "prediction",
    "pred",
];
const POSSIBLE: [&str; 9] =
    ["answer", "caption", "content", "result", "markdown", "ocr_text", "body", "message", "messages"];
/// What exporters write where there was no error.
const NO_ERROR: [&str; 8] = ["", "-", "none", "null", "false", "no", "n/a", "ok"];
const THINKING: [&str; 3] = ["thinking", "reasoning_content", "reasoning"];
const FINISH_REASONS: [&str; 3] = ["finish_reason", "done_reason", "stop_reason"];
/// How far a reply is looked for inside objects and lists.
pub(super) const DEEPEST: u32 = 4;

pub(super) enum NoReply {
    Missing,
    Ambiguous(String, String),
    /// A list of records, which are not one reply.
    Several,
}

pub(super) fn names_a_reply(name: &str) -> bool {
    is_among(name, &LIKELY) || is_among(name, &POSSIBLE)
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// `place` is a field's name, a JSON pointer, or names with dots between them.
pub(super) fn at<'a>(entry: &'a Value, place: &str) -> Option<&'a Value> {
    let dotted = || format!("/{}", place.trim_start_matches('.').replace(['.', '['], "/").replace(']', ""));
    entry
        .get(place)
        .or_else(|| entry.pointer(place))
        .or_else(|| entry.pointer(&dotted()))
        .or_else(|| field(entry, &[place]))
}

/// A table's columns may have capitals.
pub(super) fn field<'a>(entry: &'a Value, names: &[&str]) -> Option<&'a Value> {
    let named =
        |name: &&str| entry.as_object()?.iter().find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
    names.iter().find_map(named).map(|(_, value)| value)
}

/// Whether it is a reply of Ollama's or OpenAI's API, or a piece of one.
pub(super) fn is_from_an_api(value: &Value) -> bool {
    let has_text = value["response"].is_string() || value["message"].is_object();
    value["choices"].is_array() || (value["done"].is_boolean() && has_text)
}

/// Reads the reply of `entry` into `parser`.
pub(super) fn read(entry: &Value, text_field: Option<&str>, parser: &mut ReplyParser) -> Result<(), NoReply> {
    let Some(place) = text_field else { return read_value(entry, DEEPEST, parser) };
    let found = at(entry, place).ok_or(NoReply::Missing).and_then(|reply| read_value(reply, DEEPEST, parser));
    // The finish reason is beside the text, or beside its message.
    let parents = place.rmatch_indices(['/', '.']).filter_map(|(end, _)| at(entry, &place[..end]));
    parents.chain([entry]).fold(found, |found, parent| add_what_is_beside(parent, found, parser))
}

fn read_value(value: &Value, depth: u32, parser: &mut ReplyParser) -> Result<(), NoReply> {
    let depth = depth.checked_sub(1).ok_or(NoReply::Missing)?;
    match value {
        Value::Null => {}
        Value::Object(_) if is_from_an_api(value) => _ = parser.message(value),
        Value::Object(_) if value["role"].as_str().is_some_and(|role| role != "assistant") => {
            return Err(NoReply::Missing);
        }
        Value::Object(_) if value["role"].is_string() => {
            parser.part(value);
            return add_what_is_beside(value, Ok(()), parser);
        }
        Value::Object(_) => {
            let found = choose(value, depth).and_then(|(_, reply)| read_value(reply, depth, parser));
            return add_what_is_beside(value, found, parser);
        }
        // Of a chat, only the last message is the reply. Any other list is the parts or pieces of one.
        Value::Array(items) if items.iter().all(|item| item["role"].is_string()) => {
            return read_value(items.last().ok_or(NoReply::Missing)?, depth, parser);
        }
        Value::Array(items) if items.iter().filter(|item| is_a_record(item)).count() > 1 => {
            return Err(NoReply::Several);
        }
        Value::Array(items) => {
            return items.iter().map(|item| read_value(item, depth, parser)).reduce(Result::or).unwrap_or(Ok(()));
        }
        // Some exporters write the answer "42" as a number, and some a whole response as a string.
        plain => {
            let dumped =
                plain.as_str().filter(|text| text.starts_with('{')).and_then(|text| python_json::parse(text).ok());
            match dumped.filter(is_from_an_api) {
                Some(response) => _ = parser.message(&response),
                None => parser.part(&json!({"content": label(plain)})),
            }
        }
    }
    Ok(())
}

/// The parts and pieces of one reply say what or which they are.
fn is_a_record(item: &Value) -> bool {
    item.is_object() && !is_from_an_api(item) && field(item, &["type", "index"]).is_none()
}

/// The field that [`read`] takes the reply from if none is named, with dots between the names on the way.
pub(super) fn place_of_the_reply(entry: &Value) -> Option<String> {
    let mut names = Vec::new();
    let mut value = entry;
    while value.is_object() && !is_from_an_api(value) && !value["role"].is_string() {
        let (name, inner) = choose(value, DEEPEST).ok()?;
        names.push(name.as_str());
        value = inner;
    }
    (!names.is_empty()).then(|| names.join("."))
}

/// The one field of `object` that holds the reply.
fn choose(object: &Value, depth: u32) -> Result<(&String, &Value), NoReply> {
    let fields = || object.as_object().into_iter().flatten().filter(|(name, _)| names_a_reply(name));
    if let Some(response) = fields().find(|(_, value)| is_from_an_api(value) || is_from_an_api(&value["body"])) {
        return Ok(response);
    }
    let holds_text = |name: &str, value: &Value| match value {
        // The line of a program's log has a message too.
        Value::String(_) => name != "message",
        Value::Number(_) | Value::Bool(_) => name == "text" || fields().count() == 1,
        _ => !matches!(read_value(value, depth, &mut ReplyParser::default()), Err(NoReply::Missing)),
    };
    for names in [&LIKELY[..], &POSSIBLE] {
        let mut found = fields().filter(|(name, value)| is_among(name, names) && holds_text(name, value));
        if let Some((name, value)) = found.next() {
            let other = found.find(|(_, other)| *other != value);
            return other.map_or(Ok((name, value)), |(other, _)| Err(NoReply::Ambiguous(name.clone(), other.clone())));
        }
    }
    Err(NoReply::Missing)
}

/// Adds the thinking, the finish reason and the error of `object`. An error is an answer too, even if no text was `found`.
fn add_what_is_beside(object: &Value, found: Result<(), NoReply>, parser: &mut ReplyParser) -> Result<(), NoReply> {
    let text_of = |names: &[&str]| field(object, names)?.as_str().filter(|text| !text.is_empty()).map(String::from);
    let reply = &mut parser.reply;
    if reply.thinking.is_empty() {
        reply.thinking = text_of(&THINKING).unwrap_or_default();
    }
    reply.finish_reason = reply.finish_reason.take().or(text_of(&FINISH_REASONS));
    if matches!(found, Err(NoReply::Ambiguous(..) | NoReply::Several)) {
        return found;
    }
    let status = field(object, &["status_code", "status"]).and_then(|status| label(status).parse().ok());
    reply.status = reply.status.or(status.filter(|status| (400..600).contains(status)));
    match field(object, &["error", "exception"]).filter(|error| is_an_error(error)) {
        Some(error) => parser.error(error),
        None if reply.status.is_none() => return found,
        None => {}
    }
    Ok(())
}

/// A number under that name is a score.
fn is_an_error(value: &Value) -> bool {
    match value {
        Value::String(text) => !is_among(text.trim(), &NO_ERROR) && text.trim().parse::<f64>().is_err(),
        Value::Object(fields) => fields.values().any(|field| !field.is_null()),
        Value::Array(items) => !items.is_empty(),
        _ => *value == true,
    }
}
