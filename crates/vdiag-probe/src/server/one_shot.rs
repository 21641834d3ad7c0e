//! A program that is no server: it answers once, on its standard output, and ends.

use std::io::{Read, Seek};
use std::path::Path;
use std::time::{Duration, Instant};

use vdiag_record::{Outcome, Reply, Step};

use super::process::Group;
use super::{Launch, LogFacts};
use crate::http::MAX_TEXT_BYTES;
use crate::{Error, Judgement, classify};

/// Gives a step without a name or a request, and what the program's standard error says.
pub(crate) fn run_once(
    words: &[String],
    launch: &Launch,
    log_file: &Path,
    limit: Duration,
) -> Result<(Step, LogFacts), Error> {
    let failed = |error: std::io::Error| Error::Command(format!("the command's output cannot be kept ({error})"));
    let mut stdout = tempfile::tempfile().map_err(failed)?;
    let started = Instant::now();
    let mut group = Group::spawn(words, launch, log_file, Some(&stdout), &[])?;
    let status = launch.interrupt.wait_for(limit, || Ok(group.status()))?;
    let seconds = started.elapsed().as_secs_f64();
    let log = group.stop();

    let mut bytes = Vec::new();
    stdout.rewind().and_then(|()| stdout.take(MAX_TEXT_BYTES as u64).read_to_end(&mut bytes)).map_err(failed)?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    let Judgement { outcome, reason } = match status {
        None => Judgement::new(Outcome::Hang, format!("the command did not end within {limit:?}")),
        Some(status) if !status.success() => Judgement::new(Outcome::Crash, format!("the command ended with {status}")),
        Some(_) if text.trim().is_empty() => Judgement::new(Outcome::NotMeasured, "the command printed no reply"),
        Some(_) => classify(&text, None),
    };
    let reply = Reply { text, seconds, ..Reply::default() };
    // A benchmark or a tool that writes a file owes no reply.
    let excused = outcome == Outcome::NotMeasured;
    Ok((Step { outcome, reason, excused, reply: Some(reply), ..Step::default() }, log))
}
