//! `vdiag classify`

use std::path::PathBuf;

use serde_json::{Value, json};
use vdiag_record::{Outcome, SCHEMA, label};
use vdiag_report::printable;

use crate::exit::{self, Failure, Status};
use crate::output::print;

/// Tell healthy replies from garbage in a log that you already have
#[derive(clap::Args)]
#[command(after_help = format!("Example: vdiag classify replies.jsonl\n\n{}", exit::HELP))]
pub struct Args {
    /// JSON Lines with text, and optionally id, finish_reason and thinking
    file: PathBuf,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let text = vdiag_experiment::read_text(&args.file)?;
    let mut replies = Vec::new();
    for (line, number) in text.lines().zip(1usize..).filter(|(line, _)| !line.trim().is_empty()) {
        let wrong = |reason: String| Failure::bad_input(format!("{}:{number}: {reason}", args.file.display()));
        let reply: Value = serde_json::from_str(line)
            .map_err(|error| wrong(format!("this line is not JSON (column {})", error.column())))?;
        let text = match reply.get("text") {
            Some(Value::Null) => String::new(),
            // Some exporters write the answer "42" as a number.
            Some(text @ (Value::String(_) | Value::Number(_) | Value::Bool(_))) => label(text),
            _ => return Err(wrong("this line has no string named \"text\"".into())),
        };
        let thinking = ["thinking", "reasoning_content", "reasoning"].iter().find_map(|field| reply[field].as_str());
        let judgement =
            vdiag_probe::classify_with_thinking(&text, thinking.unwrap_or_default(), reply["finish_reason"].as_str());
        replies.push((reply.get("id").cloned().unwrap_or(number.into()), judgement));
    }
    if replies.is_empty() {
        return Err(Failure::bad_file(&args.file, "it holds no replies"));
    }

    let failed = replies.iter().filter(|(_, judgement)| judgement.outcome != Outcome::Healthy).count();
    if json {
        let replies: Vec<Value> = replies
            .iter()
            .map(|(id, found)| json!({"id": id, "outcome": found.outcome, "reason": found.reason}))
            .collect();
        print(&format!("{:#}\n", json!({"schema": SCHEMA, "kind": "classify", "replies": replies})))?;
    } else {
        let lines = replies.iter().map(|(id, found)| {
            let line = format!(
                "{} {:<10} {}  {}",
                found.outcome.letter(),
                found.outcome.name(),
                label(id),
                found.reason.as_deref().unwrap_or_default()
            );
            printable(line.trim_end()) + "\n"
        });
        print(&(lines.collect::<String>() + &format!("\n{failed} of {} replies are garbage.\n", replies.len())))?;
    }
    Ok(Status::of(failed > 0, false))
}
