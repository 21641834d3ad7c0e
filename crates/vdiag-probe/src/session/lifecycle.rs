//! Starts, resets and stops the server of one session, and notes what is learnt of it on the way.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use vdiag_process::{Interrupt, Launch, LogFacts, Program, free_port};
use vdiag_record::{Cure, Reason, Server, Warning};
use vdiag_trace::Tracer;

use super::pool::{Observation, ServerPool};
use crate::client::{Client, Wait};
use crate::start::StartedServer;
use crate::{BaseUrl, Error, ServerConfig, servers};

/// How long a crashed server that has no reset command gets, in case something else starts it again.
pub(super) const GRACE: Duration = Duration::from_secs(3);

pub(super) struct Lifecycle<'a> {
    pub(super) pool: &'a mut ServerPool,
    /// With its port filled in.
    pub(super) config: ServerConfig,
    pub(super) launch: Launch,
    pub(super) record: Server,
    pub(super) warnings: Vec<Warning>,
    /// As the session was given it, and the fingerprints of its files at that time.
    given: (ServerConfig, BTreeMap<String, String>),
    /// It names the log.
    name: String,
    started: Option<StartedServer>,
    has_connected: bool,
    /// The log of a server that had to be started again, since that is the one with the crash.
    first_log: Option<LogFacts>,
    /// How long the log of a server that vdiag does not start was when the session began.
    log_start: u64,
}

impl<'a> Lifecycle<'a> {
    pub(super) fn new(
        pool: &'a mut ServerPool,
        given: &ServerConfig,
        tracer: Option<&Tracer>,
        name: &str,
    ) -> Result<Self, Error> {
        let given = tracer.map_or_else(|| given.clone(), |tracer| given.traced_by(tracer));
        let files = pool.files_of(&given);
        let config = given.on_port(&free_port()?.to_string());
        let record = Server {
            url: config.url.parse::<BaseUrl>()?.to_string(),
            env: config.set_variables().collect(),
            required_tower: config.require,
            model: config.model.clone(),
            ..Server::default()
        };
        Ok(Self {
            launch: Launch { interrupt: pool.interrupt.clone(), ..config.launch() },
            log_start: config.log.as_ref().and_then(|log| log.metadata().ok()).map_or(0, |log| log.len()),
            pool,
            config,
            record,
            warnings: Vec::new(),
            given: (given, files),
            name: name.into(),
            started: None,
            has_connected: false,
            first_log: None,
        })
    }

    pub(super) fn url(&self) -> BaseUrl {
        self.config.url.parse().expect("it was parsed when the session began")
    }

    pub(super) fn run_all(&self, commands: &[Vec<String>]) -> Result<(), Error> {
        self.config.run_all(commands, &self.launch)
    }

    pub(super) fn start(&mut self, program: &Program) -> Result<(), Error> {
        let log_file = self.pool.new_log(&self.name);
        self.start_with_log(program, &log_file)?;
        self.record.log_file = Some(log_file);
        Ok(())
    }

    fn start_with_log(&mut self, program: &Program, log_file: &str) -> Result<(), Error> {
        self.record.command = program.command(&self.launch);
        if let Program::Container(container) = program
            && !self.pool.pulled.contains(&container.image)
        {
            container.pull(&self.launch)?;
            self.pool.pulled.push(container.image.clone());
        }
        self.run_all(&self.config.before)?;
        self.started = Some(self.config.start(&self.launch, &self.pool.out.join(log_file))?);
        Ok(())
    }

    /// Waits for the server, sets it up and chooses its model. While nothing answers, it waits for up to `patience`.
    pub(super) fn connect(&mut self, patience: Duration) -> Result<Client, Error> {
        let started = Instant::now();
        let mut client = self.wait_until_ready(patience)?;
        self.record.startup_seconds = self.config.program.is_some().then(|| started.elapsed().as_secs_f64());
        if !self.config.setup.is_empty() {
            self.run_all(&self.config.setup)?;
            // The set-up may have added the model.
            client = self.wait_until_ready(patience)?;
        }
        self.record.kind = Some(client.adapter.kind());
        self.record.version = client.server.identity.version.clone();
        client.choose_model(self.config.model.as_deref())?;
        self.record.model = Some(client.server.model.clone());
        self.record.engine = client.adapter.engine(&client.server);
        self.has_connected = true;
        Ok(client)
    }

