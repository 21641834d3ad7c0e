//! All that is needed to reach a server, or to start one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use vdiag_process::{Launch, Program, Secrets, run_command};
use vdiag_record::{Processor, ServerKind};

use crate::{BaseUrl, Error, Timeouts};

/// Each command is a program and its arguments.
#[derive(Clone, Default)]
pub struct ServerConfig {
    pub url: String,
    /// Without one, the server is someone else's, and already runs.
    pub program: Option<Program>,
    /// Commands run here.
    pub folder: PathBuf,
    /// A variable without a value is unset.
    pub env: BTreeMap<String, Option<String>>,
    /// More variables, for the server's own program and none of the commands below. Results leave them out.
    pub program_env: BTreeMap<String, String>,
    /// That of the tracer, if it is traced.
    pub tracer_folder: Option<PathBuf>,
    /// Commands to run before the server starts.
    pub before: Vec<Vec<String>>,
    /// Commands to run once it is ready.
    pub setup: Vec<Vec<String>>,
    /// Whether an Ollama gets none of the user's models. `ollama create` would touch their files through the links.
    pub has_an_empty_store: bool,
    /// Commands to run after the last request.
    pub stop: Vec<Vec<String>>,
    /// Commands that clear a server that vdiag does not start.
    pub reset: Vec<Vec<String>>,
    /// The log of a server that vdiag does not start.
    pub log: Option<PathBuf>,
    pub kind: Option<ServerKind>,
    pub model: Option<String>,
    /// The variable that holds the API key, if it is not [`ServerConfig::KEY_VARIABLE`].
    pub key_variable: Option<String>,
    /// The key that the program's own arguments give it.
    pub given_key: Option<String>,
    /// Those that its requests will have, as `NAME=VALUE`. One may be a credential.
    pub request_options: Vec<String>,
    /// Where the vision encoder must run for the replies to count.
    pub require: Option<Processor>,
    pub timeouts: Timeouts,
}

impl ServerConfig {
    /// A free port takes its place in the URL, the variables and the commands. None of those can hold it otherwise.
    pub const PORT: &str = "\0";
    pub(crate) const LOOPBACK: &str = "127.0.0.1";
    pub const KEY_VARIABLE: &str = "VDIAG_API_KEY";

    /// Refuses what would fail at every attempt to connect.
    pub fn check(&self) -> Result<(), Error> {
        let url = self.url.replace(Self::PORT, "1").parse::<BaseUrl>();
        url.map_err(|error| Error::invalid(format!("the server's URL: {error}")))?;
        if self.key_variable.is_some() && self.key().is_none() {
            return Err(Error::NoKey);
        }
        Ok(())
    }

    pub(crate) fn key(&self) -> Option<String> {
        let from_variable = || std::env::var(self.key_variable.as_deref().unwrap_or(Self::KEY_VARIABLE)).ok();
        let key = self.given_key.clone().or_else(from_variable)?;
        Some(key.trim().to_owned()).filter(|key| !key.is_empty())
    }

    /// The variables of `env` that have a value.
    pub(crate) fn set_variables(&self) -> impl Iterator<Item = (String, String)> {
        self.env.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
    }

    /// Its key, and whatever looks like a credential in its commands, its options and the variables that it would get.
    pub fn secrets(&self) -> Secrets {
        let inherited =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut secrets = Secrets::new(self.key().as_deref(), inherited);
        let variables = self.set_variables().map(|(name, value)| format!("{name}={value}"));
        let mut commands = vec![variables.chain(self.request_options.clone()).collect()];
        commands.extend(self.program.as_ref().map(Program::words));
        for command in [&commands, &self.before, &self.setup, &self.stop, &self.reset].into_iter().flatten() {
            secrets = secrets.with_those_in(command);
        }
        // Before a server that is running already, a command can only be there to reset it.
        let before = if self.program.is_none() { &self.before[..] } else { &[] };
        self.reset.iter().chain(before).fold(secrets, |secrets, command| secrets.with_the_line_of(command))
    }

    pub(crate) fn launch(&self) -> Launch {
        Launch { folder: self.folder.clone(), env: self.env.clone(), secrets: self.secrets(), ..Launch::default() }
    }

    /// Empty unless its program is a command.
    pub fn command(&self) -> &[String] {
        if let Some(Program::Command(words)) = &self.program { words } else { &[] }
    }

    /// Runs `commands` on this machine, one after the other.
    pub(crate) fn run_all(&self, commands: &[Vec<String>], launch: &Launch) -> Result<(), Error> {
        let launch = self.program.as_ref().map_or(launch.clone(), |program| program.outside(launch));
        Ok(commands.iter().try_for_each(|command| run_command(command, &launch, self.timeouts.startup))?)
    }

    /// All that may name a file which the server is made from.
    pub(crate) fn words(&self) -> Vec<String> {
        let mut words: Vec<String> = self.before.iter().chain(&self.setup).flatten().cloned().collect();
        words.extend(self.env.values().flatten().cloned());
        words.extend(self.program.iter().flat_map(Program::words));
        words
    }
}
