//! One model on one server that is ready.

use std::borrow::Cow;
use std::time::Duration;

use serde_json::{Value, json};
use vdiag_record::{Outcome, Step};

use crate::classify::{Judgement, repetition};
use crate::dialect::{ollama_body, with_image_markers};
use crate::exposure::Exposure;
use crate::http::{Http, Response};
use crate::judge::{Ending, judge};
use crate::recognise::{NotReady, recognise};
use crate::refusal::{ServerError, blames_nan, excerpt};
use crate::{BaseUrl, Caches, ChatRequest, Dialect, Error, Interrupt, ReplyParser, Timeouts};

/// For requests that run no model.
pub(crate) const SHORT_WAIT: Duration = Duration::from_secs(10);
pub(crate) const WRONG_KEY: &str = "the server wants another API key; set VDIAG_API_KEY";
const DROPPED_ERROR: &str = "this Ollama drops its runner's errors in mid-reply, so only its log has the cause";

/// What Ollama says of a loaded model.
#[derive(Default)]
pub struct Residency {
    pub gpu_share: Option<f32>,
    pub context_length: Option<u64>,
}

/// Whether Ollama has the model in memory.
#[derive(PartialEq)]
pub(crate) enum ModelState {
    /// With its entry in `/api/ps`.
    Loaded(Value),
    Unloaded,
    Unknown,
}

/// Those of a reply's own tokens.
pub(crate) struct Logprobs {
    pub(crate) has_nan: bool,
    pub(crate) mean: f64,
    pub(crate) tokens: u32,
}

/// Whether that version of Ollama hands its requests to a llama-server, as they do from 0.30.
pub fn wraps_llama_server(version: &str) -> bool {
    version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge([0, 30])
}

pub struct Client {
    pub(crate) http: Http,
    pub(crate) timeouts: Timeouts,
    pub(crate) exposure: Exposure,
    dialect: Dialect,
    version: Option<String>,
    pub(crate) self_description: Value,
    pub(crate) wants_a_key: bool,
    offered: Vec<String>,
    pub(crate) model: String,
}

impl Client {
    /// Waits until the server is ready. While nothing answers, `still_starting` says whether to wait on.
    pub fn connect(
        url: &BaseUrl,
        dialect: Option<Dialect>,
        key: Option<String>,
        timeouts: Timeouts,
        interrupt: &Interrupt,
        still_starting: &mut dyn FnMut() -> Result<bool, Error>,
    ) -> Result<Self, Error> {
        let open = |url| Http::new(url, key.clone(), interrupt.clone());
        Self::connect_by(&open, url, dialect, timeouts, still_starting)
    }

