//! All that differs between kinds of server. Each default is right for a plain server with OpenAI's chat API.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use vdiag_process::{LogEvent, LogFacts, Wrapper, is_program};
use vdiag_record::{ApiRoute, Cure, ServerKind, SettingChange, SettingId, Step, Warning};

use vdiag_reply::{Judgement, ReplyParser, TransferEnd};

use crate::api::ChatApi;
use crate::connection::{Connection, Identity, Inquiry, NotReady};
use crate::exposure::Exposed;
use crate::http::Response;
use crate::local_process::LocalProcess;
use crate::setting::Setting;
use crate::{BaseUrl, Caches, ChatRequest, Error, ServerConfig, ServerDescription};

/// The name and the value of a request's option.
pub(crate) type RequestOption = (&'static str, Value);

/// A route that only one kind of server has.
pub struct Sign {
    pub(crate) path: &'static str,
    /// Whether a reply is really that server's. Some answer 200 to anything.
    pub(crate) proves_it: fn(&Value) -> bool,
    /// The field of that reply with its version.
    pub(crate) version: &'static str,
}

/// What a server says of a loaded model.
#[derive(Default)]
pub struct Residency {
    pub(crate) gpu_share: Option<f32>,
    pub(crate) context_length: Option<u64>,
}

/// What a server shows of the weights that it runs.
#[derive(Default)]
pub struct ServedWeights {
    /// All of them or none. Each is on this machine, or has its hash as its name.
    pub files: Vec<PathBuf>,
    /// Of the language model.
    pub bytes: Option<u64>,
    pub is_quantized: Option<bool>,
    /// The folder or the hub's id of a Python server's model. `files` is then empty.
    pub checkpoint: Option<String>,
}

pub trait Adapter: Sync {
    fn kind(&self) -> ServerKind;

    // Starting it.

    /// Whether `words` start this server, and it takes `--host` and `--port`.
    fn is_started_by(&self, _words: &[String]) -> bool {
        false
    }

    /// If the `words` that a user typed start this server, adds what it needs and fills in an empty `config.url`.
    fn complete_command(&self, words: &mut Vec<String>, config: &mut ServerConfig) -> Result<(), Error> {
        // Inside a container, loopback and the port are not this machine's.
        let is_in_a_container = Wrapper::of(words, &config.folder) == Some(Wrapper::ContainerEngine);
        if config.url.is_empty() && self.is_started_by(words) && !is_in_a_container {
            listen_on_loopback(words, config);
        }
        Ok(())
    }

    /// Keeps a container of this server from changing the user's files.
    fn protect_container(&self, _config: &mut ServerConfig) {}

    /// The same for a program. What it makes in `folder` is deleted once the server has stopped.
    fn protect_files(&self, _config: &mut ServerConfig, _folder: &Path) -> Result<Option<TempDir>, Error> {
        Ok(None)
    }

    /// How the names of the variables that configure it begin.
    fn variable_prefixes(&self) -> &'static [&'static str] {
        &[]
    }

    /// For a program that its app would have told where they are.
    fn find_its_libraries(&self, _config: &mut ServerConfig) {}

    /// Where there is no `LD_PRELOAD`, makes sure that this server loads the library in `folder`.
    fn let_the_tracer_in(&self, _config: &mut ServerConfig, _folder: &Path) {}

    /// Why the tracer cannot be loaded into `command`, and the way round, if that starts such a build of this server.
    fn why_untraceable(&self, _command: &[String]) -> Option<&'static str> {
        None
    }

    /// Those that a comparison changes, the cheapest to keep first, and those that override the model's files.
    fn settings(&self) -> &'static [Setting] {
        &[]
    }

    /// For each setting that its log shows, a pattern whose first group is the value.
    fn logged_settings(&self) -> &'static [(SettingId, &'static str)] {
        &[]
    }

    /// Variables that change no result. They make its log show more, and hold what it chooses by the free memory to
    /// the values in the log of its first start.
    fn variables_for_a_comparison(&self, _logged: &BTreeMap<SettingId, String>) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// `None` if it cannot put a part of the model on the GPU.
    fn with_gpu_layers(&self, _layers: u32) -> Option<SettingChange> {
        None
    }

    /// `None` unless a flag sets it.
    fn with_rope_base(&self, _base: f32) -> Option<SettingChange> {
        None
    }

    fn read_log_line(&self, _line: &str) -> Option<LogEvent> {
        None
    }

    // Recognising it.

    /// For a server that need not have OpenAI's routes. `version` is the answer to `/api/version`.
    fn identify(&self, _inquiry: &Inquiry, _version: &Response, _is_named: bool) -> Result<Option<Identity>, NotReady> {
        Ok(None)
    }

    /// For a server that its answers to `/v1/models` and `/health` give away.
    fn identify_by(
        &self,
        _inquiry: &Inquiry,
        _listing: &Response,
        _health: &Response,
    ) -> Result<Option<Identity>, NotReady> {
        Ok(None)
    }

    /// The port that `process` listens on, if it is this server.
    fn port_of(&self, process: &LocalProcess) -> Option<u16> {
        let usual = self.kind().facts().usual_port;
        self.is_started_by(&process.arguments)
            .then(|| value_of(&process.arguments, "--port").map_or(Some(usual), |port| port.parse().ok()))?
    }

    fn signs(&self) -> &'static [Sign] {
        &[]
    }

    /// Its engine and version as `--engine` takes them. `None` if either is unknown.
    fn engine(&self, server: &Connection) -> Option<String> {
        Some(format!("{}-{}", self.kind().facts().engine?, server.release()?))
    }

    /// Fills in its weights, its hardware and its settings.
    fn describe(&self, server: &Connection, _url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        description.add_weights(&listed_root(server));
        Ok(())
    }

    /// The text of a profile for `version` under its `settings`, and those that it holds. `None` if none changes anything.
    fn profile_with(
        &self,
        _settings: &BTreeMap<String, String>,
        _version: &str,
        _profile: &str,
    ) -> Option<(String, String)> {
        None
    }

    // Sending it requests.

    fn api(&self) -> ChatApi {
        ChatApi::OpenAi
    }

    /// Whether it answers with its one model, whichever a request names.
    fn ignores_the_models_name(&self, _server: &Connection) -> bool {
        false
    }

    fn option_against_thinking(&self) -> Option<RequestOption> {
        None
    }

    /// For a server that penalises repeats by default, so that its greedy reply is not the model's.
    fn option_against_penalties(&self) -> Option<RequestOption> {
        None
    }

    /// The option that keeps a prompt from being answered out of a cache.
    fn option_against_caches(&self) -> Option<RequestOption> {
        None
    }

    /// Whether it reuses a prompt that it has seen, and cannot be told not to.
    fn always_caches(&self, _server: &Connection) -> bool {
        false
    }

    /// Asks for the log-probabilities that show NaN.
    fn ask_for_logprobs(&self, request: &mut ChatRequest) {
        // A completion takes the number of alternatives.
        let is_a_completion = request.route == Some(ApiRoute::Completion)
            || request.captured.as_ref().is_some_and(|captured| captured.path(false) == "/v1/completions");
        request.options.insert("logprobs".into(), if is_a_completion { json!(1) } else { json!(true) });
    }

    /// The options with which it goes on from a last message of the assistant. `None` if it is not known to do that.
    fn options_to_continue(&self) -> Option<Vec<RequestOption>> {
        None
    }

    /// Whether `request` goes to a route that ignores the options by which a model is loaded.
    fn ignores_options_of(&self, _request: &ChatRequest) -> bool {
        false
    }

    /// Takes the last prompt out of its cache without loading the model again. Returns whether that serves for `next`.
    fn evict_the_last_prompt(&self, _server: &Connection, _next: &ChatRequest) -> bool {
        false
    }

    /// What its chat template makes of `request`.
    fn render_prompt(&self, _server: &Connection, _request: &ChatRequest) -> Option<String> {
        None
    }

    /// `command` is empty unless vdiag has started it.
    fn served_weights(&self, _server: &Connection, _url: &BaseUrl, _command: &[String]) -> ServedWeights {
        ServedWeights::default()
    }

    /// Whether it drops a token from a stream when its log-probability is NaN.
    fn drops_nan_from_streams(&self) -> bool {
        false
    }

    /// Changes what this version of the server would misread.
    fn adapt_request(&self, _server: &Connection, _request: &mut ChatRequest) {}

    /// Adds to `body` what the server needs beyond its API.
    fn adapt_body(&self, _body: &mut Value, _request: &ChatRequest) {}

    /// Has the model loaded with the options of `request`, so that loading is not taken for a hang.
    fn load(&self, _server: &Connection, _request: &ChatRequest) -> Result<(), Error> {
        Ok(())
    }

    /// Whether it says that the model has no vision.
    fn is_text_only(&self, _server: &Connection) -> bool {
        false
    }

    fn residency(&self, _server: &Connection) -> Residency {
        Residency::default()
    }

    /// A hash of the model's files.
    fn model_digest(&self, _server: &Connection) -> Option<String> {
        None
    }

    /// For a reply that ended with neither its final message nor an error.
    fn explain_silent_end(&self, _server: &Connection, _judgement: &mut Judgement) {}

    /// What it leaves a client to guess.
    fn warnings(&self, _steps: &[Step], _log: &LogFacts) -> Vec<Warning> {
        Vec::new()
    }

    // Healing it.

    fn cure(&self, _server: &Connection) -> Option<Cure> {
        self.kind().facts().cure
    }

    /// Returns whether that was possible. A server that would not load the model again by itself is told to.
    fn unload(&self, _server: &Connection) -> bool {
        false
    }

    /// Takes the `exposed` requests out of every cache that an overwriting request does not reach.
    fn forget_prompts(&self, _server: &Connection, _exposed: &Exposed) {}

    /// In tokens, for one request.
    fn context_length(&self, _server: &Connection) -> Option<u64> {
        None
    }

    /// For each part of its KV cache, the option that sends a request there.
    fn cache_parts(&self, _server: &Connection) -> Vec<RequestOption> {
        Vec::new()
    }

    /// For parts that read each other's cells, so that none can be healed while another holds NaN.
    fn refill_shared_cache(&self, _server: &Connection) {}
}

