//! Runs a saved trace again, with a repaired file in the old one's place.

use std::path::Path;

use clap::{Args as _, FromArgMatches};
use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_experiment::{Plan, RunOptions, run_matrix};
use vdiag_probe::Interrupt;
use vdiag_record::{Matrix, Repair};

use super::trace;
use super::trace_permit::TracePermit;
use crate::exit::Failure;

/// `command` is the repair's `trace_again`. The server's logs go into `out`.
pub(super) fn trace_again(
    permit: &TracePermit,
    command: &[String],
    repair: &Repair,
    out: &Path,
    interrupt: &Interrupt,
) -> Result<Matrix, Failure> {
    let matches = trace::Args::augment_args(clap::Command::new("trace")).try_get_matches_from(&command[1..]);
    let args = matches.and_then(|matches| trace::Args::from_arg_matches(&matches));
    let mut probe = args.map_err(|error| Failure::could_not_test(error.kind()))?.probe();
    probe.env = permit.env.clone();

    // Ollama gets the new model in a store of its own, so that the user's is not written.
    let store = std::path::absolute(out).and_then(tempfile::tempdir_in).map_err(Failure::could_not_test)?;
    if let Some(file) = repair.output.as_ref().filter(|_| repair.ollama_create.is_some()) {
        let source = Checkpoint::holding(&repair.before.model.name, &repair.tensors, &Hub::from_env());
        let model = source
            .and_then(|source| source.map(|source| source.write_ollama_store(file.as_ref(), store.path())).transpose());
        probe.model = model.map_err(Failure::could_not_test)?;
        probe.env.insert("OLLAMA_MODELS".into(), store.path().display().to_string());
    }

    let mut options = RunOptions::new(out);
    options.interrupt = interrupt.clone();
    Ok(run_matrix(&Plan::probe(&probe)?, None, &options, &mut |_| {})?)
}
