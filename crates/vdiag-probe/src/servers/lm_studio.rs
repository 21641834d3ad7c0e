//! LM Studio, which runs a model on llama.cpp or on MLX.

use serde_json::{Value, json};
use vdiag_record::{Cure, ServerKind};

use crate::adapter::{Sign, listed_root};
use crate::connection::{Connection, items};
use crate::{Adapter, BaseUrl, Error, ServerDescription};

pub(super) struct LmStudio;

impl Adapter for LmStudio {
    fn kind(&self) -> ServerKind {
        ServerKind::LmStudio
    }

    fn signs(&self) -> &'static [Sign] {
        &[Sign { path: "/api/v0/models", proves_it: |about| !about["data"].is_null(), version: "" }]
    }

    fn engine(&self, server: &Connection) -> Option<String> {
        Some(if runs_mlx(server) { "lm-studio-mlx" } else { "lm-studio" }.into())
    }

    fn describe(&self, server: &Connection, _url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        description.add_weights(&listed_root(server));
        if runs_mlx(server) {
            description.hardware = Some(("metal".into(), "MLX runs on Apple's GPUs".into()));
            description.note_the_dtype(&Value::Null);
        }
        Ok(())
    }

    fn cure(&self, server: &Connection) -> Option<Cure> {
        models(server).map(|_| Cure::Unload)
    }

    fn unload(&self, server: &Connection) -> bool {
        /// What it both reports of a loaded model and takes for loading one.
        const SETTINGS: [&str; 5] =
            ["context_length", "eval_batch_size", "flash_attention", "num_experts", "offload_kv_cache_to_gpu"];

        // An instance with a name of its own would come back under another, and clients would not find it.
        let models = models(server).unwrap_or_default();
        let ours = models.iter().filter(|model| model["key"] == server.model);
        let mut instances = ours.flat_map(|model| items(&model["loaded_instances"]));
        let Some(instance) = instances.find(|instance| instance["id"] == server.model) else { return false };

        let mut load = json!({"model": server.model});
        for name in SETTINGS.into_iter().filter(|&name| !instance["config"][name].is_null()) {
            load[name] = instance["config"][name].clone();
        }
        server.accepts("/api/v1/models/unload", json!({"instance_id": server.model}))
            && server.accepts("/api/v1/models/load", load)
    }
}

fn runs_mlx(server: &Connection) -> bool {
    server.entry_in(&server.identity.about)["compatibility_type"] == "mlx"
}

/// `None` for a release that lacks the API for loading and unloading.
fn models(server: &Connection) -> Option<Vec<Value>> {
    server.get("/api/v1/models")?["models"].as_array().cloned()
}
