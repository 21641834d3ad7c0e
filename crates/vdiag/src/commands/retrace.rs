//! Runs a saved trace again, with a repaired file in the old one's place.

use std::path::Path;

use clap::{Args as _, FromArgMatches};
use vdiag_experiment::{Plan, RunOptions, run_matrix};
use vdiag_process::Interrupt;
use vdiag_record::{Matrix, Repair};

use super::trace;
use super::trace_permit::TracePermit;
use crate::exit::Failure;

/// `command` is the repair's `trace_again`. `version` is the server's, whose logs go into `out`.
pub(super) fn trace_again(
    permit: &TracePermit,
    command: &[String],
    repair: &Repair,
    version: Option<&str>,
    out: &Path,
    interrupt: &Interrupt,
) -> Result<Matrix, Failure> {
    let matches = trace::Args::augment_args(clap::Command::new("trace")).try_get_matches_from(&command[1..]);
    let args = matches.and_then(|matches| trace::Args::from_arg_matches(&matches));
    let mut probe = args.map_err(|error| Failure::could_not_test(error.kind()))?.probe();
    probe.server.env = permit.env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect();
    let _store = probe.serve_in_ollama(repair, version, out)?;

    let mut options = RunOptions::new(out);
    options.interrupt = interrupt.clone();
    Ok(run_matrix(&Plan::probe(&probe)?, None, &options, &mut |_| {})?)
}
