//! Ollama, in its native API.

mod app;
mod store;
mod variations;

use self::store::Contents;
use vdiag_system::has_no_gpu;

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use vdiag_process::{LogEvent, LogFacts, Program, Wrapper};
use vdiag_record::{Outcome, Reason, ServerKind, SettingChange, SettingId, Step, Warning, excerpt};

use vdiag_reply::{Judgement, TransferEnd};

use crate::adapter::{RequestOption, Residency, ServedWeights, place_of};
use crate::api::{ChatApi, ollama_body};
use crate::connection::{Connection, Identity, Inquiry, NotReady, SHORT_WAIT, items, texts_of};
use crate::http::Response;
use crate::local_process::LocalProcess;
use crate::machine::first_gpu;
use crate::setting::Setting;
use crate::{Adapter, BaseUrl, ChatRequest, Error, Message, MessagePart, ServerConfig, ServerDescription};

pub(super) struct Ollama;

/// Whether Ollama has the model in memory.
#[derive(PartialEq)]
enum ModelState {
    /// With its entry in `/api/ps`.
    Loaded(Value),
    Unloaded,
    Unknown,
}

/// Whether that version hands its requests to a llama-server, as they do from 0.30.
pub fn wraps_llama_server(version: &str) -> bool {
    version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge([0, 30])
}

/// The words before `serve`, if the command is `ollama serve`.
pub fn program_in(command: &[String]) -> Option<&[String]> {
    place_of(command, "ollama", Some("serve")).map(|at| &command[..=at])
}

impl Adapter for Ollama {
    fn kind(&self) -> ServerKind {
        ServerKind::Ollama
    }

