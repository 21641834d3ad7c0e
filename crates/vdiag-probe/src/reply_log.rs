//! Judges the replies in a log that the user already has.

use serde_json::Value;
use vdiag_record::label;
use vdiag_record::printed::{Classification, Classified};

use crate::classify_with_thinking;

/// Lines are counted from 1.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LogError {
    #[error("this line is not JSON (column {column})")]
    NotJson { line: usize, column: usize },
    #[error("this line has no string named \"text\"")]
    NoText { line: usize },
    #[error("it holds no replies")]
    Empty,
}

/// `log` is JSON Lines with `text`, and optionally `id`, `finish_reason` and `thinking`.
pub fn classify_log(log: &str) -> Result<Classification, LogError> {
    let lines = log.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty());
    let replies: Vec<Classified> = lines.map(|(text, line)| classify_line(text, line)).collect::<Result<_, _>>()?;
    if replies.is_empty() { Err(LogError::Empty) } else { Ok(Classification { replies }) }
}

fn classify_line(json: &str, line: usize) -> Result<Classified, LogError> {
    let reply: Value =
        serde_json::from_str(json).map_err(|error| LogError::NotJson { line, column: error.column() })?;
    let text = match reply.get("text") {
        Some(Value::Null) => String::new(),
        // Some exporters write the answer "42" as a number.
        Some(text @ (Value::String(_) | Value::Number(_) | Value::Bool(_))) => label(text),
        _ => return Err(LogError::NoText { line }),
    };
    let thinking = ["thinking", "reasoning_content", "reasoning"].iter().find_map(|field| reply[field].as_str());
    let judgement = classify_with_thinking(&text, thinking.unwrap_or_default(), reply["finish_reason"].as_str());
    let id = reply.get("id").cloned().unwrap_or(line.into());
    Ok(Classified { id, outcome: judgement.outcome, reason: judgement.reason })
}
