//! Waits for a server, sends it requests and judges the replies.

use std::time::{Duration, Instant};

use serde_json::json;
use vdiag_process::Interrupt;
use vdiag_record::{ApiRoute, Cure, Outcome, Reason, Step, Worded, excerpt};
use vdiag_reply::{Judgement, ReplyParser, ServerError, TransferEnd, blames_nan, judge, repetition};

use crate::api::ChatApi;
use crate::connection::{Connection, Inquiry, NotReady, SHORT_WAIT};
use crate::exposure::Exposure;
use crate::http::Http;
use crate::recognise::recognise;
use crate::start::StartedServer;
use crate::{Adapter, BaseUrl, ChatRequest, Error, ServerConfig, ServerDescription, servers};

const NOT_IMPLEMENTED: u16 = 501;

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) server: Connection,
    pub(crate) adapter: &'static dyn Adapter,
    pub(crate) exposure: Exposure,
}

/// How long to wait while nothing answers at a server's address.
pub(crate) struct Wait<'a> {
    pub(crate) patience: Duration,
    /// The wait ends if this exits.
    pub(crate) process: Option<&'a mut StartedServer>,
}

/// Those of a reply's own tokens.
pub(crate) struct Logprobs {
    pub(crate) has_nan: bool,
    pub(crate) mean: f64,
    pub(crate) tokens: u32,
}

/// Asks a running server what a prediction needs to know. No image is sent.
pub fn describe_server(config: &ServerConfig) -> Result<ServerDescription, Error> {
    config.check()?;
    let mut client =
        Client::connect(config, &[], &Interrupt::default(), Wait { patience: Duration::ZERO, process: None })?;
    if client.server.identity.wants_a_key {
        return Err(Error::WrongKey);
    }
    client.choose_model(config.model.as_deref())?;
    let Client { server, adapter, .. } = client;
    let kind = adapter.kind();
    let mut description = ServerDescription {
        title: server.identity.version.as_ref().map_or(kind.to_string(), |version| format!("{kind} {version}")),
        kind,
        engine: adapter.engine(&server),
        model: server.model.clone(),
        ..ServerDescription::default()
    };
    adapter.describe(&server, &config.url.parse()?, &mut description)?;
    if description.engine.is_none() {
        description.engine = kind.facts().engine.map(Into::into);
        description.is_of_unknown_version = description.engine.is_some();
    }
    Ok(description)
}

impl Client {
    /// Waits until the server is ready. `headers` are someone else's credentials.
    pub(crate) fn connect(
        config: &ServerConfig,
        headers: &[(String, String)],
        interrupt: &Interrupt,
        mut wait: Wait,
    ) -> Result<Self, Error> {
        let url: BaseUrl = config.url.parse()?;
        let limit = config.timeouts.startup;
        let mut http = Http::new(url.clone(), config.key(), headers, interrupt.clone())?;
        let started = Instant::now();
        let answer = interrupt.wait_for(limit, || {
            let not_ready = match recognise(&Inquiry { http: &http, limit: SHORT_WAIT.min(limit) }, config.kind) {
                Ok(found) => return Some(Ok(found)),
                Err(not_ready) => not_ready,
            };
            let exit_status = wait.process.as_mut().and_then(|process| process.running.exit_status());
            match (not_ready, exit_status) {
                (NotReady::WrongKey, _) => Some(Err(Error::WrongKey)),
                (NotReady::FailedToLoad(why), _) => Some(Err(Error::NotReady(Reason::FailedToLoad.quoting(why)))),
                (_, Some(status)) => Some(Err(Error::NotReady(Reason::ServerExited { status: status.to_string() }))),
                (NotReady::Silent(why), None) if started.elapsed() >= wait.patience => {
                    Some(Err(Error::NotReady(Reason::NoServer { url: url.to_string() }.quoting(why))))
                }
                _ => None,
            }
        })?;
        let (mut kind, mut identity) = answer.ok_or(Error::NotReady(Reason::NotReady { limit }))??;

        if identity.models.is_empty()
            && let Some(above) = url.above_api()
        {
            let other = Http::new(above, config.key(), headers, interrupt.clone())?;
            if let Ok(found) = recognise(&Inquiry { http: &other, limit: SHORT_WAIT }, config.kind)
                && !found.1.models.is_empty()
            {
                http = other;
                (kind, identity) = found;
            }
        }
        let server = Connection { http, timeouts: config.timeouts, identity, model: String::new() };
        Ok(Self { server, adapter: servers::of(kind), exposure: Exposure::default() })
    }