    fn settings(&self) -> &'static [Setting] {
        &variations::SETTINGS
    }

    fn logged_settings(&self) -> &'static [(SettingId, &'static str)] {
        &variations::IN_THE_LOG
    }

    fn with_gpu_layers(&self, layers: u32) -> Option<SettingChange> {
        Some(SettingChange { options: [("num_gpu".into(), layers.into())].into(), ..SettingChange::default() })
    }

    fn options_to_continue(&self) -> Option<Vec<RequestOption>> {
        Some(Vec::new())
    }

    fn ignores_options_of(&self, request: &ChatRequest) -> bool {
        request.captured.as_ref().is_some_and(|captured| !captured.path(true).starts_with("/api/"))
    }

    /// An idle runner gives its first slot to a prompt that no slot has. Only unloading clears its cache of images.
    fn evict_the_last_prompt(&self, server: &Connection, next: &ChatRequest) -> bool {
        if is_a_wrapper(server) || next.images().next().is_some() {
            return false;
        }
        let mut body = ollama_body(&server.model, &with_its_runner(next));
        body["prompt"] = "0".into();
        body["raw"] = true.into();
        server.accepts("/api/generate", body)
    }

    /// A release that lacks the option writes one token.
    fn render_prompt(&self, server: &Connection, request: &ChatRequest) -> Option<String> {
        let mut body = self.api().chat_body(&server.model, &request.limited_to(1));
        body["stream"] = false.into();
        body["_debug_render_only"] = true.into();
        let response = server.http.fetch("/api/chat", Some(&body), server.timeouts.reply).ok()?;
        Some(response.body["_debug_info"]["rendered_template"].as_str()?.into())
    }

    fn served_weights(&self, server: &Connection, _url: &BaseUrl, _command: &[String]) -> ServedWeights {
        let shown = show(server, &server.model).map(|shown| shown.body).unwrap_or_default();
        let stored = server.get("/api/tags").unwrap_or_default();
        let stored_as = shown["details"]["quantization_level"].as_str().filter(|name| !["", "unknown"].contains(name));
        ServedWeights {
            files: blobs_in(&shown).into_iter().map(Into::into).collect(),
            bytes: items(&stored["models"])
                .find(|entry| has_our_name(server, entry))
                .and_then(|entry| entry["size"].as_u64()),
            is_quantized: stored_as.map(|name| !["F32", "F16", "BF16"].contains(&name)),
            checkpoint: None,
        }
    }

    /// From 0.30 it gives its runner a GPU's backend in `GGML_BACKEND_PATH`, and so only the working directory is left.
    fn let_the_tracer_in(&self, config: &mut ServerConfig, folder: &Path) {
        let launch = config.launch();
        if let Some(Program::Command(words)) = &mut config.program
            && cfg!(windows)
            && place_of(words, "ollama", Some("serve")) == Some(0)
            && let Ok(program) = std::path::absolute(launch.locate(&words[0]))
        {
            (words[0], config.folder) = (program.display().to_string(), folder.into());
        }
    }

    fn complete_command(&self, words: &mut Vec<String>, config: &mut ServerConfig) -> Result<(), Error> {
        if program_in(words).is_none() {
            return Ok(());
        }
        // As it starts, Ollama deletes the blobs that it does not know, which another release may be using.
        config.env.entry("OLLAMA_NOPRUNE".into()).or_insert(Some("1".into()));
        if !config.url.is_empty() {
            return Ok(());
        }
        let address = format!("{}:{}", ServerConfig::LOOPBACK, ServerConfig::PORT);
        config.url = format!("http://{address}");
        config.env.entry("OLLAMA_HOST".into()).or_insert(Some(address));

        let keeps_the_environment = words.iter().any(|word| word == "-E" || word.starts_with("--preserve-env"));
        if Wrapper::of(words, &config.folder) == Some(Wrapper::Sudo) && !keeps_the_environment {
            return Err(Error::invalid(
                "sudo drops the variables that give Ollama its port, spare its store and load any tracer. Leave \
                 sudo out of the server's command, and run vdiag itself as that user",
            ));
        }
        Ok(())
    }

    /// A `setup` is there to fill the store.
    fn protect_container(&self, config: &mut ServerConfig) {
        if let Some(Program::Container(container)) = &mut config.program
            && container.image.contains("ollama")
            && config.setup.is_empty()
        {
            store::mount_read_only(container, &config.env);
        }
    }

    fn protect_files(&self, config: &mut ServerConfig, folder: &Path) -> Result<Option<TempDir>, Error> {
        let launch = config.launch();
        let Some(Program::Command(words)) = &mut config.program else { return Ok(None) };
        let contents = match (config.has_an_empty_store, config.setup.is_empty()) {
            (true, _) => Contents::Nothing,
            (false, true) => Contents::Links,
            (false, false) => Contents::LinksBeforeASetup,
        };
        let redirected = store::redirect(words, &launch, contents, folder);
        let store = redirected.map_err(|reason| vdiag_process::Error::Spawn { program: "Ollama".into(), reason })?;
        if let Some(store) = &store {
            config.program_env.insert(store::VARIABLE.into(), store.path().display().to_string());
        }
        Ok(store)
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["OLLAMA_"]
    }

    fn read_log_line(&self, line: &str) -> Option<LogEvent> {
        let has = |marks: &[&str]| marks.iter().any(|mark| line.contains(mark));
        if has(&["msg=\"server config\"", "Listening on "]) {
            Some(LogEvent::ServerStarts)
        } else if has(&["msg=\"starting runner\"", "msg=\"starting llama server\""]) {
            Some(LogEvent::LoadsAModel)
        } else if has(&["disabling multimodal projector offload"]) {
            Some(LogEvent::TowerKeptOnTheCpu)
        } else if has(&["invalid option provided"]) {
            let option = line.split_once(" option=")?.1.split_whitespace().next()?;
            Some(LogEvent::IgnoredOption(excerpt(option.trim_matches('"'))))
        } else {
            has(&["truncating input prompt"]).then_some(LogEvent::PromptCut)
        }
    }

    fn identify(&self, inquiry: &Inquiry, version: &Response, is_named: bool) -> Result<Option<Identity>, NotReady> {
        let version = version.claimed_version();
        if version.is_none() && !is_named {
            return Ok(None);
        }
        let loaded = texts_of(&inquiry.get("/api/ps")?.body["models"], "name");
        let stored = inquiry.get("/api/tags")?;
        if stored.wants_a_key() {
            return Err(NotReady::WrongKey);
        }
        let models = if loaded.len() == 1 { loaded } else { texts_of(&stored.body["models"], "name") };
        Ok(Some(Identity { version, models, ..Identity::default() }))
    }

    /// It has the model loaded if nothing else tells where that runs.
    fn port_of(&self, process: &LocalProcess) -> Option<u16> {
        app::port_of(process)
    }

    fn describe(&self, server: &Connection, url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        let model = &server.model;
        let (status, shown) = show(server, model).map(|shown| (shown.status, shown.body)).unwrap_or_default();
        if status == 404 && shown["error"].to_string().contains(model) {
            return Err(Error::invalid(format!("the server has no model {model}")));
        }
        description.is_text_only = lacks_vision(&shown);
        description.weights = blobs_in(&shown);
        description.weights.reverse();
        description.quantization = shown["details"]["quantization_level"].as_str().map(Into::into);

        if url.is_local() {
            app::describe(url.port(), description);
        }
        let is_here = url.is_local() && description.weights.iter().any(|file| Path::new(file).is_file());
        let mut gpu_share = self.residency(server).gpu_share;
        if gpu_share.is_none() && !(is_here && has_no_gpu()) {
            self.load(server, &ChatRequest::new("load", None, "", 1))?;
            description.notes.push(format!("Ollama was asked to load {model}, to see where it runs."));
            gpu_share = self.residency(server).gpu_share;
        }
        description.hardware = match gpu_share {
            Some(0.0) => Some(("cpu".into(), "Ollama has none of the model on a GPU".into())),
            None if is_here && has_no_gpu() => Some(("cpu".into(), "this machine has no GPU".into())),
            _ if is_here => first_gpu().map(|name| (name, "it is this machine's GPU".into())),
            _ => None,
        };
        if let Some(share) = gpu_share.filter(|share| *share > 0.0 && *share < 1.0) {
            description.notes.push(format!(
                "Only {:.0}% of the model is on the GPU, and Ollama then often runs the tower on the CPU. Try --emulate cpu too.",
                share * 100.0
            ));
        }
        Ok(())
    }

    fn api(&self) -> ChatApi {
        ChatApi::Ollama
    }

    fn option_against_thinking(&self) -> Option<RequestOption> {
        Some(("think", json!(false)))
    }

    fn option_against_penalties(&self) -> Option<RequestOption> {
        Some(("repeat_penalty", json!(1)))
    }

    fn always_caches(&self, server: &Connection) -> bool {
        is_a_wrapper(server)
    }

    /// From 0.30 it writes NaN as 0, which only the alternatives give away.
    fn ask_for_logprobs(&self, request: &mut ChatRequest) {
        if request.route.is_some() {
            return;
        }
        request.options.extend([("logprobs".into(), json!(true)), ("top_logprobs".into(), json!(3))]);
    }

    fn drops_nan_from_streams(&self) -> bool {
        true
    }

    fn adapt_request(&self, server: &Connection, request: &mut ChatRequest) {
        if is_a_wrapper(server) && !request.is_captured() {
            request.messages.iter_mut().for_each(with_image_markers);
        }
    }

    fn load(&self, server: &Connection, request: &ChatRequest) -> Result<(), Error> {
        let body = ollama_body(&server.model, &request.plain_control(None, ""));
        let why = match server.http.fetch("/api/generate", Some(&body), server.timeouts.startup) {
            Ok(Response { status: 500.., body, .. }) => excerpt(body["error"].as_str().unwrap_or("the server failed")),
            // Any other refusal comes again with the first chat, and is explained there.
            Ok(_) => return Ok(()),
            Err(TransferEnd::Interrupted) => return Err(Error::Interrupted),
            Err(TransferEnd::Unreachable(why) | TransferEnd::Broken(why)) => why,
            Err(_) => format!("it took over {:?}", server.timeouts.startup),
        };
        Err(Error::Invalid(Reason::ModelDoesNotLoad.quoting(why)))
    }

    fn is_text_only(&self, server: &Connection) -> bool {
        show(server, &server.model).is_some_and(|shown| lacks_vision(&shown.body))
    }

    fn residency(&self, server: &Connection) -> Residency {
        let ModelState::Loaded(entry) = model_state(server) else { return Residency::default() };
        let sizes = entry["size_vram"].as_f64().zip(entry["size"].as_f64().filter(|&size| size > 0.0));
        Residency {
            gpu_share: sizes.map(|(on_gpu, all)| (on_gpu / all) as f32),
            context_length: entry["context_length"].as_u64(),
        }
    }

    fn model_digest(&self, server: &Connection) -> Option<String> {
        let stored = server.get("/api/tags")?;
        Some(items(&stored["models"]).find(|entry| has_our_name(server, entry))?["digest"].as_str()?.into())
    }

    fn explain_silent_end(&self, server: &Connection, judgement: &mut Judgement) {
        if is_a_wrapper(server) && judgement.outcome == Outcome::Crash {
            judgement.reason = judgement.reason.take().map(|reason| reason.and(Reason::RunnerErrorDropped));
        }
    }

    fn warnings(&self, steps: &[Step], log: &LogFacts) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let has_no_error = |step: &Step| step.reply.as_ref().is_some_and(|reply| reply.error.is_none());
        if steps.iter().any(|step| step.outcome == Outcome::Crash && has_no_error(step))
            && let Some(error) = log.request_errors.first()
        {
            warnings.push(Warning::RunnerErrorDropped { error: error.clone() });
        }
        let marks = ["manifests-v2", "read-only"];
        let is_in_the_log = log.tail.iter().any(|line| marks.iter().all(|mark| line.contains(mark)));
        if is_in_the_log || steps.iter().any(|step| marks.iter().all(|mark| step.why().quotes(mark))) {
            warnings.push(Warning::ReadOnlyStore);
        }
        warnings
    }

    fn unload(&self, server: &Connection) -> bool {
        // Ollama answers at once, while the poisoned runner still lives.
        let limit = server.timeouts.startup.min(3 * SHORT_WAIT);
        server.accepts("/api/generate", json!({"model": server.model, "keep_alive": 0}))
            && server.waits_until(limit, || model_state(server) == ModelState::Unloaded)
    }
}