    pub(crate) fn connect_by(
        open: &dyn Fn(BaseUrl) -> Result<Http, Error>,
        url: &BaseUrl,
        dialect: Option<Dialect>,
        timeouts: Timeouts,
        still_starting: &mut dyn FnMut() -> Result<bool, Error>,
    ) -> Result<Self, Error> {
        let mut http = open(url.clone())?;
        let identity = http.interrupt.wait_for(timeouts.startup, || {
            match recognise(&http, dialect, SHORT_WAIT.min(timeouts.startup)) {
                Ok(identity) => Ok(Some(identity)),
                Err(NotReady::WrongKey) => Err(Error::NotReady(WRONG_KEY.into())),
                Err(NotReady::Loading) => still_starting().map(|_| None),
                Err(NotReady::Silent(_)) if still_starting()? => Ok(None),
                Err(NotReady::Silent(why)) => Err(Error::NotReady(format!("no server answers at {url} ({why})"))),
            }
        })?;
        let late = || Error::NotReady(format!("the server was not ready within {:?}", timeouts.startup));
        let mut identity = identity.ok_or_else(late)?;
        if let Some(above) = url.above_api().filter(|_| identity.models.is_empty()) {
            let other = open(above)?;
            if let Some(found) = recognise(&other, dialect, SHORT_WAIT).ok().filter(|found| !found.models.is_empty()) {
                (http, identity) = (other, found);
            }
        }
        Ok(Self {
            http,
            timeouts,
            exposure: Exposure::default(),
            dialect: identity.dialect,
            version: identity.version,
            self_description: identity.self_description,
            wants_a_key: identity.wants_a_key,
            offered: identity.models,
            model: String::new(),
        })
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// The version that the server claims.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Chooses the model for all later requests: the one named, or else the only one there is.
    pub fn choose_model(&mut self, named: Option<&str>) -> Result<&str, Error> {
        self.model = match (named, self.offered.as_slice()) {
            (Some(named), _) => named.into(),
            (None, [only]) => only.clone(),
            (None, []) if self.dialect != Dialect::Ollama => "default".into(),
            (None, []) => return Err(Error::Model("the server has no models".into())),
            (None, all) => {
                return Err(Error::Model(format!(
                    "name a model (--served-model, or model in [server]): {}",
                    excerpt(&all.join(", "))
                )));
            }
        };
        Ok(&self.model)
    }

    /// Whether Ollama says that the model has no vision.
    pub fn is_text_only(&self) -> bool {
        let shown = || self.http.fetch("/api/show", Some(&json!({"model": self.model})), SHORT_WAIT).ok();
        let lacks_vision =
            |shown: Response| shown.body["capabilities"].as_array().is_some_and(|all| !all.contains(&json!("vision")));
        self.dialect == Dialect::Ollama && shown().is_some_and(lacks_vision)
    }

    pub(crate) fn require_vision(&self) -> Result<(), Error> {
        if self.is_text_only() {
            let model = &self.model;
            return Err(Error::Model(format!("{model} takes no images: Ollama would drop them and make up an answer")));
        }
        Ok(())
    }

    /// Has Ollama load the model with the options of `request`.
    pub(crate) fn load_for(&self, request: &ChatRequest) -> Result<(), Error> {
        if self.dialect != Dialect::Ollama {
            return Ok(());
        }
        let body = ollama_body(&self.model, &request.plain_control(None, ""));
        let why = match self.http.fetch("/api/generate", Some(&body), self.timeouts.startup) {
            Ok(Response { status: 500.., body, .. }) => excerpt(body["error"].as_str().unwrap_or("the server failed")),
            // Any other refusal comes again with the first chat, and is explained there.
            Ok(_) => return Ok(()),
            Err(Ending::Interrupted) => return Err(Error::Interrupted),
            Err(Ending::Unreachable(why) | Ending::Broken(why)) => why,
            Err(_) => format!("it took over {:?}", self.timeouts.startup),
        };
        Err(Error::Model(format!("the model does not load ({why})")))
    }

    pub(crate) fn chat(&self, request: &ChatRequest) -> Step {
        self.chat_with_logprobs(request).0
    }

    /// Also gives what the log-probabilities say, if the request's options ask for them.
    pub(crate) fn chat_with_logprobs(&self, request: &ChatRequest) -> (Step, Logprobs) {
        let (parser, judgement) = self.stream(request);
        let texts = [&parser.reply.text, &parser.reply.thinking];
        let (sum, tokens) = parser.logprobs;
        let logprobs =
            Logprobs { has_nan: parser.nan_logprob == Some(true), mean: sum / f64::from(tokens.max(1)), tokens };
        let step = Step {
            outcome: judgement.outcome,
            reason: judgement.reason,
            repetition: texts.iter().zip(&parser.piece_ends).find_map(|(text, ends)| repetition(text, ends)),
            refusal: ServerError::of(&parser).map(|error| error.refusal()),
            reply: Some(parser.reply),
            ..request.unsent()
        };
        (step, logprobs)
    }

    /// Whether the first token's log-probability is NaN. `None` if the server does not say.
    pub(crate) fn starts_with_nan(&self, request: &ChatRequest) -> Option<bool> {
        let mut request = self.with_logprobs(request.for_one_token());
        if self.dialect == Dialect::Ollama {
            // In a stream Ollama drops the line that it cannot encode, and says nothing.
            request.options.insert("stream".into(), json!(false));
        }
        let (parser, _) = self.stream(&request);
        if parser.reply.error.as_deref().is_some_and(blames_nan) { Some(true) } else { parser.nan_logprob }
    }

    /// `request`, asking for what shows NaN on this server.
    pub(crate) fn with_logprobs(&self, mut request: ChatRequest) -> ChatRequest {
        request.options.insert("logprobs".into(), json!(true));
        if self.dialect == Dialect::Ollama {
            request.options.insert("top_logprobs".into(), json!(3));
        }
        request
    }

    pub(crate) fn wraps_llama_server(&self) -> bool {
        self.dialect == Dialect::Ollama && self.version().is_some_and(wraps_llama_server)
    }

    /// What this server needs beyond its API to treat `request` as it is meant.
    fn adapted<'a>(&self, request: &'a ChatRequest) -> Cow<'a, ChatRequest> {
        let mut adapted = Cow::Borrowed(request);
        let may_use_a_cache = match request.send.caches {
            Caches::Allowed => true,
            Caches::OffUnlessCaptured => request.is_captured(),
            Caches::Off => false,
        };
        if let Some((name, value)) = self.dialect.option_against_caches() {
            let is_the_users_choice = request.send.caches != Caches::Off && request.options.contains_key(name);
            if !may_use_a_cache && !is_the_users_choice {
                adapted.to_mut().options.insert(name.into(), value);
            }
        }
        if self.wraps_llama_server() && !request.is_captured() {
            adapted.to_mut().messages.iter_mut().for_each(with_image_markers);
        }
        adapted
    }

    pub(crate) fn count_prompt(&self, request: &ChatRequest) -> Option<u64> {
        let (parser, _) = self.stream(&request.for_one_token());
        parser.reply.prompt_tokens
    }

    fn stream(&self, request: &ChatRequest) -> (ReplyParser, Judgement) {
        let (parser, ending) = self.transfer(request);
        let mut judgement = judge(&parser, &ending, request.most_tokens());
        let has_just_ended = ending == Ending::Clean && !parser.finished && parser.reply.error.is_none();
        if self.wraps_llama_server() && has_just_ended && judgement.outcome == Outcome::Crash {
            judgement.reason = judgement.reason.map(|reason| format!("{reason}; {DROPPED_ERROR}"));
        }
        self.exposure.note(request, &parser, &ending, judgement.outcome);
        (parser, judgement)
    }

    /// Sends `request`, and neither judges nor remembers it.
    pub(crate) fn transfer(&self, request: &ChatRequest) -> (ReplyParser, Ending) {
        let turns = 1 + request.send.queued_behind;
        let timeouts = Timeouts {
            first_token: self.timeouts.first_token * turns,
            reply: self.timeouts.reply * turns,
            ..self.timeouts
        };
        let (path, body) = self.dialect.post(&self.model, &self.adapted(request));
        self.http.stream(path, body, timeouts, request.send.hang_up_after)
    }

    pub fn residency(&self) -> Residency {
        let ModelState::Loaded(entry) = self.model_state() else { return Residency::default() };
        let sizes = entry["size_vram"].as_f64().zip(entry["size"].as_f64().filter(|&size| size > 0.0));
        Residency {
            gpu_share: sizes.map(|(on_gpu, all)| (on_gpu / all) as f32),
            context_length: entry["context_length"].as_u64(),
        }
    }

    /// Ollama's hash of the model's files.
    pub(crate) fn model_digest(&self) -> Option<String> {
        let entry = self.ollama_list("/api/tags")?.into_iter().find(|entry| self.has_our_name(entry))?;
        Some(entry["digest"].as_str()?.into())
    }

    pub(crate) fn model_state(&self) -> ModelState {
        let Some(loaded) = self.ollama_list("/api/ps") else { return ModelState::Unknown };
        // Models with the same weights share a runner, which keeps the name that it was first loaded by.
        let with_our_weights = || {
            let ours = self.model_blob(&self.model)?;
            loaded
                .iter()
                .find(|entry| entry["name"].as_str().and_then(|name| self.model_blob(name)).as_ref() == Some(&ours))
        };
        match loaded.iter().find(|entry| self.has_our_name(entry)) {
            None if loaded.is_empty() => ModelState::Unloaded,
            named => named.or_else(with_our_weights).cloned().map_or(ModelState::Unloaded, ModelState::Loaded),
        }
    }

    /// The path of the language model's file, which is the first in its Modelfile.
    fn model_blob(&self, model: &str) -> Option<String> {
        let shown = self.http.fetch("/api/show", Some(&json!({"model": model})), SHORT_WAIT).ok()?;
        shown.body["modelfile"].as_str()?.lines().find_map(|line| line.strip_prefix("FROM ")).map(Into::into)
    }

    /// `None` if the server is not Ollama, or does not answer.
    fn ollama_list(&self, path: &str) -> Option<Vec<Value>> {
        if self.dialect != Dialect::Ollama {
            return None;
        }
        let listing = self.http.fetch(path, None, SHORT_WAIT).ok()?;
        Some(listing.body["models"].as_array().cloned().unwrap_or_default())
    }

    fn has_our_name(&self, entry: &Value) -> bool {
        let plain = |name: &str| name.trim_end_matches(":latest").to_lowercase();
        entry["name"].as_str().is_some_and(|name| plain(name) == plain(&self.model))
    }
}