impl dyn Adapter {
    /// The option that holds a reply to a JSON schema.
    pub fn option_for_a_schema(&self, schema: Value) -> RequestOption {
        self.api().option_for_a_schema(schema)
    }

    /// The path to post `request` to, and its body.
    pub fn post(&self, model: &str, request: &ChatRequest) -> (&'static str, String) {
        let (path, mut body) = self.api().body(model, request);
        self.adapt_body(&mut body, request);
        match &request.captured {
            Some(captured) if !self.translates(request) => (path, captured.write(&body)),
            _ => (path, body.to_string()),
        }
    }

    /// Whether `request` was captured in an API that this server lacks, so that it is put into the server's own.
    pub fn translates(&self, request: &ChatRequest) -> bool {
        self.api().translates(request)
    }

    /// Ollama's own API has no place for one.
    pub fn may_take_urls(&self) -> bool {
        self.api() == ChatApi::OpenAi
    }

    /// Sends `request`, and neither judges nor remembers it.
    pub(crate) fn transfer(&self, server: &Connection, request: &ChatRequest) -> (ReplyParser, TransferEnd) {
        let mut request = request.clone();
        if let Some((name, value)) = self.option_against_caches() {
            match request.send.caches {
                Caches::Off => _ = request.options.insert(name.into(), value),
                Caches::OffUnlessCaptured if !request.is_captured() => {
                    _ = request.options.entry(name.into()).or_insert(value)
                }
                Caches::OffUnlessCaptured | Caches::Allowed => {}
            }
        }
        self.adapt_request(server, &mut request);

        let mut timeouts = server.timeouts;
        timeouts.first_token *= 1 + request.send.queued_behind;
        timeouts.reply *= 1 + request.send.queued_behind;
        let (path, body) = self.post(&server.model, &request);
        server.http.stream(path, body, timeouts, request.send)
    }
}