/// A request for one whole token, which the runner of `request` serves.
fn with_its_runner(request: &ChatRequest) -> ChatRequest {
    let mut short = request.plain_control(None, "").limited_to(1);
    short.options.retain(|name, _| !name.contains("logprobs"));
    short.options.insert("stream".into(), false.into());
    short
}

fn is_a_wrapper(server: &Connection) -> bool {
    server.identity.version.as_deref().is_some_and(wraps_llama_server)
}

fn show(server: &Connection, model: &str) -> Option<Response> {
    server.http.fetch("/api/show", Some(&json!({"model": model})), SHORT_WAIT).ok()
}

fn lacks_vision(shown: &Value) -> bool {
    shown["capabilities"].as_array().is_some_and(|all| !all.contains(&json!("vision")))
}

/// The files of a model, with the language model's first.
fn blobs_in(shown: &Value) -> Vec<String> {
    // They come before the template and the system prompt, which may hold any line.
    let lines = shown["modelfile"].as_str().unwrap_or_default().lines();
    let head = lines.take_while(|line| line.is_empty() || line.starts_with('#') || line.starts_with("FROM "));
    head.filter_map(|line| Some(line.strip_prefix("FROM ")?.trim().to_owned())).collect()
}

fn has_our_name(server: &Connection, entry: &Value) -> bool {
    let plain = |name: &str| name.trim_end_matches(":latest").to_lowercase();
    entry["name"].as_str().is_some_and(|name| plain(name) == plain(&server.model))
}

