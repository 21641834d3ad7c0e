//! From entries to judged replies. The lines of a saved stream are joined into one reply.

use serde_json::Value;
use vdiag_record::printed::Classified;
use vdiag_record::{Outcome, Reason, excerpt, label};

use super::entry::Entry;
use super::fields::{self, NoReply};
use super::overlooked::garbage_beside;
use crate::classify::Judgement;
use crate::judge::{OLLAMA_REPEAT_LIMIT, TransferEnd, garbage_or, judge, judge_finished};
use crate::refusal::ServerError;
use crate::{MAX_TEXT_BYTES, ReplyParser};

/// Where the entries of a log have their reply and their id. Each is a field's name, or a JSON pointer.
#[derive(Clone, Debug, Default)]
pub struct LogOptions {
    pub text_field: Option<String>,
    pub id_field: Option<String>,
}

/// An entry, judged.
pub(super) struct Judged {
    pub(super) reply: Classified,
    /// Whether it holds a reply or an error at all.
    pub(super) is_understood: bool,
    /// The fields that could each be the reply.
    pub(super) ambiguity: Option<(String, String)>,
    /// Where the reply was found, unless the entry is an API's own.
    pub(super) field: Option<String>,
    /// Another field, which holds garbage although this one does not.
    pub(super) overlooked: Option<String>,
}

pub(super) struct Replies<'a> {
    options: &'a LogOptions,
    /// A streamed reply that has not ended yet, with its id.
    stream: Option<(Value, ReplyParser)>,
    /// Whether the last piece was of Ollama's own API, which sends no end after a run of one token.
    is_from_ollama: bool,
    pub(super) has_seen_an_id: bool,
}

impl<'a> Replies<'a> {
    pub(super) fn new(options: &'a LogOptions) -> Self {
        Self { options, stream: None, is_from_ollama: false, has_seen_an_id: false }
    }

    /// The replies that end with `entry`.
    pub(super) fn take(&mut self, Entry { number, content }: Entry) -> impl Iterator<Item = Judged> + use<> {
        let id = content.as_ref().ok().and_then(|entry| self.id_of(entry));
        self.has_seen_an_id |= id.is_some();
        let continues = |entry: &Value| {
            fields::is_from_an_api(entry)
                && self.stream.as_ref().is_some_and(|(own, _)| {
                    id.as_ref().is_none_or(|id| id == own) && (is_a_piece(entry) || is_a_last_piece(entry))
                })
        };
        let earlier = if content.as_ref().is_ok_and(continues) { None } else { self.end() };
        let id = id.unwrap_or(number.into());
        let own = match content {
            Ok(entry) if self.stream.is_some() || (is_a_piece(&entry) && self.options.text_field.is_none()) => {
                self.add_piece(id, &entry)
            }
            // The counts come after the end of a stream.
            Ok(entry) if entry["choices"] == Value::Array(Vec::new()) && entry["usage"].is_object() => None,
            Ok(entry) => Some(self.whole(id, &entry)),
            Err(reason) => Some(odd(id, reason)),
        };
        earlier.into_iter().chain(own)
    }

    /// Ends a streamed reply, if there is one.
    pub(super) fn end(&mut self) -> Option<Judged> {
        let (id, mut parser) = self.stream.take()?;
        parser.finish();
        let judgement = if parser.finished || (self.is_from_ollama && parser.streak.1 >= OLLAMA_REPEAT_LIMIT) {
            judge(&parser, &TransferEnd::Clean, u64::MAX)
        } else {
            garbage_or(&parser.reply, Outcome::NotMeasured, Reason::NotInTheLog)
        };
        Some(judged(id, judgement))
    }

    fn id_of(&self, entry: &Value) -> Option<Value> {
        match &self.options.id_field {
            // A file and a page number give `file.pdf#3`, which the other commands take.
            Some(places) if places.contains(',') && fields::at(entry, places).is_none() => {
                // pandas writes a column of whole numbers with a point if one is missing.
                let part = |value: &Value| vdiag_record::label(value).trim().trim_end_matches(".0").to_owned();
                let parts = places.split(',').map(|place| fields::at(entry, place.trim()).map(part));
                return Some(parts.collect::<Option<Vec<_>>>()?.join("#").into());
            }
            Some(place) => fields::at(entry, place),
            // In a batch's output, `id` is the provider's.
            None if entry.get("text").is_none() => fields::field(entry, &["custom_id", "id", "request_id"]),
            None => entry.get("id").or_else(|| fields::field(entry, &["id"])),
        }
        .cloned()
    }

