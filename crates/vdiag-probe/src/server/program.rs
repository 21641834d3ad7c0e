//! What a server is started from, and the server once it runs.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::Path;

use tempfile::TempDir;

use super::process::Group;
use super::{Container, Launch, LogFacts, container, ollama_store};
use crate::Error;

/// What a server is started from.
#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// A program and its arguments. No shell reads them.
    Command(Vec<String>),
    Container(Container),
}

/// A server that is stopped when this is dropped.
pub struct Running {
    pub(super) group: Group,
    pub(super) program: Program,
    pub(super) launch: Launch,
    /// It is deleted once the server has stopped.
    _ollama_store: Option<TempDir>,
}

/// A port on loopback that nothing listens on just now.
pub fn free_port() -> Result<u16, Error> {
    let address = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    address.map(|address| address.port()).map_err(|error| Error::Address(format!("no port is free ({error})")))
}

impl Program {
    /// The command that starts the server.
    pub fn command(&self, launch: &Launch) -> Vec<String> {
        match self {
            Self::Command(command) => command.clone(),
            Self::Container(container) => container.run_command(launch),
        }
    }

    /// Starts the server in a process group of its own, with its output going to `log_file`.
    pub fn start(&self, launch: &Launch, log_file: &Path) -> Result<Running, Error> {
        self.start_with(launch, &BTreeMap::new(), log_file)
    }

    /// The program gets the `added` variables too, and nobody asks whether it reads those.
    pub(crate) fn start_with(
        &self,
        launch: &Launch,
        added: &BTreeMap<String, String>,
        log_file: &Path,
    ) -> Result<Running, Error> {
        let mut whole = launch.with_variables(added);
        let mut command = self.command(&whole);
        let mut clean_up = Vec::new();
        let mut store = None;
        match self {
            Self::Container(container) => clean_up = container.remove_command(launch),
            Self::Command(_) => {
                let redirected =
                    ollama_store::redirect(&mut command, &mut whole, log_file.parent().unwrap_or(log_file));
                store = redirected.map_err(|reason| Error::Spawn { program: "Ollama".into(), reason })?;
            }
        }
        let group = Group::spawn(&command, &self.outside(&whole), log_file, None, &clean_up)?;
        Ok(Running { group, program: self.clone(), launch: launch.clone(), _ollama_store: store })
    }

    /// How commands for this server run on this machine.
    pub fn outside(&self, launch: &Launch) -> Launch {
        match self {
            Self::Command(_) => launch.clone(),
            Self::Container(_) => container::outside(launch),
        }
    }
}

impl Running {
    /// An error if the server has exited.
    pub fn check_alive(&mut self) -> Result<(), Error> {
        match self.group.status() {
            // A launcher may leave the server behind it.
            Some(status) if !status.success() || !self.group.has_members() => {
                Err(Error::NotReady(format!("the server exited with {status}")))
            }
            _ => Ok(()),
        }
    }

    /// Stops the server and everything that it started, and returns what its log says.
    pub fn stop(mut self) -> LogFacts {
        self.shut_down()
    }

    fn shut_down(&mut self) -> LogFacts {
        if let (Program::Container(container), false) = (&self.program, self.group.is_stopped()) {
            // An engine that was still creating the container can finish after its client is gone, so remove twice.
            let interrupted = self.launch.interrupt.is_raised();
            container.remove(&self.launch);
            self.group.stop();
            if interrupted {
                container.remove(&self.launch);
            }
        }
        self.group.stop()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shut_down();
    }
}
