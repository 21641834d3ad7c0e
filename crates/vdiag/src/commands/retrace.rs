//! Runs a saved trace again, with a repaired file in the old one's place.
//!
//! A saved run may come from anyone. So its command runs only if this user gave it to `vdiag trace` in this folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{Args as _, FromArgMatches};
use serde_json::json;
use sha2::{Digest, Sha256};
use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_experiment::{Plan, RunOptions, run_matrix};
use vdiag_probe::Interrupt;
use vdiag_record::{Matrix, Repair};

use super::trace;
use crate::exit::Failure;

/// The variables that choose a server's device and arithmetic start so.
const SETTINGS: [&str; 6] = ["GGML_", "MTMD_", "LLAMA_ARG_", "OLLAMA_", "CUDA_VISIBLE_", "HIP_VISIBLE_"];
const CREDENTIALS: [&str; 4] = ["KEY", "TOKEN", "SECRET", "PASS"];

pub(super) struct Retrace {
    /// The settings that the first trace had.
    env: BTreeMap<String, String>,
}

/// Its name is a hash, since a command may hold credentials.
fn permit_for(command: &[String]) -> Option<PathBuf> {
    let identity = json!([std::env::current_dir().ok()?.to_string_lossy(), command]).to_string();
    Some(Hub::from_env().cache().join("traces").join(hex::encode(Sha256::digest(identity))))
}

impl Retrace {
    pub(super) fn allow(command: &[String]) {
        let Some(permit) = permit_for(command) else { return };
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let settings = BTreeMap::from_iter(variables.filter(|(name, _)| {
            SETTINGS.iter().any(|start| name.starts_with(start)) && !CREDENTIALS.iter().any(|word| name.contains(word))
        }));
        // Without it, a repair is checked by the tower, or says that it was not checked.
        _ = permit.parent().map(fs::create_dir_all);
        _ = fs::write(permit, json!(settings).to_string());
    }

    pub(super) fn of(command: &[String]) -> Option<Self> {
        Some(Self { env: serde_json::from_slice(&fs::read(permit_for(command)?).ok()?).ok()? })
    }

    /// `command` is the repair's `trace_again`. The server's logs go into `out`.
    pub(super) fn run(
        &self,
        command: &[String],
        repair: &Repair,
        out: &Path,
        interrupt: &Interrupt,
    ) -> Result<Matrix, Failure> {
        let matches = trace::Args::augment_args(clap::Command::new("trace")).try_get_matches_from(&command[1..]);
        let args = matches.and_then(|matches| trace::Args::from_arg_matches(&matches));
        let mut probe = args.map_err(|error| Failure::could_not_test(error.kind()))?.probe();
        probe.env = self.env.clone();

        // Ollama gets the new model in a store of its own, so that the user's is not written.
        let store = std::path::absolute(out).and_then(tempfile::tempdir_in).map_err(Failure::could_not_test)?;
        if let Some(file) = repair.output.as_ref().filter(|_| repair.ollama_create.is_some()) {
            let source = Checkpoint::holding(&repair.before.model.name, &repair.tensors, &Hub::from_env());
            let model = source.and_then(|source| {
                source.map(|source| source.write_ollama_store(file.as_ref(), store.path())).transpose()
            });
            probe.model = model.map_err(Failure::could_not_test)?;
            probe.env.insert("OLLAMA_MODELS".into(), store.path().display().to_string());
        }

        let mut options = RunOptions::new(out);
        options.interrupt = interrupt.clone();
        Ok(run_matrix(&Plan::probe(&probe)?, None, &options, &mut |_| {})?)
    }
}