    fn add_piece(&mut self, id: Value, piece: &Value) -> Option<Judged> {
        let (_, parser) = self.stream.get_or_insert_with(|| (id, ReplyParser::default()));
        parser.message(piece);
        self.is_from_ollama = piece["done"] == false;
        let has_given_up = self.is_from_ollama && parser.streak.1 > OLLAMA_REPEAT_LIMIT;
        if parser.finished || has_given_up || parser.text_bytes() > MAX_TEXT_BYTES { self.end() } else { None }
    }

    fn whole(&self, id: Value, entry: &Value) -> Judged {
        let text_field = self.options.text_field.as_deref();
        let mut parser = ReplyParser::default();
        match fields::read(entry, text_field, &mut parser) {
            Ok(()) => {
                let field = text_field.map(String::from).or_else(|| fields::place_of_the_reply(entry));
                let text = parser.reply.text.clone();
                let judgement = judge_logged(parser);
                let is_a_guess = text_field.is_none() && matches!(judgement.outcome, Outcome::Healthy | Outcome::Empty);
                let overlooked = is_a_guess.then(|| garbage_beside(entry, &text)).flatten();
                Judged { field, overlooked, ..judged(id, judgement) }
            }
            Err(NoReply::Ambiguous(one, other)) => {
                let reason = format!("either {one:?} or {other:?} could be the reply");
                Judged { ambiguity: Some((one, other)), ..odd(id, reason) }
            }
            Err(NoReply::Several) => {
                odd(id, "it holds a list of several records; give each its own line, as `jq -c '.NAME[]'` does".into())
            }
            Err(NoReply::Missing) => {
                let names: Vec<&str> = entry.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
                let wanted = text_field
                    .map_or("a usual name such as \"text\" or \"response\"".into(), |name| format!("{name:?}"));
                let has = if names.is_empty() { label(entry) } else { names.join(", ") };
                odd(id, format!("it has no reply under {wanted}; it has {}", excerpt(&has)))
            }
        }
    }
}

/// A whole reply that Ollama broke off is not done either, and has more than a token.
fn is_a_piece(entry: &Value) -> bool {
    let texts = [&entry["response"], &entry["message"]["content"]];
    let is_a_token =
        texts.iter().filter_map(|text| text.as_str()).all(|text| text.chars().count() as u64 <= OLLAMA_REPEAT_LIMIT);
    fields::is_from_an_api(entry)
        && (entry["choices"][0]["delta"].is_object() || (entry["done"] == false && is_a_token))
}

fn is_a_last_piece(entry: &Value) -> bool {
    entry["done"] == true && (entry["response"] == "" || entry["message"]["content"] == "")
}

fn judge_logged(mut parser: ReplyParser) -> Judgement {
    parser.finish();
    // A text beside an error may be the prompt, so it does not show that a reply had begun.
    parser.pieces = 0;
    let Some(error) = ServerError::of(&parser) else {
        return if parser.is_refusal {
            judge(&parser, &TransferEnd::Clean, u64::MAX)
        } else {
            judge_finished(&parser.reply)
        };
    };
    // Without a status, the error may be the client's own.
    if error.judgement(u64::MAX).outcome == Outcome::Rejected && parser.reply.status.or(parser.error_code).is_none() {
        let words = excerpt(parser.reply.error.as_deref().unwrap_or_default());
        return garbage_or(&parser.reply, Outcome::NotMeasured, Reason::RequestFailed.quoting(words));
    }
    judge(&parser, &TransferEnd::Clean, u64::MAX)
}

fn judged(id: Value, Judgement { outcome, reason }: Judgement) -> Judged {
    Judged {
        reply: Classified { id, outcome, reason: reason.map(|reason| reason.to_string()), follows: None },
        is_understood: true,
        ambiguity: None,
        field: None,
        overlooked: None,
    }
}

fn odd(id: Value, reason: String) -> Judged {
    Judged { is_understood: false, ..judged(id, Judgement::new(Outcome::NotMeasured, reason.into())) }
}
