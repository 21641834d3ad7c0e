//! One model on one server that is ready.

use std::borrow::Cow;
use std::time::Duration;

use serde_json::{Value, json};
use vdiag_record::Step;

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

/// What Ollama says of a loaded model.
#[derive(Default)]
#[non_exhaustive]
pub struct Residency {
    pub gpu_share: Option<f32>,
    pub context_length: Option<u64>,
}

/// Those of a reply's own tokens.
pub(crate) struct Logprobs {
    pub(crate) has_nan: bool,
    pub(crate) mean: f64,
    pub(crate) tokens: u32,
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

    /// Whether it is Ollama 0.30 or later, which hands its requests to a llama-server.
    pub(crate) fn wraps_llama_server(&self) -> bool {
        let numbers = self
            .version
            .iter()
            .flat_map(|version| version.split(['.', '-']))
            .map_while(|number| number.parse::<u32>().ok());
        self.dialect == Dialect::Ollama && numbers.ge([0, 30])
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
        let judgement = judge(&parser, &ending, request.most_tokens());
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
        let Some(Some(entry)) = self.loaded_entry() else { return Residency::default() };
        let sizes = entry["size_vram"].as_f64().zip(entry["size"].as_f64().filter(|&size| size > 0.0));
        Residency {
            gpu_share: sizes.map(|(on_gpu, all)| (on_gpu / all) as f32),
            context_length: entry["context_length"].as_u64(),
        }
    }

    /// Ollama's hash of the model's files.
    pub(crate) fn model_digest(&self) -> Option<String> {
        Some(self.entry_in("/api/tags")??["digest"].as_str()?.into())
    }

    pub(crate) fn loaded_entry(&self) -> Option<Option<Value>> {
        self.entry_in("/api/ps")
    }

    /// The model's entry in one of Ollama's lists. The outer `None` means that nobody knows.
    fn entry_in(&self, path: &str) -> Option<Option<Value>> {
        let listing = (self.dialect == Dialect::Ollama).then(|| self.http.fetch(path, None, SHORT_WAIT).ok())??;
        let plain = |name: &str| name.trim_end_matches(":latest").to_lowercase();
        let is_ours = |entry: &&Value| entry["name"].as_str().is_some_and(|name| plain(name) == plain(&self.model));
        Some(listing.body["models"].as_array().and_then(|all| all.iter().find(is_ours)).cloned())
    }
}