fn model_state(server: &Connection) -> ModelState {
    let Some(listing) = server.get("/api/ps") else { return ModelState::Unknown };
    let loaded = || items(&listing["models"]);
    if loaded().next().is_none() {
        return ModelState::Unloaded;
    }
    // Models with the same weights share a runner, which keeps the name that it was first loaded by.
    let first_blob = |model: &str| blobs_in(&show(server, model)?.body).into_iter().next();
    let with_our_weights = || {
        let ours = first_blob(&server.model)?;
        loaded().find(|entry| entry["name"].as_str().and_then(first_blob).as_ref() == Some(&ours))
    };
    let entry = loaded().find(|entry| has_our_name(server, entry)).or_else(with_our_weights);
    entry.cloned().map_or(ModelState::Unloaded, ModelState::Loaded)
}

/// Makes one Ollama message of one that has text before an image.
///
/// A model's own template, which Ollama uses from 0.30, may refuse two messages of one role in a row. It gets the text
/// first and the images after it. Under Ollama's templates each image takes the place of its marker.
fn with_image_markers(message: &mut Message) {
    if message.parts.iter().rev().skip(1).all(|part| matches!(part, MessagePart::Image(_))) {
        return;
    }
    let words = message.parts.iter().map(|part| if let MessagePart::Text(text) = part { text } else { "[img]" });
    let text = words.collect::<Vec<_>>().join("\n");
    message.parts.retain(|part| matches!(part, MessagePart::Image(_)));
    message.parts.push(MessagePart::Text(text));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ChatImage;

    #[test]
    fn text_before_an_image_stays_in_one_message() {
        let image = ChatImage::red_circle().unwrap();
        let mut request = ChatRequest::new("chat", Some(image.clone()), "Equal?", 5);
        let message = &mut request.messages[0];
        message.parts.splice(0..0, [MessagePart::Text("Look:".into()), MessagePart::Image(image.clone())]);
        with_image_markers(message);
        let joined = json!([{"role": "user", "content": "Look:\n[img]\n[img]\nEqual?", "images": [image.base64(), image.base64()]}]);
        assert_eq!(ChatApi::Ollama.chat_body("eye", &request)["messages"], joined);
    }
}
