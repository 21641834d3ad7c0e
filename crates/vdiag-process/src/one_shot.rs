//! A program that is no server: it answers once, on its standard output, and ends.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::group::Group;
use crate::{Error, Launch, LineReader, LogFacts};

const MOST_OUTPUT_BYTES: u64 = 256 << 10;

pub struct Finished {
    /// `None` if it had to be stopped.
    pub status: Option<ExitStatus>,
    pub output: String,
    pub seconds: f64,
    /// What its standard error says.
    pub log: LogFacts,
}

pub fn run_once(
    words: &[String],
    launch: &Launch,
    log_file: &Path,
    read_line: LineReader,
    limit: Duration,
) -> Result<Finished, Error> {
    let failed = |error: std::io::Error| Error::Command(format!("the command's output cannot be kept ({error})"));
    let mut stdout = tempfile::tempfile().map_err(failed)?;
    let started = Instant::now();
    let mut group = Group::spawn(words, launch, log_file, read_line, Some(&stdout), &[])?;
    let status = launch.interrupt.wait_for(limit, || group.status())?;
    let seconds = started.elapsed().as_secs_f64();
    let log = group.stop();

    let mut bytes = Vec::new();
    stdout.rewind().and_then(|()| stdout.take(MOST_OUTPUT_BYTES).read_to_end(&mut bytes)).map_err(failed)?;
    Ok(Finished { status, output: String::from_utf8_lossy(&bytes).into_owned(), seconds, log })
}
