//! `vdiag classify`

use std::path::PathBuf;

use vdiag_probe::{LogError, classify_log};
use vdiag_record::Outcome;
use vdiag_record::printed::Printed;

use crate::exit::{self, Failure, Status};
use crate::invocation::Invocation;
use crate::output::show;

/// Tell healthy replies from garbage in a log that you already have
#[derive(clap::Args)]
#[command(after_help = format!("Example: vdiag classify replies.jsonl\n\n{}", exit::HELP))]
pub struct Args {
    /// JSON Lines with text, and optionally id, finish_reason and thinking
    file: PathBuf,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let result = classify_log(&vdiag_experiment::read_text(&args.file)?).map_err(|error| match error {
        LogError::NotJson { line, .. } | LogError::NoText { line } => {
            Failure::bad_input(format!("{}:{line}: {error}", args.file.display()))
        }
        _ => Failure::bad_file(&args.file, error),
    })?;
    let status = Status::of(result.replies.iter().any(|reply| reply.outcome != Outcome::Healthy), false);
    show(&Printed::Classify(result), invocation.json).map(|()| status)
}
