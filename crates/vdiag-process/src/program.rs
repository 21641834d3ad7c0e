//! What a server is started from, and the server once it runs.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::Path;
use std::process::ExitStatus;

use crate::group::Group;
use crate::{Container, Error, Launch, LineReader, LogFacts, container};

/// What a server is started from.
#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// A program and its arguments. No shell reads them.
    Command(Vec<String>),
    Container(Container),
}

/// A server that is stopped when this is dropped.
pub struct Running {
    pub group: Group,
    pub program: Program,
    pub launch: Launch,
}

/// A port on loopback that nothing listens on just now.
pub fn free_port() -> Result<u16, Error> {
    let address = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    address.map(|address| address.port()).map_err(Error::NoPort)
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
    ///
    /// It gets the `added` variables too, and nobody asks whether it reads those.
    pub fn start(
        &self,
        launch: &Launch,
        added: &BTreeMap<String, String>,
        log_file: &Path,
        read_line: LineReader,
    ) -> Result<Running, Error> {
        let whole = launch.with_variables(added);
        let clean_up = match self {
            Self::Container(container) => container.remove_command(launch),
            Self::Command(_) => Vec::new(),
        };
        let group = Group::spawn(&self.command(&whole), &self.outside(&whole), log_file, read_line, None, &clean_up)?;
        Ok(Running { group, program: self.clone(), launch: launch.clone() })
    }

    /// Its command, or a container's arguments and command.
    pub fn words(&self) -> Vec<String> {
        match self {
            Self::Command(words) => words.clone(),
            Self::Container(container) => [&container.args[..], &container.command].concat(),
        }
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
    /// `None` while the server lives. A launcher that ends well may leave the server behind it.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.group.status().filter(|status| !status.success() || !self.group.has_members())
    }

    pub fn log_so_far(&self) -> LogFacts {
        self.group.log_so_far()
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
