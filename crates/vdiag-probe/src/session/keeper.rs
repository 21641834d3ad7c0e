//! One server that other people's requests go to: asks whether it still works, and resets it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use vdiag_record::{Outcome, Step};

use super::lifecycle::{GRACE, run_all};
use crate::classify::{Doubt, examine_reply};
use crate::client::WRONG_KEY;
use crate::http::Http;
use crate::refusal::tells_of_a_crash;
use crate::{BaseUrl, ChatRequest, Client, Error, Interrupt, Launch, Running, ServerConfig, free_port};

/// Whose request it is. Without a key of their own, the config's is used.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Asker {
    pub model: Option<String>,
    /// The headers that hold their credentials, by name.
    pub credentials: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Condition {
    Works,
    /// The reply repeats itself, as that of a weak model may, and that of a poisoned one too.
    Repeats,
    Broken(Outcome, String),
    /// It refused the request, which says nothing about its state.
    Unknown,
}

/// A server that it has started is stopped when it is dropped.
pub struct ServerKeeper {
    config: ServerConfig,
    launch: Launch,
    url: BaseUrl,
    log: PathBuf,
    running: Option<Running>,
}

impl ServerKeeper {
    /// Starts the program of `config` and waits for it. A server that runs already is not contacted.
    pub fn start(config: &ServerConfig, log: &Path, interrupt: &Interrupt) -> Result<Self, Error> {
        let config = config.on_port(&free_port()?.to_string());
        let launch = Launch { interrupt: interrupt.clone(), ..config.launch() };
        let mut keeper = Self { url: config.url.parse()?, config, launch, log: log.into(), running: None };
        if keeper.config.program.is_some() {
            keeper.reset(&Asker::default())?;
        }
        Ok(keeper)
    }

    pub fn url(&self) -> &BaseUrl {
        &self.url
    }

    /// Takes the place of the one that it was started with.
    pub fn set_interrupt(&mut self, interrupt: &Interrupt) {
        self.launch.interrupt = interrupt.clone();
    }

    /// While nothing answers, it waits for up to `patience`.
    fn connect(&mut self, asker: &Asker, patience: Duration) -> Result<Client, Error> {
        let (Self { config, launch, url, running, .. }, asked) = (self, Instant::now());
        let mut still_starting = || {
            running.as_mut().map_or(Ok(()), Running::check_alive)?;
            Ok(asked.elapsed() < patience)
        };
        let open = |url| Ok(Http::new(url, config.key(), launch.interrupt.clone())?.with_headers(&asker.credentials));
        let mut client = Client::connect_by(&open, url, config.dialect, config.timeouts, &mut still_starting)?;
        client.choose_model(Some(asker.model.as_deref().unwrap_or("default")))?;
        Ok(client)
    }

    /// Sends `good`, a request that a working server answers well.
    pub fn condition(&mut self, asker: &Asker, good: &ChatRequest) -> Condition {
        let Step { outcome, reason, reply, .. } = match self.connect(asker, Duration::ZERO) {
            Ok(client) => client.chat(good),
            Err(error) if wants_a_key(&error) => return Condition::Unknown,
            Err(error) => return Condition::Broken(Outcome::Crash, error.to_string()),
        };
        let reply = reply.unwrap_or_default();
        let is_an_ordinary_error = reply.error.as_deref().is_some_and(|error| !tells_of_a_crash(error));
        match outcome {
            // An OCR model has nothing to say about a shape.
            Outcome::Empty if !reply.was_cut() => Condition::Works,
            Outcome::Healthy if examine_reply(&reply).doubt != Some(Doubt::Repeats) => Condition::Works,
            Outcome::Healthy | Outcome::Loop => Condition::Repeats,
            Outcome::Rejected | Outcome::NotMeasured => Condition::Unknown,
            Outcome::Crash if is_an_ordinary_error => Condition::Unknown,
            _ => Condition::Broken(outcome, reason.unwrap_or_default()),
        }
    }

    /// Whether the first token of the reply to `request` has NaN as its log-probability. `None` if the server does not say.
    pub fn first_token_is_nan(&mut self, asker: &Asker, request: &ChatRequest) -> Option<bool> {
        self.connect(asker, Duration::ZERO).ok()?.starts_with_nan(request)
    }

    /// By a new start, its reset commands, or unloading the model. Returns whether any of those could be done.
    pub fn reset(&mut self, asker: &Asker) -> Result<bool, Error> {
        if let Some(program) = self.config.program.clone() {
            self.running = None;
            if self.url.is_listening() {
                return Err(Error::NotReady(format!("another server is at {} already", self.url)));
            }
            // Only the log before this one is kept, so that restarts cannot fill the disk.
            _ = std::fs::rename(&self.log, self.log.with_extension("previous.log"));
            self.running = Some(program.start_with(&self.launch, &self.config.program_env, &self.log)?);
        } else if self.config.reset.is_empty() {
            // Something else may start a server that has crashed again.
            return Ok(self.connect(asker, GRACE)?.unload());
        } else {
            run_all(&self.config.reset, &self.config, &self.launch)?;
        }
        match self.connect(asker, Duration::MAX) {
            Err(error) if !wants_a_key(&error) => Err(error),
            _ => Ok(true),
        }
    }
}

fn wants_a_key(error: &Error) -> bool {
    matches!(error, Error::NotReady(why) if why == WRONG_KEY)
}
