//! One server that other people's requests go to: asks whether it still works, and resets it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use vdiag_process::{Interrupt, Launch, free_port};
use vdiag_record::{Cure, Outcome, Reason};

use super::condition::{Condition, GoodRequest, condition_of};
use super::lifecycle::GRACE;
use crate::client::{Client, Wait};
use crate::exposure::Exposure;
use crate::start::StartedServer;
use crate::{BaseUrl, ChatRequest, Error, ServerConfig};

/// Whose request it is. Without a key of their own, the config's is used.
#[derive(Clone, Default)]
pub struct Asker {
    pub model: Option<String>,
    /// The headers that hold their credentials, by name.
    pub credentials: Vec<(String, String)>,
}

/// A server that it has started is stopped when it is dropped.
pub struct ServerKeeper {
    config: ServerConfig,
    launch: Launch,
    url: BaseUrl,
    log: PathBuf,
    running: Option<StartedServer>,
    exposure: Exposure,
}

impl ServerKeeper {
    /// Starts the program of `config` and waits for it. A server that runs already is not contacted.
    pub fn start(config: &ServerConfig, log: &Path, interrupt: &Interrupt) -> Result<Self, Error> {
        let config = config.on_port(&free_port()?.to_string());
        let launch = Launch { interrupt: interrupt.clone(), ..config.launch() };
        let url = config.url.parse()?;
        let mut keeper = Self { url, config, launch, log: log.into(), running: None, exposure: Exposure::default() };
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
        let wait = Wait { patience, process: self.running.as_mut() };
        let mut client = Client::connect(&self.config, &asker.credentials, &self.launch.interrupt, wait)?;
        client.choose_model(Some(asker.model.as_deref().unwrap_or("default")))?;
        client.exposure = self.exposure.clone();
        Ok(client)
    }

    pub fn condition(&mut self, asker: &Asker, good: &GoodRequest) -> Condition {
        match self.connect(asker, Duration::ZERO) {
            Ok(client) => client.condition(good),
            Err(Error::WrongKey) => Condition::Unknown,
            Err(error) => Condition::Broken(Outcome::Crash, error.reason()),
        }
    }

    /// Whether `request` gets garbage that runs on to its limit.
    pub fn garbles(&mut self, asker: &Asker, request: &ChatRequest) -> bool {
        let condition = self.connect(asker, Duration::ZERO).map(|client| condition_of(&client.chat(request)));
        matches!(condition, Ok(Condition::Broken(outcome, _)) if outcome.is_garbage())
    }

    /// For a client's request that got garbage, which the server's caches may now hold.
    pub fn note_garbage(&self, request: &ChatRequest) {
        self.exposure.add_foreign(request);
    }

    /// Whether the server may hold NaN that only [`ServerKeeper::overwrite_the_cache`] would clear, such as in a slot
    /// that good requests do not reach.
    pub fn needs_overwriting(&mut self, asker: &Asker) -> bool {
        if self.exposure.is_empty() {
            return false;
        }
        let can_be_done = self.client_to_overwrite_with(asker).is_some();
        if !can_be_done {
            self.exposure.clear();
        }
        can_be_done
    }

    fn client_to_overwrite_with(&mut self, asker: &Asker) -> Option<Client> {
        self.connect(asker, Duration::ZERO).ok().filter(|client| client.cure() == Some(Cure::Overwrite))
    }

    /// Returns whether this server can be healed so, and took the requests.
    pub fn overwrite_the_cache(&mut self, asker: &Asker) -> bool {
        self.client_to_overwrite_with(asker).is_some_and(|client| client.overwrite_the_cache())
    }

    pub fn has_a_reset_command(&self) -> bool {
        !self.config.reset.is_empty()
    }

    /// Whether the first token of the reply to `request` has NaN as its log-probability. `None` if the server does not say.
    pub fn first_token_is_nan(&mut self, asker: &Asker, request: &ChatRequest) -> Option<bool> {
        self.connect(asker, Duration::ZERO).ok()?.starts_with_nan(request)
    }

    /// By a new start, its reset commands, or unloading the model. Returns whether any of those could be done.
    pub fn reset(&mut self, asker: &Asker) -> Result<bool, Error> {
        if self.config.program.is_some() {
            self.running = None;
            if self.url.is_listening() {
                return Err(Error::NotReady(Reason::AddressTaken { url: self.url.to_string() }));
            }
            // Only the log before this one is kept, so that restarts cannot fill the disk.
            _ = std::fs::rename(&self.log, self.log.with_extension("previous.log"));
            self.running = Some(self.config.start(&self.launch, &self.log)?);
        } else if self.config.reset.is_empty() {
            // Something else may start a server that has crashed again.
            return Ok(self.connect(asker, GRACE)?.unload());
        } else {
            self.config.run_all(&self.config.reset, &self.launch)?;
        }
        self.exposure.clear();
        match self.connect(asker, Duration::MAX) {
            Ok(_) | Err(Error::WrongKey) => Ok(true),
            Err(error) => Err(error),
        }
    }
}
