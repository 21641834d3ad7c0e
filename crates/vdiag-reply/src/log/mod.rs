//! Judges the replies in a log that the user already has, as it is read.

mod closed_rows;
mod entry;
mod fields;
mod json;
mod overlooked;
mod replies;
mod table;

use std::io::{self, BufReader, Cursor, Read};
use std::ops::ControlFlow;

use vdiag_record::label;
use vdiag_record::printed::{Classification, Classified};

use self::entry::Entry;
use self::json::JsonEntries;
pub use self::replies::LogOptions;
use self::replies::Replies;

/// So many odd entries at the start are held back, since a file that has nothing else gets one message.
const MOST_HELD: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it holds no replies")]
    Empty,
    #[error("it holds no replies. Entry {id} is the first, and {reason}")]
    NoReplies { id: String, reason: String },
    #[error("either {0:?} or {1:?} could be the reply")]
    Ambiguous(String, String),
    #[error("vdiag read the replies from {read:?}, but in entry {id} {other:?} holds garbage. Which is the model's")]
    Overlooked { read: String, other: String, id: String },
    #[error("its first reply has no field {0:?} for an id")]
    NoId(String),
}

/// `log` is UTF-8: JSON Lines, a JSON array or CSV. `each` gets every reply once it has been read, and may end the job.
pub fn classify_log(
    log: impl Read,
    options: &LogOptions,
    each: &mut dyn FnMut(&Classified) -> ControlFlow<()>,
) -> Result<Classification, LogError> {
    let mut replies = Replies::new(options);
    let mut result = Classification::default();
    let mut held = Vec::new();
    let mut first_odd = None;
    let mut has_replies = false;
    for entry in entries(log, options)?.map(Some).chain([None]) {
        let ended: Vec<_> = match entry {
            Some(entry) => replies.take(entry).collect(),
            None => replies.end().into_iter().collect(),
        };
        for judged in ended {
            if !has_replies && let Some((one, other)) = judged.ambiguity {
                return Err(LogError::Ambiguous(one, other));
            }
            if let Some((read, other)) = judged.field.clone().zip(judged.overlooked) {
                return Err(LogError::Overlooked { read, other, id: label(&judged.reply.id) });
            }
            judged.field.into_iter().for_each(|field| result.add_field(field));
            if judged.is_understood
                && !replies.has_seen_an_id
                && let Some(field) = &options.id_field
            {
                return Err(LogError::NoId(field.clone()));
            }
            has_replies |= judged.is_understood;
            first_odd.get_or_insert_with(|| judged.reply.clone());
            held.push(judged.reply);
        }
        if has_replies || held.len() > MOST_HELD {
            let passed_on = held.drain(..).try_for_each(|reply| each(&result.add(reply)));
            if passed_on.is_break() {
                break;
            }
        }
    }
    match first_odd {
        _ if has_replies => Ok(result),
        Some(Classified { id, reason, .. }) => {
            Err(LogError::NoReplies { id: label(&id), reason: reason.unwrap_or_default() })
        }
        None => Err(LogError::Empty),
    }
}

/// A log is a table if it begins with a header that names a column of replies.
fn entries<'a>(log: impl Read + 'a, options: &LogOptions) -> io::Result<Box<dyn Iterator<Item = Entry> + 'a>> {
    let mut log = BufReader::new(log);
    let mut start = Vec::new();
    let is_wanted = |name: &str| match &options.text_field {
        Some(wanted) => name == wanted.trim_start_matches('/'),
        None => fields::names_a_reply(name),
    };
    Ok(match table::find_header(&mut log, &mut start, is_wanted)? {
        Some((delimiter, at)) => Box::new(table::entries(Cursor::new(start.split_off(at)).chain(log), delimiter)),
        None => Box::new(JsonEntries::new(Cursor::new(start).chain(log))),
    })
}