    /// Chooses the model for all later requests: the one named, or else the only one there is.
    pub(crate) fn choose_model(&mut self, named: Option<&str>) -> Result<(), Error> {
        self.server.model = match (named, self.server.identity.models.as_slice()) {
            (Some(_), [only]) if self.adapter.ignores_the_models_name(&self.server) => only.clone(),
            (Some(named), _) => named.into(),
            (None, [only]) => only.clone(),
            (None, []) if self.adapter.api() == ChatApi::OpenAi => "default".into(),
            (None, []) => return Err(Error::invalid("the server has no models")),
            (None, all) => {
                let names = excerpt(&all.join(", "));
                return Err(Error::Invalid(Reason::SeveralModels { names }));
            }
        };
        Ok(())
    }

    pub(crate) fn cure(&self) -> Option<Cure> {
        self.adapter.cure(&self.server)
    }

    /// Returns whether that was possible.
    pub(crate) fn unload(&self) -> bool {
        let is_done = self.adapter.unload(&self.server);
        if is_done {
            self.exposure.clear();
        }
        is_done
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
        let is_not_finite = |reason: &Reason| matches!(reason, Reason::NonFiniteEmbedding | Reason::NanOutput);
        let is_a_nan_embedding = request.route == Some(ApiRoute::Embedding)
            && judgement.reason.as_ref().is_some_and(|reason| reason.has(&is_not_finite));
        let has_nan_tokens = logprobs.has_nan || parser.reply.error.as_deref().is_some_and(blames_nan);
        let step = Step {
            nan_confirmed: (is_a_nan_embedding || (request.send.keeps_tokens && has_nan_tokens)).then_some(true),
            outcome: judgement.outcome,
            reason: judgement.reason.map(Worded::from),
            repetition: texts.iter().zip(&parser.piece_ends).find_map(|(text, ends)| repetition(text, ends)),
            refusal: ServerError::of(&parser).map(|error| error.refusal()),
            reply: Some(parser.reply),
            tokens: parser.tokens.unwrap_or_default(),
            ..request.unsent()
        };
        (step, logprobs)
    }

    /// Whether the first token's log-probability is NaN. `None` if the server does not say.
    pub(crate) fn starts_with_nan(&self, request: &ChatRequest) -> Option<bool> {
        match request.route {
            Some(ApiRoute::Embedding) => return None,
            // These give no log-probabilities. A chat has another prompt perhaps, so it can only confirm.
            Some(ApiRoute::Responses | ApiRoute::Messages) => {
                return self.starts_with_nan(&request.as_a_chat()).filter(|&is_nan| is_nan);
            }
            Some(ApiRoute::Completion) | None => {}
        }
        let mut request = request.for_one_token();
        self.adapter.ask_for_logprobs(&mut request);
        if self.adapter.drops_nan_from_streams() {
            request.options.insert("stream".into(), json!(false));
        }
        let (parser, _) = self.stream(&request);
        if parser.reply.error.as_deref().is_some_and(blames_nan) { Some(true) } else { parser.nan_logprob }
    }

    pub(crate) fn count_prompt(&self, request: &ChatRequest) -> Option<u64> {
        let (parser, _) = self.stream(&request.for_one_token());
        parser.reply.prompt_tokens
    }

    fn stream(&self, request: &ChatRequest) -> (ReplyParser, Judgement) {
        let (parser, ending) = self.adapter.transfer(&self.server, request);
        let mut judgement = judge(&parser, &ending, request.most_tokens());
        if ending == TransferEnd::Clean && !parser.finished && parser.reply.error.is_none() {
            self.adapter.explain_silent_end(&self.server, &mut judgement);
        }
        let has_no_such_route =
            judgement.reason.as_ref().is_some_and(|reason| reason.has(&|reason| *reason == Reason::NoChatApi));
        match (request.route, parser.reply.status) {
            (Some(_), Some(status)) if has_no_such_route || status == NOT_IMPLEMENTED => {
                let words = parser.reply.error.as_deref().map_or(format!("HTTP {status}"), excerpt);
                judgement = Judgement::new(Outcome::NotMeasured, Reason::NoSuchRoute.quoting(words));
            }
            (Some(ApiRoute::Embedding), _)
                if parser.finished && !parser.has_embeddings() && parser.reply.error.is_none() =>
            {
                judgement = Judgement::new(Outcome::NotMeasured, Reason::NoEmbedding);
            }
            // That is how Ollama answers a body in which it finds no prompt.
            (Some(_), _) if parser.reply.finish_reason.as_deref() == Some("load") => {
                judgement = Judgement::new(Outcome::NotMeasured, Reason::NoSuchRoute)
            }
            _ => {}
        }
        self.exposure.note(request, &parser, &ending, judgement.outcome);
        (parser, judgement)
    }
}
