//! llama.cpp's server, and its router, which starts one for each model.

mod process;
mod settings;
mod variations;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use vdiag_process::{LogEvent, Program, is_mentioned_by};
use vdiag_record::{Cure, Hardware, Server, ServerKind, SettingChange, SettingId, build_number, excerpt};

use self::process::LlamaProcess;
use crate::adapter::{RequestOption, ServedWeights, Sign, listen_on_loopback, place_of, thinking_off_in_the_template};
use crate::connection::{Connection, SHORT_WAIT, items};
use crate::exposure::{CACHE_STEP, Exposed};
use crate::local_process::LocalProcess;
use crate::request::unique_prompt;
use crate::setting::Setting;
use crate::{Adapter, BaseUrl, Caches, ChatRequest, Error, ServerConfig, ServerDescription};

/// The prompt cache has an entry for each reply that a prompt has got.
const MOST_CACHE_ENTRIES: usize = 3;

pub(super) struct LlamaServer;

impl Adapter for LlamaServer {
    fn kind(&self) -> ServerKind {
        ServerKind::LlamaServer
    }

    fn settings(&self) -> &'static [Setting] {
        &variations::SETTINGS
    }

    fn logged_settings(&self) -> &'static [(SettingId, &'static str)] {
        &variations::IN_THE_LOG
    }

    /// On the CPU it would take all the context that the model has.
    fn variables_for_a_comparison(&self, logged: &BTreeMap<SettingId, String>) -> BTreeMap<String, String> {
        let mut variables =
            BTreeMap::from(["LLAMA_LOG_VERBOSITY", "LLAMA_ARG_LOG_VERBOSITY"].map(|name| (name.into(), "4".into())));
        variables.extend(logged.get(&SettingId::Context).map(|tokens| ("LLAMA_ARG_CTX_SIZE".into(), tokens.clone())));
        variables
    }

    fn with_gpu_layers(&self, layers: u32) -> Option<SettingChange> {
        Some(SettingChange {
            arguments: vec!["-ngl".into(), layers.to_string(), "--no-op-offload".into()],
            replaced: variations::GPU_LAYERS.split(' ').map(Into::into).collect(),
            ..SettingChange::default()
        })
    }

    fn with_rope_base(&self, base: f32) -> Option<SettingChange> {
        Some(SettingChange { arguments: vec!["--rope-freq-base".into(), base.to_string()], ..SettingChange::default() })
    }

    fn options_to_continue(&self) -> Option<Vec<RequestOption>> {
        Some(Vec::new())
    }

    fn render_prompt(&self, server: &Connection, request: &ChatRequest) -> Option<String> {
        let body = self.api().chat_body(&server.model, request);
        Some(server.http.fetch("/apply-template", Some(&body), SHORT_WAIT).ok()?.body["prompt"].as_str()?.into())
    }

    fn served_weights(&self, server: &Connection, url: &BaseUrl, command: &[String]) -> ServedWeights {
        let model_path = server.identity.about["model_path"].as_str().unwrap_or_default();
        let mut command = command.to_vec();
        if command.is_empty()
            && url.is_local()
            && let Some(process) = LlamaProcess::find(url.port(), model_path)
        {
            command = process.0.command();
        }
        let mut files: Vec<PathBuf> = Server { command, ..Server::default() }.gguf_files().map(Into::into).collect();
        // It may have fetched its model itself, or be in a container.
        let is_the_model = |file: &PathBuf| file.file_name() == Path::new(model_path).file_name();
        if !files.iter().any(is_the_model) || !files.iter().all(|file| file.is_file()) {
            files.clear();
        }
        // A draft model may be named before it.
        files.sort_by_key(|file| !is_the_model(file));
        let meta = server.entry_in(&server.get("/v1/models").unwrap_or_default())["meta"].clone();
        let bytes = meta["size"].as_u64();
        let bits_per_weight =
            meta["size"].as_f64().zip(meta["n_params"].as_f64()).map(|(bytes, count)| 8.0 * bytes / count);
        ServedWeights { files, bytes, is_quantized: bits_per_weight.map(|bits| bits < 15.0), checkpoint: None }
    }

    fn complete_command(&self, words: &mut Vec<String>, config: &mut ServerConfig) -> Result<(), Error> {
        if !config.url.is_empty() {
            return Ok(());
        }
        if place_of(words, "llama-server", None).is_some() || runs_llama_serve(words) {
            listen_on_loopback(words, config);
        } else if place_of(words, "llama-completion", None).is_some()
            && !words.iter().any(|word| word.ends_with("-warmup"))
        {
            // Its whole run is one trace, and an overflow on the warm-up's made-up tokens would take the blame.
            words.push("--no-warmup".into());
        }
        Ok(())
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["GGML_", "LLAMA_ARG_", "MTMD_"]
    }

    fn let_the_tracer_in(&self, config: &mut ServerConfig, _folder: &Path) {
        // A build whose backends are linked in looks for more only to read such a flag. This one changes nothing else.
        const FLAG: &str = "--override-tensor-draft";
        let launch = config.launch();
        if let Some(Program::Command(words)) = &mut config.program
            && !cfg!(target_os = "linux")
            && place_of(words, "llama-server", None).is_some_and(|at| is_mentioned_by(&launch.locate(&words[at]), FLAG))
        {
            words.extend([FLAG, "no_such_tensor=CPU"].map(String::from));
        }
    }

    fn why_untraceable(&self, command: &[String]) -> Option<&'static str> {
        runs_llama_serve(command).then_some(
            "`llama serve` from llama.cpp's installer is a static build, which no library can be loaded into. Trace \
             `llama-server` from a release archive, with the same arguments: https://github.com/ggml-org/llama.cpp/releases",
        )
    }

    fn read_log_line(&self, line: &str) -> Option<LogEvent> {
        let has = |marks: &[&str]| marks.iter().any(|mark| line.contains(mark));
        let word_after = |marker: &str| Some(line.split_once(marker)?.1.split_whitespace().next()?.trim_matches('"'));

        // Before llama.cpp 1.0, and in it.
        for marker in ["CLIP using ", "mtmd_backends: using "] {
            if let Some(backend) = word_after(marker) {
                return Some(LogEvent::TowerOn(
                    Hardware::of_backend(backend),
                    format!("{marker}{} backend", excerpt(backend)),
                ));
            }
        }
        if has(&["build: ", "build_info", "main: loading model", "load_model: loading model"]) {
            Some(LogEvent::LoadsAModel)
        } else if has(&["server is listening on http", ": listening on http"]) {
            Some(LogEvent::Listens)
        } else if has(&["cleaning up before exit"]) {
            Some(LogEvent::Exits)
        } else if has(&["layers to GPU"]) {
            let (on_gpu, all) = word_after("offloaded ")?.split_once('/')?;
            let all = all.parse::<u16>().ok().filter(|&all| all > 0)?;
            Some(LogEvent::Offloaded(f32::from(on_gpu.parse::<u16>().ok()?) / f32::from(all)))
        } else if has(&["task id = "]) {
            Some(LogEvent::RequestError(excerpt(line.split_once(", error: ")?.1)))
        } else {
            None
        }
    }

    fn signs(&self) -> &'static [Sign] {
        &[Sign {
            path: "/props",
            proves_it: |about| !about["total_slots"].is_null() || about["role"] == "router",
            version: "build_info",
        }]
    }

    fn engine(&self, server: &Connection) -> Option<String> {
        // Builds from June 2026 on list video among their modalities.
        let modalities = &server.identity.about["modalities"];
        match build_of(server) {
            Some(number) => Some(format!("llama.cpp-b{number}")),
            None if modalities.is_object() && modalities["video"].is_null() => Some("llama.cpp-b9222".into()),
            None => None,
        }
    }

    fn port_of(&self, process: &LocalProcess) -> Option<u16> {
        let is_a_server =
            place_of(&process.arguments, "llama-server", None) == Some(0) || runs_llama_serve(&process.arguments);
        // Ollama and LM Studio each run one, which only they are meant to talk to.
        let program = process.program().to_lowercase().replace(['-', ' ', '\\'], "/");
        let is_an_apps =
            ["lib/ollama/", "ollama.app/", "extensions/backends/"].iter().any(|folder| program.contains(folder));
        process::port_of(process).filter(|_| is_a_server && !is_an_apps)
    }

    fn describe(&self, server: &Connection, url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        let model_path = server.identity.about["model_path"].as_str().unwrap_or_default();
        let mut folder = Path::new(model_path).parent().map(Path::to_path_buf).filter(|folder| folder.is_absolute());
        if url.is_local()
            && let Some(process) = LlamaProcess::find(url.port(), model_path)
        {
            // Releases 0.1 to 0.3 span a change of the resize filters, which only the build number places.
            let is_early = |version: &String| ["0.1.", "0.2.", "0.3."].iter().any(|start| version.starts_with(start));
            if let Some(version) = process.version().filter(|own| !is_early(own) || build_of(server).is_none()) {
                description.engine = Some(format!("llama.cpp-{version}"));
            }
            description.weights.extend(process.projector());
            description.hardware = process.hardware();
            description.settings = process.settings();
            description.command = process.0.command();
            description.variables = process.0.variables.clone();
            folder = process.0.resolve(model_path).parent().map(Path::to_path_buf);
        }
        if description.weights.is_empty() {
            description.is_projector_assumed = true;
            description.weights.extend(folder.map(|folder| folder.display().to_string()));
        }
        Ok(())
    }

    fn profile_with(
        &self,
        settings: &BTreeMap<String, String>,
        version: &str,
        profile: &str,
    ) -> Option<(String, String)> {
        settings::profile_with(settings, version, profile)
    }

    fn ignores_the_models_name(&self, server: &Connection) -> bool {
        !is_a_router(server)
    }

    fn is_text_only(&self, server: &Connection) -> bool {
        server.identity.about["modalities"]["vision"] == false
    }

    fn option_against_thinking(&self) -> Option<RequestOption> {
        Some(thinking_off_in_the_template())
    }

    fn option_against_caches(&self) -> Option<RequestOption> {
        Some(("cache_prompt", json!(false)))
    }

    /// A cached prompt would skip the vision encoder, also when someone sends a saved body with curl.
    fn adapt_body(&self, body: &mut Value, request: &ChatRequest) {
        let is_written_by_vdiag = !request.is_captured() || self.api().translates(request);
        if is_written_by_vdiag && request.send.caches != Caches::Allowed && body.get("cache_prompt").is_none() {
            body["cache_prompt"] = json!(false);
        }
    }

    fn cure(&self, server: &Connection) -> Option<Cure> {
        Some(if is_a_router(server) { Cure::Unload } else { Cure::Overwrite })
    }

    fn unload(&self, server: &Connection) -> bool {
        let status_is = |wanted: &str| status_in_the_router(server).is_some_and(|status| status == wanted);
        let model = || json!({"model": server.model});
        // A model that has crashed is unloaded already.
        is_a_router(server)
            && (server.accepts("/models/unload", model()) || status_is("unloaded"))
            && server.waits_until(server.timeouts.startup, || status_is("unloaded"))
            && server.accepts("/models/load", model())
            && server.waits_until(server.timeouts.startup, || !status_is("loading"))
            && status_is("loaded")
    }

    fn forget_prompts(&self, server: &Connection, exposed: &Exposed) {
        let Some(slots) = used_slots(server) else { return };
        empty_slots(server, slots);
        for request in &exposed.requests {
            take_from_the_prompt_cache(server, request);
        }
    }

    fn context_length(&self, server: &Connection) -> Option<u64> {
        server.identity.about["default_generation_settings"]["n_ctx"].as_u64().filter(|&tokens| tokens > 0)
    }

    fn cache_parts(&self, server: &Connection) -> Vec<RequestOption> {
        let slots = used_slots(server).unwrap_or_else(|| (0..total_slots(server)).collect());
        slots.into_iter().map(|slot| ("id_slot", slot.into())).collect()
    }

    /// One batch that fills exactly the first step of cells replaces those of all slots.
    fn refill_shared_cache(&self, server: &Connection) {
        const ANY_TOKEN: u64 = 100;
        let slots = total_slots(server);
        if (2..=CACHE_STEP).contains(&slots)
            && let Some(used) = used_slots(server)
        {
            empty_slots(server, used);
            let prompt = |slot: u64| vec![ANY_TOKEN + slot; ((CACHE_STEP + slot) / slots) as usize];
            let prompts: Vec<_> = (0..slots).map(prompt).collect();
            complete(server, json!({"prompt": prompts, "n_predict": 1, "cache_prompt": false}));
        }
    }
}

