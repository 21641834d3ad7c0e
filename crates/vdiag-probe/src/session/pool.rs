//! What the sessions of one run share, and what each of them leaves behind.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use vdiag_process::{Fingerprints, Interrupt, LogFacts, Mentions, Secrets};
use vdiag_record::{Hardware, Matrix, Server, Step, Warning};

use crate::client::Client;
use crate::{Error, ServerConfig};

#[derive(Default)]
pub struct ServerPool {
    /// The logs of servers that it starts are written under it.
    pub out: PathBuf,
    pub interrupt: Interrupt,
    /// If set, a running server is reset only when a session asks for that, or after one that was cut short.
    pub leaves_resets_to_its_caller: bool,
    /// For requests whose options load the model in another way, which its other clients would go on getting.
    pub unloads_after_a_session: bool,
    /// Servers that vdiag did not start, by address, as their last session left them.
    pub(super) external: BTreeMap<String, External>,
    pub(super) mentions: Mentions,
    /// The container images that have been pulled.
    pub(super) pulled: Vec<String>,
    fingerprints: Fingerprints,
}

#[derive(Clone, Default)]
pub(super) struct External {
    /// `None` if that session was in a run that is now resumed.
    pub(super) client: Option<Client>,
    /// Set if its last request failed.
    pub(super) broken: Option<Server>,
    /// Whether a reset has healed it since the last request of that session.
    pub(super) is_fresh: bool,
    /// Whether that session saw garbage that no reset has followed.
    pub(super) has_garbled: bool,
}

/// What one session found. Its `secrets` are hidden only in the log so far.
#[derive(Default)]
pub struct Observation {
    pub server: Server,
    pub steps: Vec<Step>,
    pub warnings: Vec<Warning>,
    pub log: LogFacts,
    pub context_length: Option<u64>,
    /// Why the session ended early, or never began.
    pub stopped_by: Option<Error>,
    pub secrets: Secrets,
}

impl ServerPool {
    pub fn new(out: &Path, interrupt: &Interrupt) -> Self {
        Self { out: out.into(), interrupt: interrupt.clone(), ..Self::default() }
    }

    /// Remembers how a saved run left the servers that it did not start.
    pub fn resume(&mut self, saved: &Matrix) {
        let used = saved.cells.iter().flat_map(|cell| &cell.shown.server);
        for server in used.filter(|server| server.command.is_empty()) {
            let broken = saved.left_broken.iter().find(|broken| broken.url == server.url).cloned();
            self.external.insert(server.url.clone(), External { broken, ..External::default() });
        }
    }

    /// The first of the files that `saved` was made from which `config` would now find changed or gone.
    pub fn changed_file<'a>(&mut self, config: &ServerConfig, saved: &'a Server) -> Option<&'a str> {
        let now = self.files_of(config);
        saved.files.iter().find(|(name, old)| now.get(*name) != Some(old)).map(|(name, _)| name.as_str())
    }

    /// A fingerprint of each file that `config` starts its server from.
    pub fn files_of(&mut self, config: &ServerConfig) -> BTreeMap<String, String> {
        self.fingerprints.of(&config.words(), &config.launch())
    }

    /// The servers that vdiag did not start, and whose last request failed.
    pub fn left_broken(&self) -> Vec<Server> {
        self.external.values().filter_map(|external| external.broken.clone()).collect()
    }

    /// A log's path below `out`. That of an earlier run is not written over, since its result may name it.
    pub(super) fn new_log(&self, name: &str) -> String {
        let mut paths =
            [format!("logs/{name}.log")].into_iter().chain((2..).map(|run| format!("logs/{name}.{run}.log")));
        paths.find(|path| !self.out.join(path).exists()).expect("the names are endless")
    }
}

impl Observation {
    /// Takes from the log what the server has not said itself.
    pub(super) fn with_log(mut self, log: LogFacts) -> Self {
        let server = &mut self.server;
        if let Some((hardware, evidence)) = log.tower.clone() {
            server.place_the_tower(hardware, evidence);
        } else if server.gpu_share == Some(0.0) {
            server.place_the_tower(Hardware::Cpu, "none of the model is on a GPU".into());
        }
        server.gpu_share = server.gpu_share.or(log.gpu_share);
        server.log_tail = log.tail.iter().cloned().collect();
        if !log.around_a_crash.is_empty() {
            server.log_at_failure = log.around_a_crash.clone();
        }
        Self { log, ..self }
    }
}
