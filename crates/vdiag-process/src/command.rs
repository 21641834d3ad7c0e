//! Commands that run to their end.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::time::Duration;

use crate::group::Group;
use crate::{Error, Launch};

/// Runs a command to its end. What it leaves running is left alone, since a reset command may start a server.
pub fn run_command(command: &[String], launch: &Launch, limit: Duration) -> Result<(), Error> {
    let (status, lines) = output_of(command, launch, limit)?;
    let ending = match status {
        Some(status) if status.success() => return Ok(()),
        Some(status) => format!("ended with {status}"),
        None => format!("did not end within {limit:?}"),
    };
    let last_words = lines.back().map_or(String::new(), |line| format!(": {}", launch.secrets.hide_in_output(line)));
    Err(Error::Command(format!("`{}` {ending}{last_words}", launch.secrets.hide_in_words(command).join(" "))))
}

/// How a command ended, if it did in time, and the last lines that it printed.
pub(crate) fn output_of(
    command: &[String],
    launch: &Launch,
    limit: Duration,
) -> Result<(Option<ExitStatus>, VecDeque<String>), Error> {
    let mut group = Group::spawn_detached(command, launch)?;
    let status = launch.interrupt.wait_for(limit, || group.status())?;
    Ok((status, if status.is_some() { group.release() } else { group.stop() }.tail))
}
