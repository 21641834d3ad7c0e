//! The routes by which servers unload a model.

use std::time::Duration;

use serde_json::{Value, json};

use crate::client::{ModelState, SHORT_WAIT};
use crate::{Client, Dialect};

/// What LM Studio both reports of a loaded model and takes for loading one.
const LM_STUDIO_SETTINGS: [&str; 5] =
    ["context_length", "eval_batch_size", "flash_attention", "num_experts", "offload_kv_cache_to_gpu"];

impl Client {
    /// Returns whether that was possible. A server that would not load the model again by itself is told to.
    pub(crate) fn unload(&self) -> bool {
        let is_done = match self.dialect() {
            Dialect::Ollama => self.unload_from_ollama(),
            Dialect::LlamaServer if self.is_a_router() => self.reload_in_the_router(),
            Dialect::LmStudio => self.reload_in_lm_studio(),
            _ => false,
        };
        if is_done {
            self.exposure.clear();
        }
        is_done
    }

    fn accepts(&self, path: &str, body: Value) -> bool {
        // LM Studio puts errors under 200.
        let response = self.http.fetch(path, Some(&body), self.timeouts.startup);
        response.is_ok_and(|response| response.status == 200 && response.body["error"].is_null())
    }

    fn comes_true(&self, limit: Duration, holds: impl Fn() -> bool) -> bool {
        matches!(self.http.interrupt.wait_for(limit, || Ok(holds().then_some(()))), Ok(Some(())))
    }

    fn unload_from_ollama(&self) -> bool {
        // Ollama answers at once, while the poisoned runner still lives.
        self.accepts("/api/generate", json!({"model": self.model, "keep_alive": 0}))
            && self.comes_true(self.timeouts.startup.min(3 * SHORT_WAIT), || self.model_state() == ModelState::Unloaded)
    }

    /// Whether it is a llama-server that starts another for each model.
    pub(super) fn is_a_router(&self) -> bool {
        self.self_description["role"] == "router"
    }

    fn status_in_the_router(&self) -> Option<String> {
        let listing = self.http.fetch("/models", None, SHORT_WAIT).ok()?.body;
        let is_ours = |entry: &&Value| {
            entry["id"] == self.model || entry["aliases"].as_array().is_some_and(|all| all.contains(&json!(self.model)))
        };
        Some(listing["data"].as_array()?.iter().find(is_ours)?["status"]["value"].as_str()?.into())
    }

    fn reload_in_the_router(&self) -> bool {
        let status_is = |wanted: &str| self.status_in_the_router().is_some_and(|status| status == wanted);
        let model = || json!({"model": self.model});
        // A model that has crashed is unloaded already.
        (self.accepts("/models/unload", model()) || status_is("unloaded"))
            && self.comes_true(self.timeouts.startup, || status_is("unloaded"))
            && self.accepts("/models/load", model())
            && self.comes_true(self.timeouts.startup, || !status_is("loading"))
            && status_is("loaded")
    }

    /// `None` for a release that lacks the API for loading and unloading.
    pub(super) fn lm_studio_models(&self) -> Option<Vec<Value>> {
        self.http.fetch("/api/v1/models", None, SHORT_WAIT).ok()?.body["models"].as_array().cloned()
    }

    fn reload_in_lm_studio(&self) -> bool {
        let Some(models) = self.lm_studio_models() else { return false };
        let mut instances = models.iter().flat_map(|model| {
            model["loaded_instances"].as_array().into_iter().flatten().map(move |instance| (model, instance))
        });
        let Some((model, instance)) = instances.find(|(_, instance)| instance["id"] == self.model) else {
            return false;
        };
        let mut load = json!({"model": model["key"]});
        for name in LM_STUDIO_SETTINGS.into_iter().filter(|&name| !instance["config"][name].is_null()) {
            load[name] = instance["config"][name].clone();
        }
        // An instance with a name of its own would come back under another, and clients would not find it.
        model["key"] == self.model
            && self.accepts("/api/v1/models/unload", json!({"instance_id": self.model}))
            && self.accepts("/api/v1/models/load", load)
    }
}