/// That is what llama.cpp's installer gives.
fn runs_llama_serve(words: &[String]) -> bool {
    place_of(words, "llama", Some("serve")).is_some()
}

fn build_of(server: &Connection) -> Option<u64> {
    build_number(server.identity.version.as_ref()?)
}

fn is_a_router(server: &Connection) -> bool {
    server.identity.about["role"] == "router"
}

fn status_in_the_router(server: &Connection) -> Option<String> {
    let listing = server.get("/models")?;
    let is_ours =
        |entry: &&Value| entry["id"] == server.model || items(&entry["aliases"]).any(|alias| *alias == server.model);
    Some(items(&listing["data"]).find(is_ours)?["status"]["value"].as_str()?.into())
}

fn total_slots(server: &Connection) -> u64 {
    server.identity.about["total_slots"].as_u64().unwrap_or(0)
}

/// The slots that have served a request, the latest first. `None` if the server does not list them.
fn used_slots(server: &Connection) -> Option<Vec<u64>> {
    let listing = server.get("/slots")?;
    let with_its_task = |slot: &Value| Some((Reverse(slot["id_task"].as_u64()?), slot["id"].as_u64()?));
    let mut slots: Vec<_> = listing.as_array()?.iter().filter_map(with_its_task).collect();
    slots.sort();
    Some(slots.into_iter().map(|(_, id)| id).collect())
}

fn complete(server: &Connection, body: Value) {
    // If this fails, so will the next request, which is judged.
    _ = server.http.fetch("/completion", Some(&body), server.timeouts.reply);
}

/// A request that names its slot and shares no token with it drops the slot's state. Any other saves that in the prompt cache.
fn empty_slots(server: &Connection, slots: impl IntoIterator<Item = u64>) {
    for slot in slots {
        complete(server, json!({"prompt": unique_prompt(0), "n_predict": 1, "cache_prompt": false, "id_slot": slot}));
    }
}

/// The prompt cache would hand the NaN of `request` to the next one that begins alike. It has no API, but it gives up
/// an entry when it loads that into a slot.
fn take_from_the_prompt_cache(server: &Connection, request: &ChatRequest) {
    let mut again = request.for_one_token();
    again.options.insert("cache_prompt".into(), true.into());
    for _ in 0..MOST_CACHE_ENTRIES {
        let (parser, _) = <dyn Adapter>::transfer(&LlamaServer, server, &again);
        empty_slots(server, used_slots(server).into_iter().flatten().take(1));
        if !parser.reply.was_mostly_cached() {
            return;
        }
    }
}
