//! Has an Ollama that vdiag starts serve a repaired model, without a change to the user's store.

use std::path::Path;

use tempfile::TempDir;
use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_probe::servers::ollama::{program_in, wraps_llama_server};
use vdiag_record::Repair;

use crate::{Error, Probe};

impl Probe {
    /// Gives the server a store in `out` with the repaired model alone. That store is deleted when it is dropped.
    ///
    /// `None` if the repair is not for Ollama. `version` is that which the server has claimed.
    pub fn serve_in_ollama(
        &mut self,
        repair: &Repair,
        version: Option<&str>,
        out: &Path,
    ) -> Result<Option<TempDir>, Error> {
        let (Some(create), Some(output)) = (&repair.ollama_create, &repair.output) else { return Ok(None) };
        let store = std::path::absolute(out).and_then(tempfile::tempdir_in);
        let store = store.map_err(|error| Error::Unsaved(format!("cannot write to {}: {error}", out.display())))?;
        self.server.env.insert("OLLAMA_MODELS".into(), Some(store.path().display().to_string()));

        let (name, hub) = (&repair.before.model.name, Hub::from_env());
        let source = Checkpoint::holding(name, &repair.tensors, &hub).transpose();
        let source = source.unwrap_or_else(|| Checkpoint::find(name, &hub)).map_err(vdiag_tower::Error::from)?;
        // From 0.30, `ollama create` rewrites a file that holds no tower, and fails on some that it can serve. Only the
        // real import shows whether the fix can be used. It gets no links, since it would touch the files behind them.
        let is_rewritten = version.is_some_and(wraps_llama_server) && source.has_a_text_only_blob();
        match program_in(&self.command).filter(|_| is_rewritten) {
            Some(program) => {
                self.server.model = Some(create[2].clone());
                self.server.setup.push([program, &create[1..]].concat());
            }
            None => {
                let model = source.write_ollama_store(output.as_ref(), store.path());
                self.server.model = Some(model.map_err(vdiag_tower::Error::from)?);
            }
        }
        Ok(Some(store))
    }
}
