//! One model on one server that is ready.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use vdiag_record::{Repetition, Reply};

use crate::classify::repetition;
use crate::dialect::ollama_body;
use crate::http::{Answer, Http};
use crate::judge::{Ending, blames_nan, excerpt, judge};
use crate::recognise::{NotReady, recognise};
use crate::wire::Reader;
use crate::{BaseUrl, Dialect, Error, Interrupt, Judgement, Refusal};

/// For requests that run no model.
const SHORT_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    /// For the server to become ready, and again for its model to load.
    pub startup: Duration,
    pub first_token: Duration,
    pub reply: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            startup: Duration::from_secs(300),
            first_token: Duration::from_secs(300),
            reply: Duration::from_secs(600),
        }
    }
}

impl Timeouts {
    /// Reads a deadline as users write it.
    pub fn parse_seconds(text: &str) -> Result<Duration, String> {
        let seconds =
            text.trim().trim_end_matches('s').parse().ok().filter(|seconds: &f64| (0.001..=1e6).contains(seconds));
        seconds
            .map(Duration::from_secs_f64)
            .ok_or("it must be a number of seconds, above 0 and at most a million".into())
    }
}

/// One request.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub prompt: &'a str,
    /// The bytes of an image file.
    pub image: Option<&'a [u8]>,
    /// The image's pixels, by which an honest refusal for length is told from a miscount.
    pub pixels: u64,
    pub max_tokens: u32,
    /// Passed to the server as they are.
    pub options: &'a BTreeMap<String, Value>,
}

/// Unusual ways to send a question.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Manner {
    /// Sent in place of the image's bytes.
    pub image_url: Option<String>,
    /// Text that comes before the image.
    pub text_before: Option<String>,
    /// Leaves llama-server's prompt cache as other clients find it.
    pub allows_cache: bool,
    /// Hangs up after this many pieces of the reply.
    pub hang_up_after: Option<u64>,
    /// How many other requests may be served first. The deadlines grow to match.
    pub queued_behind: u32,
}

