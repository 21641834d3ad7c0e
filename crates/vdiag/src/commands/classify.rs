//! `vdiag classify`

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::ValueEnum;
use serde_json::json;
use vdiag_record::printed::Classified;
use vdiag_record::{Outcome, SCHEMA, label};
use vdiag_reply::{LogError, LogOptions, classify_log};
use vdiag_report::printable;

use crate::exit::{self, Failure, Status};
use crate::invocation::Invocation;
use crate::output::{self, note, print};

const EXAMPLES: &str = "Examples:
  vdiag classify replies.jsonl
  vdiag classify results.csv.gz --text-field ocr --id-field page --ids victims
  tail -f replies.jsonl | vdiag classify -";

/// Tell healthy replies from garbage in a log that you already have
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
pub struct Args {
    /// JSON Lines, a JSON array or CSV, plain or with gzip. - is standard input
    #[arg(value_name = "LOG")]
    file: PathBuf,
    /// The field or column with the reply, or a JSON pointer such as /result/text [default: found by its name]
    #[arg(long, value_name = "POINTER")]
    text_field: Option<String>,
    /// The field or column that names a reply, or several, as in file,page [default: custom_id or id, or else the number of the line]
    #[arg(long, value_name = "POINTER")]
    id_field: Option<String>,
    /// Print only the ids of these replies, one on each line
    #[arg(long, value_enum, value_name = "WHICH", conflicts_with = "json")]
    ids: Option<Ids>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Ids {
    /// The first of each run of failures
    Triggers,
    /// The failures that directly follow another
    Victims,
    /// Both
    Failed,
    NotMeasured,
}

impl Ids {
    fn has(self, reply: &Classified) -> bool {
        let has_failed = reply.outcome.is_failure();
        match self {
            Self::Triggers => has_failed && reply.follows.is_none(),
            Self::Victims => reply.follows.is_some(),
            Self::Failed => has_failed,
            Self::NotMeasured => reply.outcome == Outcome::NotMeasured,
        }
    }
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let options = LogOptions { text_field: args.text_field.clone(), id_field: args.id_field.clone() };
    let log = args.open().map_err(|error| args.refused(&error.into()))?;

    let terminal = output::terminal();
    let json_start = format!("{{\n  \"kind\": \"classify\",\n  \"schema\": {SCHEMA},\n  \"replies\": [");
    let mut has_printed = false;
    let mut has_failures = false;
    let mut written = Ok(());
    let result = classify_log(log, &options, &mut |reply| {
        let text = match args.ids {
            _ if invocation.json => {
                let before = if has_printed { "," } else { &json_start };
                format!("{before}\n    {}", serde_json::to_string(reply).expect("a reply holds only what JSON can"))
            }
            Some(ids) if ids.has(reply) => printable(&label(&reply.id)) + "\n",
            Some(_) => String::new(),
            None => terminal.reply(reply) + "\n",
        };
        has_printed = true;
        has_failures |= reply.outcome.is_failure();
        let mut stdout = io::stdout();
        written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
        // Once nobody reads the output, only the exit status is left to find out.
        let goes_on = written.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::BrokenPipe && !has_failures);
        if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    output::stream(|_| written)?;
    if invocation.json && has_printed {
        let fields = json!(result.as_ref().map_or(&[][..], |result| &result.fields));
        print(&format!("\n  ],\n  \"fields\": {fields}\n}}\n"))?;
    }

    let result = result.map_err(|error| args.refused(&error))?;
    let conclusion = terminal.classification(&result);
    if args.ids.is_some() {
        conclusion.lines().find(|line| !line.is_empty()).into_iter().for_each(note);
    } else if !invocation.json {
        print(&format!("\n{}", conclusion.trim_start()))?;
    }
    Ok(Status::of(result.failed > 0, result.not_measured > 0))
}

impl Args {
    fn open(&self) -> io::Result<impl Read + use<>> {
        let source: Box<dyn Read> =
            if self.file.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(&self.file)?) };
        vdiag_checkpoint::stream_text(source)
    }

    fn refused(&self, error: &LogError) -> Failure {
        let hint = match error {
            LogError::Ambiguous(..) => "; name it with --text-field",
            LogError::Overlooked { .. } => "? Name it with --text-field",
            LogError::NoReplies { .. } if self.text_field.is_none() => {
                ". If it is JSON or CSV, name the field or column of the reply with --text-field"
            }
            _ => "",
        };
        Failure::bad_file(&self.file, format!("{error}{hint}"))
    }
}
