//! LM Studio, which runs a model on llama.cpp or on MLX.

mod app;

use std::env;
use std::path::Path;

use serde_json::{Value, json};
use vdiag_record::{Cure, ServerKind};

use self::app::App;
use crate::adapter::{Sign, listed_root};
use crate::connection::{Connection, items};
use crate::local_process::LocalProcess;
use crate::{Adapter, BaseUrl, Error, ServerConfig, ServerDescription};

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

    fn find_its_libraries(&self, config: &mut ServerConfig) {
        const VARIABLE: &str = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
        let Some(program) = config.command().first().map(|program| config.launch().locate(program)) else { return };
        let folders = if app::is_a_runtimes(&program) { app::vendor_folders(&program) } else { Vec::new() };
        let own = config.env.get(VARIABLE).cloned().unwrap_or(env::var(VARIABLE).ok());
        if !folders.is_empty()
            && let Ok(joined) = env::join_paths(folders.into_iter().chain(own.iter().flat_map(env::split_paths)))
        {
            config.program_env.insert(VARIABLE.into(), joined.display().to_string());
        }
    }

    fn port_of(&self, process: &LocalProcess) -> Option<u16> {
        let name = Path::new(process.arguments.first()?).file_stem()?.to_str()?.to_lowercase();
        let port = || App::find().and_then(|app| app.port()).unwrap_or(self.kind().facts().usual_port);
        ["lm studio", "lm-studio", "llmster"].contains(&name.as_str()).then(port)
    }

    fn describe(&self, server: &Connection, url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        description.add_weights(&listed_root(server));
        if runs_mlx(server) {
            description.hardware = Some(("metal".into(), "MLX runs on Apple's GPUs".into()));
            description.note_the_dtype(&Value::Null);
        } else if url.is_local() {
            describe_its_llama_server(server.entry_in(&server.identity.about), description);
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

/// From the process that runs the model of `entry`. Older releases have none, and then its files must do.
fn describe_its_llama_server(entry: &Value, description: &mut ServerDescription) {
    let runs_it = |process: &LocalProcess| {
        app::is_a_runtimes(Path::new(&process.program()))
            && process.value(&["--model", "-m"]).is_some_and(|file| app::is_the_file_of(Path::new(file), entry))
    };
    if let Some(process) = LocalProcess::find(runs_it) {
        description
            .weights
            .splice(..0, process.value(&["--mmproj", "-mm"]).map(|file| process.resolve(file).display().to_string()));
        description.command = process.command();
        description.command[0] = process.program();
        description.variables = process.variables;
    } else if let Some(app) = App::find()
        && let Some(model) = app.file_of(entry)
    {
        let text = |path: &Path| path.display().to_string();
        let projector = app::projector_beside(&model).as_deref().map(text);
        let mut command =
            vec![app.llama_server().as_deref().map_or("llama-server".into(), text), "-m".into(), text(&model)];
        command.extend(projector.iter().flat_map(|file| ["--mmproj".into(), file.clone()]));
        command.extend(
            entry["loaded_context_length"].as_u64().into_iter().flat_map(|tokens| ["-c".into(), tokens.to_string()]),
        );
        description.likely_command = command;
        description.is_projector_assumed = projector.is_some();
        description.weights.splice(..0, projector.and(model.parent()).map(text));
    }
}

fn runs_mlx(server: &Connection) -> bool {
    server.entry_in(&server.identity.about)["compatibility_type"] == "mlx"
}

/// `None` for a release that lacks the API for loading and unloading.
fn models(server: &Connection) -> Option<Vec<Value>> {
    server.get("/api/v1/models")?["models"].as_array().cloned()
}
