//! Gives each session a clean server: a fresh one, or a running one that has been reset.

use std::collections::BTreeMap;
use std::path::Path;

use vdiag_record::{Matrix, Outcome, Processor, Reading, Role, Server, Step};

use super::lifecycle::{Lifecycle, Shared};
use super::{ServerSession, SessionEvent};
use crate::server::{Fingerprints, run_once};
use crate::{Client, Error, Interrupt, Launch, LogFacts, Mentions, Secrets, ServerConfig, free_port};

pub struct ServerPool {
    shared: Shared,
    /// Servers that vdiag did not start, by address, as their last session left them.
    external: BTreeMap<String, External>,
    fingerprints: Fingerprints,
    leaves_resets_to_its_caller: bool,
}

struct External {
    /// `None` if that session was in a run that is now resumed.
    client: Option<Client>,
    /// Set if its last request failed.
    broken: Option<Server>,
    /// Whether a reset has healed it since the last request of that session.
    is_fresh: bool,
    /// Whether that session saw garbage that no reset has followed.
    has_garbled: bool,
}

/// What one session found. Its `secrets` are hidden only in the log so far.
#[derive(Default)]
pub struct Observation {
    pub server: Server,
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    pub log: LogFacts,
    pub context_length: Option<u64>,
    /// Why the session ended early, or never began.
    pub stopped_by: Option<Error>,
    pub secrets: Secrets,
}

impl ServerPool {
    /// The logs of servers that it starts are written under `out`.
    pub fn new(out: &Path, interrupt: &Interrupt) -> Self {
        let shared =
            Shared { out: out.into(), interrupt: interrupt.clone(), mentions: Mentions::default(), pulled: Vec::new() };
        let fingerprints = Fingerprints::default();
        Self { shared, external: BTreeMap::new(), fingerprints, leaves_resets_to_its_caller: false }
    }

    /// From now on a running server is reset only by [`ServerSession::reset`], or after a session that was cut short.
    pub fn leave_resets_to_the_caller(&mut self) {
        self.leaves_resets_to_its_caller = true;
    }

    /// Takes the place of the one that it was made with.
    pub fn set_interrupt(&mut self, interrupt: &Interrupt) {
        self.shared.interrupt = interrupt.clone();
    }

    /// Remembers how a saved run left the servers that it did not start.
    pub fn resume(&mut self, saved: &Matrix) {
        let used = saved.cells.iter().flat_map(|cell| &cell.shown.server);
        for server in used.filter(|server| server.command.is_empty()) {
            let broken = saved.left_broken.iter().find(|broken| broken.url == server.url).cloned();
            self.external
                .insert(server.url.clone(), External { client: None, broken, is_fresh: false, has_garbled: false });
        }
    }

    /// The first of the files that `saved` was made from which `config` would now find changed or gone.
    pub fn changed_file<'a>(&mut self, config: &ServerConfig, saved: &'a Server) -> Option<&'a str> {
        let now = self.fingerprints.of(config);
        saved.files.iter().find(|(name, old)| now.get(*name) != Some(old)).map(|(name, _)| name.as_str())
    }

    /// A fingerprint of each file that `config` starts its server from.
    pub fn files_of(&mut self, config: &ServerConfig) -> BTreeMap<String, String> {
        self.fingerprints.of(config)
    }

    /// Logs are written under `out` from now on.
    pub fn write_logs_under(&mut self, out: &Path) {
        self.shared.out = out.into();
    }

    /// The servers that vdiag did not start, and whose last request failed.
    pub fn left_broken(&self) -> Vec<Server> {
        self.external.values().filter_map(|external| external.broken.clone()).collect()
    }

    /// Starts or resets the server, and lets `work` send requests. Then it stops a server that it started, and heals
    /// one that it did not. `name` names its log.
    pub fn with_session(
        &mut self,
        config: &ServerConfig,
        name: &str,
        notify: &mut dyn FnMut(SessionEvent),
        work: impl FnOnce(&mut ServerSession) -> Result<(), Error>,
    ) -> Observation {
        notify(SessionEvent::Starting);
        let files_before = self.fingerprints.of(config);
        let port = free_port();
        let on_its_port = config.on_port(&port.as_ref().unwrap_or(&0).to_string());
        let mut lifecycle = Lifecycle::new(&mut self.shared, on_its_port, name);
        let resets = !self.leaves_resets_to_its_caller;
        let mut observation = match port.and_then(|_| open(&mut lifecycle, &self.external, resets)) {
            Ok(client) => {
                let earlier = self.external.get(&lifecycle.record.url).filter(|_| !resets);
                let mut session = ServerSession::new(&mut lifecycle, notify, client);
                if let Some(External { client: Some(client), has_garbled, .. }) = earlier {
                    session.client.exposure = client.exposure.clone();
                    session.has_garbled = *has_garbled;
                }
                session.say_what_may_happen();
                let stopped_by = work(&mut session).err();
                close(session, stopped_by, &mut self.external, resets)
            }
            Err(error) => Observation { stopped_by: Some(error), ..Observation::default() },
        };
        observation.log = lifecycle.end();
        observation.secrets = lifecycle.launch.secrets;
        observation.warnings = lifecycle.warnings;
        observation.server = with_log(lifecycle.record, &observation.log);
        // What the session itself wrote, such as a log, is no input.
        observation.server.files = self.fingerprints.of(config);
        observation.server.files.retain(|name, fingerprint| files_before.get(name) == Some(fingerprint));
        observation
    }

    /// Runs the program of `config`, which is no server, to its end. What it prints is the reply of the only step.
    pub fn run_once(&mut self, config: &ServerConfig, name: &str, notify: &mut dyn FnMut(SessionEvent)) -> Observation {
        let launch = Launch { interrupt: self.shared.interrupt.clone(), ..config.launch() };
        let log_file = self.shared.new_log(name);
        let command = config.program.as_ref().map(|program| program.command(&launch)).unwrap_or_default();
        let unsent = Step { name: "command".into(), role: Some(Role::Suspect), ..Step::default() };
        notify(SessionEvent::Sending(&unsent));

        let mut observation = Observation { secrets: launch.secrets.clone(), ..Observation::default() };
        let launch = launch.with_variables(&config.program_env);
        match run_once(&command, &launch, &self.shared.out.join(&log_file), config.timeouts.reply) {
            Ok((step, log)) => {
                let mut step = Step { name: unsent.name, role: unsent.role, ..step };
                notify(SessionEvent::Answered(&mut step));
                observation.steps.push(step);
                observation.log = log;
            }
            Err(error) => observation.steps.push(Step { reason: Some(error.to_string()), ..unsent }),
        }
        let server = Server { command, log_file: Some(log_file), ..Server::default() };
        observation.server = with_log(server, &observation.log);
        observation
    }
}

