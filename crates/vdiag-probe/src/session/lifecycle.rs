//! Starts, resets and stops the server of one session, and notes what is learnt of it on the way.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use vdiag_record::Server;

use crate::{
    BaseUrl, Client, Cure, Error, Interrupt, Launch, LogFacts, Mentions, Program, Running, ServerConfig, run_command,
};

/// How long a crashed server that has no reset command gets, in case something else starts it again.
pub(super) const GRACE: Duration = Duration::from_secs(3);

/// What all the sessions of a pool share.
pub(super) struct Shared {
    /// Logs are written under it.
    pub(super) out: PathBuf,
    pub(super) interrupt: Interrupt,
    pub(super) mentions: Mentions,
    /// The container images that have been pulled.
    pub(super) pulled: Vec<String>,
}

impl Shared {
    /// A log's path below `out`. That of an earlier run is not written over, since its result may name it.
    pub(super) fn new_log(&self, name: &str) -> String {
        let mut paths =
            [format!("logs/{name}.log")].into_iter().chain((2..).map(|run| format!("logs/{name}.{run}.log")));
        paths.find(|path| !self.out.join(path).exists()).expect("the names are endless")
    }
}

pub(super) struct Lifecycle<'a> {
    shared: &'a mut Shared,
    /// With its port filled in.
    pub(super) config: ServerConfig,
    pub(super) launch: Launch,
    /// It names the log.
    name: &'a str,
    running: Option<Running>,
    has_connected: bool,
    /// The log of a server that had to be started again, since that is the one with the crash.
    first_log: Option<LogFacts>,
    /// How long the log of a server that vdiag does not start was when the session began.
    log_start: u64,
    pub(super) record: Server,
    pub(super) warnings: Vec<String>,
}

impl<'a> Lifecycle<'a> {
    pub(super) fn new(shared: &'a mut Shared, config: ServerConfig, name: &'a str) -> Self {
        let record = Server {
            env: config.set_variables().collect(),
            required_tower: config.require,
            model: config.model.clone(),
            ..Server::default()
        };
        let launch = Launch { interrupt: shared.interrupt.clone(), ..config.launch() };
        let log_start = config.log.as_ref().and_then(|log| log.metadata().ok()).map_or(0, |log| log.len());
        Self {
            log_start,
            shared,
            config,
            launch,
            name,
            running: None,
            has_connected: false,
            first_log: None,
            record,
            warnings: Vec::new(),
        }
    }

    pub(super) fn url(&self) -> Result<BaseUrl, Error> {
        self.config.url.parse()
    }

    pub(super) fn run_all(&self, commands: &[Vec<String>]) -> Result<(), Error> {
        run_all(commands, &self.config, &self.launch)
    }

    pub(super) fn start(&mut self, program: &Program) -> Result<(), Error> {
        let log_file = self.shared.new_log(self.name);
        self.start_with_log(program, &log_file)?;
        self.record.log_file = Some(log_file);
        Ok(())
    }

    fn start_with_log(&mut self, program: &Program, log_file: &str) -> Result<(), Error> {
        self.record.command = program.command(&self.launch);
        if let Program::Container(container) = program
            && !self.shared.pulled.contains(&container.image)
        {
            container.pull(&self.launch)?;
            self.shared.pulled.push(container.image.clone());
        }
        self.run_all(&self.config.before)?;
        let url = self.url()?;
        if url.is_listening() {
            return Err(Error::NotReady(format!("another server is at {url} already; use {{port}} for a free port")));
        }
        self.running =
            Some(program.start_with(&self.launch, &self.config.program_env, &self.shared.out.join(log_file))?);
        Ok(())
    }

    /// Waits for the server, sets it up and chooses its model.
    pub(super) fn connect(&mut self, may_be_starting: &dyn Fn() -> bool) -> Result<Client, Error> {
        let started = Instant::now();
        let mut client = self.wait_until_ready(may_be_starting)?;
        self.record.startup_seconds = self.config.program.is_some().then(|| started.elapsed().as_secs_f64());
        if !self.config.setup.is_empty() {
            self.run_all(&self.config.setup)?;
            // The set-up may have added the model.
            client = self.wait_until_ready(may_be_starting)?;
        }
        self.record.dialect = Some(client.dialect().name().into());
        self.record.version = client.version().map(Into::into);
        self.record.model = Some(client.choose_model(self.config.model.as_deref())?.into());
        self.record.engine = client.engine();
        self.has_connected = true;
        Ok(client)
    }