/// The files or the hub's id that `/v1/models` gives for the model.
pub(crate) fn listed_root(server: &Connection) -> Value {
    server.entry_in(&server.get("/v1/models").unwrap_or_default())["root"].clone()
}

/// What chat templates take to turn a model's thinking off.
pub(crate) fn thinking_off_in_the_template() -> RequestOption {
    ("chat_template_kwargs", json!({"enable_thinking": false}))
}

/// Where `words` name `program`, which may come after a wrapper such as `env` or `taskset`.
pub(crate) fn place_of(words: &[String], program: &str, subcommand: Option<&str>) -> Option<usize> {
    let is_followed = |at: usize| subcommand.is_none_or(|name| words.get(at + 1).is_some_and(|word| word == name));
    (0..words.len()).find(|&at| is_program(&words[at], program) && is_followed(at))
}

/// The last one counts.
pub(crate) fn value_of<'a>(words: &'a [String], flag: &str) -> Option<&'a str> {
    (0..words.len()).rev().find_map(|at| match words[at].strip_prefix(flag)? {
        "" => words.get(at + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

/// Unless the user has chosen an address.
pub(crate) fn listen_on_loopback(words: &mut Vec<String>, config: &mut ServerConfig) {
    let host = given_or_added(words, "--host", ServerConfig::LOOPBACK);
    let port = given_or_added(words, "--port", ServerConfig::PORT);
    config.url = format!("http://{}:{port}", in_a_url(&host));
}

fn given_or_added(words: &mut Vec<String>, flag: &str, usual: &str) -> String {
    value_of(words, flag).map(Into::into).unwrap_or_else(|| {
        words.extend([flag.into(), usual.into()]);
        usual.into()
    })
}

fn in_a_url(host: &str) -> String {
    match host {
        "0.0.0.0" => ServerConfig::LOOPBACK.into(),
        "::" => "[::1]".into(),
        _ if host.contains(':') => format!("[{host}]"),
        _ => host.into(),
    }
}
