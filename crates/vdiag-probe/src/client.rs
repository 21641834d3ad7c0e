//! One model on one server that is ready.

use std::time::Duration;

use serde_json::{Value, json};
use vdiag_record::Step;

use crate::classify::repetition;
use crate::dialect::ollama_body;
use crate::http::{Http, Response};
use crate::judge::{Ending, blames_nan, judge};
use crate::recognise::{NotReady, recognise};
use crate::refusal::{excerpt, refusal_of};
use crate::{BaseUrl, ChatRequest, Dialect, Error, Interrupt, ReplyParser, SendOptions, Timeouts};

/// For requests that run no model.
const SHORT_WAIT: Duration = Duration::from_secs(10);

/// What Ollama says of a loaded model.
#[derive(Default)]
#[non_exhaustive]
pub struct Residency {
    pub gpu_share: Option<f32>,
    pub context_length: Option<u64>,
}

pub struct Client {
    http: Http,
    timeouts: Timeouts,
    dialect: Dialect,
    version: Option<String>,
    offered: Vec<String>,
    model: String,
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
        let http = Http::new(url.clone(), key, interrupt.clone())?;
        let identity = interrupt.wait_for(timeouts.startup, || {
            match recognise(&http, dialect, SHORT_WAIT.min(timeouts.startup)) {
                Ok(identity) => Ok(Some(identity)),
                Err(NotReady::WrongKey) => {
                    Err(Error::NotReady("the server wants another API key; set VDIAG_API_KEY".into()))
                }
                Err(NotReady::Loading) => still_starting().map(|_| None),
                Err(NotReady::Silent(_)) if still_starting()? => Ok(None),
                Err(NotReady::Silent(why)) => Err(Error::NotReady(format!("no server answers at {url} ({why})"))),
            }
        })?;
        let late = || Error::NotReady(format!("the server was not ready within {:?}", timeouts.startup));
        let identity = identity.ok_or_else(late)?;
        Ok(Self {
            http,
            timeouts,
            dialect: identity.dialect,
            version: identity.version,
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
        let body = ollama_body(&self.model, request);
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
        let (parser, ending) = self.stream(&self.dialect.chat_body(&self.model, request), request.send);
        let judgement = judge(&parser, &ending, request.most_tokens());
        let texts = [&parser.reply.text, &parser.reply.thinking];
        Step {
            outcome: judgement.outcome,
            reason: judgement.reason,
            repetition: texts.iter().zip(&parser.piece_ends).find_map(|(text, ends)| repetition(text, ends)),
            refusal: refusal_of(&parser.reply, &parser.leftover),
            reply: Some(parser.reply),
            ..request.unsent()
        }
    }

    /// Whether the first token's log-probability is NaN. `None` if the server does not say.
    pub(crate) fn starts_with_nan(&self, request: &ChatRequest) -> Option<bool> {
        let mut body = self.body_for_one_token(request);
        body["logprobs"] = json!(true);
        if self.dialect == Dialect::Ollama {
            // In a stream Ollama drops the line that it cannot encode, and says nothing.
            body["stream"] = json!(false);
        }
        let (parser, _) = self.stream(&body, SendOptions::default());
        if parser.reply.error.as_deref().is_some_and(blames_nan) { Some(true) } else { parser.nan_logprob }
    }

    pub(crate) fn count_prompt(&self, request: &ChatRequest) -> Option<u64> {
        let (parser, _) = self.stream(&self.body_for_one_token(request), SendOptions::default());
        parser.reply.prompt_tokens
    }

    fn body_for_one_token(&self, request: &ChatRequest) -> Value {
        const LIMITS: [&str; 4] = ["num_predict", "n_predict", "max_tokens", "max_completion_tokens"];
        let mut request = ChatRequest { max_tokens: 1, send: SendOptions::default(), ..request.clone() };
        request.options.retain(|name, _| !LIMITS.contains(&name.as_str()));
        self.dialect.chat_body(&self.model, &request)
    }

    fn stream(&self, body: &Value, options: SendOptions) -> (ReplyParser, Ending) {
        let turns = 1 + options.queued_behind;
        let timeouts = Timeouts {
            first_token: self.timeouts.first_token * turns,
            reply: self.timeouts.reply * turns,
            ..self.timeouts
        };
        self.http.stream(self.dialect.chat_path(), body, timeouts, options.hang_up_after)
    }

    pub fn residency(&self) -> Residency {
        let Some(Some(entry)) = self.loaded_entry() else { return Residency::default() };
        let sizes = entry["size_vram"].as_f64().zip(entry["size"].as_f64().filter(|&size| size > 0.0));
        Residency {
            gpu_share: sizes.map(|(on_gpu, all)| (on_gpu / all) as f32),
            context_length: entry["context_length"].as_u64(),
        }
    }

    /// Unloads the model, and waits until it is gone. Returns whether that was possible.
    pub fn unload(&self) -> bool {
        let body = json!({"model": self.model, "keep_alive": 0});
        let asked = || {
            self.http
                .fetch("/api/generate", Some(&body), self.timeouts.startup)
                .is_ok_and(|response| response.status == 200)
        };
        // Ollama answers at once, while the poisoned runner still lives.
        let gone = || Ok((self.loaded_entry() == Some(None)).then_some(()));
        let limit = self.timeouts.startup.min(3 * SHORT_WAIT);
        self.dialect == Dialect::Ollama && asked() && matches!(self.http.interrupt.wait_for(limit, gone), Ok(Some(())))
    }

    /// The model's entry among those that Ollama has loaded. The outer `None` means that nobody knows.
    fn loaded_entry(&self) -> Option<Option<Value>> {
        let listing =
            (self.dialect == Dialect::Ollama).then(|| self.http.fetch("/api/ps", None, SHORT_WAIT).ok())??;
        let plain = |name: &str| name.trim_end_matches(":latest").to_lowercase();
        let is_ours = |entry: &&Value| entry["name"].as_str().is_some_and(|name| plain(name) == plain(&self.model));
        Some(listing.body["models"].as_array().and_then(|all| all.iter().find(is_ours)).cloned())
    }
}