    fn wait_until_ready(&mut self, may_be_starting: &dyn Fn() -> bool) -> Result<Client, Error> {
        let url = self.url()?;
        let Self { config, launch, running, .. } = self;
        let mut still_starting = || {
            running.as_mut().map_or(Ok(()), Running::check_alive)?;
            Ok(may_be_starting())
        };
        Client::connect(&url, config.dialect, config.key(), config.timeouts, &launch.interrupt, &mut still_starting)
    }

    /// Clears a server that a request has broken. `next_step` is the number of the request that will follow.
    pub(super) fn reset(&mut self, client: &Client, may_hold_nan: bool, next_step: usize) -> Result<Client, Error> {
        if let Some(program) = self.config.program.clone() {
            let log = self.stop();
            self.first_log.get_or_insert(log);
            self.start_with_log(&program, &self.shared.new_log(&format!("{}-from-{next_step}", self.name)))?;
            return self.connect(&|| true);
        }
        if !self.config.reset.is_empty() {
            self.run_all(&self.config.reset)?;
            return self.connect(&|| true);
        }
        match client.own_cure() {
            Some(Cure::Unload) => _ = client.unload(),
            Some(Cure::Overwrite) if may_hold_nan => _ = client.overwrite_the_cache(),
            _ => {}
        }
        let asked = Instant::now();
        self.connect(&|| asked.elapsed() < GRACE).map_err(|error| match error {
            Error::NotReady(why) => Error::NotReady(format!("{why}; with a reset command the check would go on")),
            other => other,
        })
    }

    /// Looks for variables that the server cannot have read. Its libraries are loaded only once its model has run.
    pub(super) fn find_unread_variables(&mut self) {
        let Some(running) = &self.running else { return };
        match self.shared.mentions.unread(running) {
            Some(unread) => self.record.unread_env = unread,
            None => {
                self.warnings.push("Whether the server reads the variables that were set could not be checked.".into())
            }
        }
    }

    /// Stops a server that vdiag started, and returns what the server's log says.
    fn stop(&mut self) -> LogFacts {
        if self.running.is_some() || (self.has_connected && self.config.program.is_none()) {
            // Stop commands clean up, so they run after Ctrl-C too.
            let uninterrupted = Launch { interrupt: Interrupt::default(), ..self.launch.clone() };
            let stopped = run_all(&self.config.stop, &self.config, &uninterrupted);
            self.warnings.extend(stopped.err().map(|error| format!("{error}.")));
        }
        match (self.running.take(), &self.config.log) {
            (Some(running), _) => {
                let log = running.stop();
                if let Some(url) = self.url().ok().filter(|url| self.has_connected && url.is_listening()) {
                    self.record.left_running = true;
                    self.warnings.push(format!("A server still listens at {url}, and vdiag cannot find its process. Stop it, or give a stop command."));
                }
                log
            }
            (None, Some(path)) => {
                LogFacts::of_file_since(path, self.log_start, &self.launch.secrets).unwrap_or_else(|error| {
                    self.warnings.push(format!("The log {} cannot be read: {error}.", path.display()));
                    LogFacts::default()
                })
            }
            (None, None) => LogFacts::default(),
        }
    }

    /// Ends the session, and returns what the log of its first server says.
    pub(super) fn end(&mut self) -> LogFacts {
        let last_log = self.stop();
        self.first_log.take().unwrap_or(last_log)
    }
}

pub(super) fn run_all(commands: &[Vec<String>], config: &ServerConfig, launch: &Launch) -> Result<(), Error> {
    let launch = config.program.as_ref().map_or(launch.clone(), |program| program.outside(launch));
    commands.iter().try_for_each(|command| run_command(command, &launch, config.timeouts.startup))
}