/// With `resets`, a running server is cleared of what an earlier session left in it.
fn open(lifecycle: &mut Lifecycle, external: &BTreeMap<String, External>, resets: bool) -> Result<Client, Error> {
    lifecycle.record.url = lifecycle.url()?.to_string();
    let earlier = external.get(&lifecycle.record.url).filter(|earlier| resets && !earlier.is_fresh);
    let may_be_starting = match lifecycle.config.program.clone() {
        Some(program) => lifecycle.start(&program).map(|()| true)?,
        None => clear(lifecycle, earlier)?,
    };
    let client = lifecycle.connect(&|| may_be_starting)?;
    let is_resumed = earlier.is_some_and(|earlier| earlier.client.is_none());
    if is_resumed && lifecycle.config.reset.is_empty() {
        client.unload();
    }
    Ok(client)
}

/// Clears what the `earlier` session left in a running server. Returns whether the server may be restarting.
fn clear(lifecycle: &Lifecycle, earlier: Option<&External>) -> Result<bool, Error> {
    let ServerConfig { reset, before, .. } = &lifecycle.config;
    let by_command = earlier.is_some() && !reset.is_empty();
    if by_command {
        lifecycle.run_all(reset)?;
    } else if let Some(External { client: Some(client), broken, .. }) = earlier {
        let is_unloaded = client.unload();
        if broken.is_some() && !is_unloaded && before.is_empty() {
            return Err(Error::NotReady(
                "an earlier cell left the server broken, and there is no reset command".into(),
            ));
        }
    }
    lifecycle.run_all(before)?;
    Ok(by_command || !before.is_empty())
}

/// Without `resets`, a running server that the session has seen fail is left so.
fn close(
    mut session: ServerSession,
    stopped_by: Option<Error>,
    external: &mut BTreeMap<String, External>,
    resets: bool,
) -> Observation {
    let mut is_fresh = false;
    if !session.is_own() {
        let interrupt = session.lifecycle.launch.interrupt.clone();
        // The last request of a session that gave up shows nothing of the suspect before it.
        let is_in_doubt = stopped_by.is_some() && !session.is_broken;
        if !interrupt.is_raised() && !is_in_doubt && (resets || !session.is_broken) {
            is_fresh = session.heal();
        }
        // An interrupt may also have cut that healing short.
        if interrupt.is_raised() || is_in_doubt {
            session.heal_regardless();
        }
    }
    let ServerSession { lifecycle, client, mut steps, context_length, is_broken, has_garbled, .. } = session;
    let was_broken = resets && external.get(&lifecycle.record.url).is_some_and(|earlier| earlier.broken.is_some());
    // A session that measured nothing says nothing about the server's state.
    if stopped_by.is_none() || is_broken || steps.iter().any(|step| step.outcome != Outcome::NotMeasured) {
        lifecycle.find_unread_variables();
        if lifecycle.config.program.is_none() {
            let broken = is_broken.then(|| lifecycle.record.clone());
            let left = External { client: Some(client), broken, is_fresh, has_garbled: has_garbled && is_broken };
            external.insert(lifecycle.record.url.clone(), left);
        }
    }
    if was_broken && Reading::of(&steps) == Reading::BrokenFromTheStart {
        for step in &mut steps {
            step.outcome = Outcome::NotMeasured;
            step.reason = Some("an earlier cell broke the server, and it has not been healed".into());
        }
    }
    Observation { steps, context_length, stopped_by, ..Observation::default() }
}

fn with_log(mut server: Server, log: &LogFacts) -> Server {
    let off_the_gpu = (server.gpu_share == Some(0.0)).then(|| (Processor::Cpu, "none of the model is on a GPU".into()));
    (server.tower, server.tower_evidence) = log.tower.clone().or(off_the_gpu).unzip();
    server.gpu_share = server.gpu_share.or(log.gpu_share);
    server.log_tail = log.tail.iter().cloned().collect();
    server
}