#[non_exhaustive]
pub struct Exchange {
    pub judgement: Judgement,
    pub reply: Reply,
    /// The pieces of text that came, which count the tokens where the server does not.
    pub pieces: u64,
    pub refusal: Option<Refusal>,
    /// The exact repeat that the reply ends in. A healthy one may have a short one.
    pub repetition: Option<Repetition>,
}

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

    /// Has Ollama load the model, so that loading is not taken for a hang. It refuses one that cannot see.
    pub fn load(&self, question: &Question) -> Result<(), Error> {
        if self.is_text_only() {
            return Err(Error::Model(format!(
                "{} takes no images: Ollama would drop them and make up an answer",
                self.model
            )));
        }
        self.load_even_if_text_only(question)
    }

    /// Whether Ollama says that the model has no vision.
    pub fn is_text_only(&self) -> bool {
        let shown = || self.http.ask("/api/show", Some(&json!({"model": self.model})), SHORT_WAIT).ok();
        let lacks_vision =
            |shown: Answer| shown.body["capabilities"].as_array().is_some_and(|all| !all.contains(&json!("vision")));
        self.dialect == Dialect::Ollama && shown().is_some_and(lacks_vision)
    }

    pub fn load_even_if_text_only(&self, question: &Question) -> Result<(), Error> {
        if self.dialect != Dialect::Ollama {
            return Ok(());
        }
        let why = match self.http.ask("/api/generate", Some(&ollama_body(&self.model, question)), self.timeouts.startup)
        {
            Ok(Answer { status: 500.., body, .. }) => excerpt(body["error"].as_str().unwrap_or("the server failed")),
            // Any other refusal comes again with the first chat, and is explained there.
            Ok(_) => return Ok(()),
            Err(Ending::Interrupted) => return Err(Error::Interrupted),
            Err(Ending::Unreachable(why) | Ending::Broken(why)) => why,
            Err(_) => format!("it took over {:?}", self.timeouts.startup),
        };
        Err(Error::Model(format!("the model does not load ({why})")))
    }

    pub fn ask(&self, question: &Question) -> Exchange {
        self.ask_in(&Manner::default(), question)
    }

    pub fn ask_in(&self, manner: &Manner, question: &Question) -> Exchange {
        let (reader, ending) = self.send(question, manner, |_| {});
        let text = question.prompt.len() + manner.text_before.as_ref().map_or(0, String::len);
        // TGI's own budget is a token for each 196 pixels, and tiling models cost a few thousand at any size.
        let judgement = judge(&reader, &ending, question.pixels / 128 + text as u64 + 8192);
        let texts = [&reader.reply.text, &reader.reply.thinking];
        let repetition = texts.iter().zip(&reader.piece_ends).find_map(|(text, ends)| repetition(text, ends));
        Exchange {
            judgement,
            repetition,
            refusal: Refusal::of(&reader.reply, &reader.leftover),
            pieces: reader.pieces,
            reply: reader.reply,
        }
    }

    /// Whether the first token's log-probability is NaN. `None` if the server does not say.
    pub fn first_token_is_nan(&self, question: &Question) -> Option<bool> {
        let reader = self.one_token(question, |body| {
            body["logprobs"] = json!(true);
            if self.dialect == Dialect::Ollama {
                // In a stream Ollama drops the line that it cannot encode, and says nothing.
                body["stream"] = json!(false);
            }
        });
        if reader.reply.error.as_deref().is_some_and(blames_nan) { Some(true) } else { reader.nan_logprob }
    }

    /// What the prompt costs, by a request for one token.
    pub fn prompt_tokens(&self, question: &Question) -> Option<u64> {
        self.one_token(question, |_| {}).reply.prompt_tokens
    }

    fn one_token(&self, question: &Question, change: impl FnOnce(&mut Value)) -> Reader {
        let mut options = question.options.clone();
        options.retain(|name, _| {
            !["num_predict", "n_predict", "max_tokens", "max_completion_tokens"].contains(&name.as_str())
        });
        self.send(&Question { max_tokens: 1, options: &options, ..*question }, &Manner::default(), change).0
    }

    fn send(&self, question: &Question, manner: &Manner, change: impl FnOnce(&mut Value)) -> (Reader, Ending) {
        let mut body = self.dialect.chat_body(&self.model, question, manner);
        change(&mut body);
        let [first_token, reply] =
            [self.timeouts.first_token, self.timeouts.reply].map(|limit| limit * (1 + manner.queued_behind));
        let timeouts = Timeouts { first_token, reply, ..self.timeouts };
        self.http.stream(self.dialect.chat_path(), &body, timeouts, manner.hang_up_after)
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
            self.http.ask("/api/generate", Some(&body), self.timeouts.startup).is_ok_and(|answer| answer.status == 200)
        };
        // Ollama answers at once, while the poisoned runner still lives.
        let gone = || Ok((self.loaded_entry() == Some(None)).then_some(()));
        let limit = self.timeouts.startup.min(3 * SHORT_WAIT);
        self.dialect == Dialect::Ollama && asked() && matches!(self.http.interrupt.wait_for(limit, gone), Ok(Some(())))
    }

    /// The model's entry among those that Ollama has loaded. The outer `None` means that nobody knows.
    fn loaded_entry(&self) -> Option<Option<Value>> {
        let listing = (self.dialect == Dialect::Ollama).then(|| self.http.ask("/api/ps", None, SHORT_WAIT).ok())??;
        let plain = |name: &str| name.trim_end_matches(":latest").to_lowercase();
        let is_ours = |entry: &&Value| entry["name"].as_str().is_some_and(|name| plain(name) == plain(&self.model));
        Some(listing.body["models"].as_array().and_then(|all| all.iter().find(is_ours)).cloned())
    }
}