    fn wait_until_ready(&mut self, patience: Duration) -> Result<Client, Error> {
        Client::connect(&self.config, &[], &self.launch.interrupt, Wait { patience, process: self.started.as_mut() })
    }

    /// Clears a server that a request has broken. `next_step` is the number of the request that will follow.
    pub(super) fn reset(&mut self, client: &Client, may_hold_nan: bool, next_step: usize) -> Result<Client, Error> {
        if let Some(program) = self.config.program.clone() {
            let log = self.stop();
            self.first_log.get_or_insert(log);
            self.start_with_log(&program, &self.pool.new_log(&format!("{}-from-{next_step}", self.name)))?;
            return self.connect(Duration::MAX);
        }
        if !self.config.reset.is_empty() {
            self.run_all(&self.config.reset)?;
            return self.connect(Duration::MAX);
        }
        match client.cure() {
            Some(Cure::Unload) => _ = client.unload(),
            Some(Cure::Overwrite) if may_hold_nan => _ = client.overwrite_the_cache(),
            _ => {}
        }
        self.connect(GRACE).map_err(|error| match error {
            Error::NotReady(why) => Error::NotReady(why.and(Reason::ResetWouldHelp)),
            other => other,
        })
    }

    /// Looks for variables that the server cannot have read. Its libraries are loaded only once its model has run.
    pub(super) fn find_unread_variables(&mut self) {
        let Some(started) = &self.started else { return };
        // Python's modules are not among the files that a process has mapped.
        if self.record.is_in_python() && !self.config.command().is_empty() {
            return self.warnings.extend(self.config.set_variables().next().map(|_| Warning::VariablesNotChecked));
        }
        match self.pool.mentions.unread(&started.running) {
            Some(unread) => self.record.unread_env = unread,
            None => self.warnings.push(Warning::VariablesNotChecked),
        }
    }

    /// Later requests would push the lines of the first failure out of the log's tail.
    pub(super) fn keep_the_log_so_far(&mut self) {
        if !self.record.log_at_failure.is_empty() {
            return;
        }
        let of_a_file =
            |path: &PathBuf| LogFacts::of_file(path, self.log_start, &self.launch.secrets, servers::read_log_line).ok();
        let log = self
            .started
            .as_ref()
            .map(|started| started.running.log_so_far())
            .or_else(|| self.config.log.as_ref().and_then(of_a_file));
        self.record.log_at_failure = log.unwrap_or_default().tail.into();
    }

    /// Stops a server that vdiag started, and returns what the server's log says.
    fn stop(&mut self) -> LogFacts {
        if self.started.is_some() || (self.has_connected && self.config.program.is_none()) {
            // Stop commands clean up, so they run after Ctrl-C too.
            let uninterrupted = Launch { interrupt: Interrupt::default(), ..self.launch.clone() };
            if let Err(error) = self.config.run_all(&self.config.stop, &uninterrupted) {
                self.warnings.push(Warning::StopFailed { error: error.to_string() });
            }
        }
        if let Some(started) = self.started.take() {
            let log = started.running.stop();
            if self.has_connected && self.url().is_listening() {
                self.record.left_running = true;
                self.warnings.push(Warning::StillListening { url: self.record.url.clone() });
            }
            return log;
        }
        let Some(path) = &self.config.log else { return LogFacts::default() };
        LogFacts::of_file(path, self.log_start, &self.launch.secrets, servers::read_log_line).unwrap_or_else(|error| {
            self.warnings.push(Warning::UnreadableLog { file: path.display().to_string(), error: error.to_string() });
            LogFacts::default()
        })
    }

    /// Ends the session. The observation has the log of its first server, and no steps yet.
    pub(super) fn end(mut self, stopped_by: Option<Error>) -> Observation {
        let last_log = self.stop();
        // What the session itself wrote, such as a log, is no input.
        let (given, files_before) = &self.given;
        self.record.files = self.pool.files_of(given);
        self.record.files.retain(|name, fingerprint| files_before.get(name) == Some(fingerprint));
        let observation = Observation {
            server: self.record,
            warnings: self.warnings,
            stopped_by,
            secrets: self.launch.secrets,
            ..Observation::default()
        };
        observation.with_log(self.first_log.unwrap_or(last_log))
    }
}
