//! A saved run may come from anyone. So its command is run again only if this user gave it to `vdiag trace` or
//! `vdiag diagnose` in this folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::json;
use sha2::{Digest, Sha256};
use vdiag_checkpoint::Hub;
use vdiag_probe::servers;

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
        let settings = BTreeMap::from_iter(variables.filter(|(name, _)| servers::is_a_setting(name)));
        // Without it, a repair is checked by the tower, or says that it was not checked.
        _ = permit.parent().map(fs::create_dir_all);
        _ = fs::write(permit, json!(settings).to_string());
    }

    pub(super) fn of(command: &[String]) -> Option<Self> {
        Some(Self { env: serde_json::from_slice(&fs::read(file_for(command)?).ok()?).ok()? })
    }
}
