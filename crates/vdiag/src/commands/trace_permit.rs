//! A saved run may come from anyone. So its command is run again only if this user gave it to `vdiag trace` in this folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::json;
use sha2::{Digest, Sha256};
use vdiag_checkpoint::Hub;

/// The variables that choose a server's device and arithmetic start so.
const SETTINGS: [&str; 6] = ["GGML_", "MTMD_", "LLAMA_ARG_", "OLLAMA_", "CUDA_VISIBLE_", "HIP_VISIBLE_"];
const CREDENTIALS: [&str; 4] = ["KEY", "TOKEN", "SECRET", "PASS"];

pub(super) struct TracePermit {
    /// The settings that the first trace had.
    pub(super) env: BTreeMap<String, String>,
}

/// Its name is a hash, since a command may hold credentials.
fn file_for(command: &[String]) -> Option<PathBuf> {
    let identity = json!([std::env::current_dir().ok()?.to_string_lossy(), command]).to_string();
    Some(Hub::from_env().cache().join("traces").join(hex::encode(Sha256::digest(identity))))
}

impl TracePermit {
    pub(super) fn grant(command: &[String]) {
        let Some(permit) = file_for(command) else { return };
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
        Some(Self { env: serde_json::from_slice(&fs::read(file_for(command)?).ok()?).ok()? })
    }
}
