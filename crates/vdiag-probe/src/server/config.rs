//! All that is needed to reach a server, or to start one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use vdiag_record::Processor;
use vdiag_record::printed::{PlannedCell, PlannedCommand};

use super::{Launch, Program};
use crate::{BaseUrl, Dialect, Error, Secrets, Timeouts};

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
    /// Commands to run before the server starts.
    pub before: Vec<Vec<String>>,
    /// Commands to run once it is ready.
    pub setup: Vec<Vec<String>>,
    /// Commands to run after the last request.
    pub stop: Vec<Vec<String>>,
    /// Commands that clear a server that vdiag does not start.
    pub reset: Vec<Vec<String>>,
    /// The log of a server that vdiag does not start.
    pub log: Option<PathBuf>,
    pub dialect: Option<Dialect>,
    pub model: Option<String>,
    /// The variable that holds the API key, if it is not [`ServerConfig::KEY_VARIABLE`].
    pub key_variable: Option<String>,
    /// The key that the program's own arguments give it.
    pub(super) given_key: Option<String>,
    /// Those that its requests will have, as `NAME=VALUE`. One may be a credential.
    pub request_options: Vec<String>,
    /// Where the vision encoder must run for the replies to count.
    pub require: Option<Processor>,
    pub timeouts: Timeouts,
}

impl ServerConfig {
    /// A free port takes its place in the URL, the variables and the commands. None of those can hold it otherwise.
    pub const PORT: &str = "\0";
    pub const KEY_VARIABLE: &str = "VDIAG_API_KEY";

    /// Refuses what would fail at every attempt to connect.
    pub fn check(&self) -> Result<(), Error> {
        let url = self.url.replace(Self::PORT, "1").parse::<BaseUrl>();
        url.map_err(|error| Error::Address(format!("the server's URL: {error}")))?;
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
        match &self.program {
            Some(Program::Command(words)) => commands.push(words.clone()),
            Some(Program::Container(container)) => commands.extend([container.args.clone(), container.command.clone()]),
            None => {}
        }
        for command in [&commands, &self.before, &self.setup, &self.stop, &self.reset].into_iter().flatten() {
            secrets = secrets.with_those_in(command);
        }
        // Before a server that is running already, a command can only be there to reset it.
        let resets = self.reset.iter().chain(self.before.iter().filter(|_| self.program.is_none()));
        resets.fold(secrets, |secrets, command| secrets.with_the_line_of(command))
    }

    pub(crate) fn launch(&self) -> Launch {
        Launch {
            folder: self.folder.clone(),
            env: self.env.clone(),
            secrets: self.secrets(),
            has_setup: !self.setup.is_empty(),
            ..Launch::default()
        }
    }

    pub(crate) fn on_port(&self, port: &str) -> Self {
        let mut config = self.clone();
        let mut texts: Vec<&mut String> = vec![&mut config.url];
        texts.extend(config.env.values_mut().flatten());
        texts.extend([&mut config.before, &mut config.setup, &mut config.stop].into_iter().flatten().flatten());
        match &mut config.program {
            Some(Program::Command(words)) => texts.extend(words),
            Some(Program::Container(container)) => {
                texts.extend(container.args.iter_mut().chain(&mut container.command));
                texts.push(&mut container.published_port);
            }
            None => {}
        }
        for text in texts {
            *text = text.replace(Self::PORT, port);
        }
        config
    }

    /// The URL, variables and commands that a session would use, without secrets.
    pub fn dry_run(&self) -> PlannedCell {
        let config = self.on_port("{port}");
        let launch = config.launch();
        let container = if let Some(Program::Container(container)) = &config.program { Some(container) } else { None };
        let stages = [
            ("reset", config.reset.clone()),
            ("pull", container.iter().map(|container| container.pull_command(&launch)).collect()),
            ("before", config.before.clone()),
            ("start", config.program.iter().map(|program| program.command(&launch)).collect()),
            ("setup", config.setup.clone()),
            ("stop", config.stop.clone()),
            ("remove", container.iter().map(|container| container.remove_command(&launch)).collect()),
        ];
        let hide = |text: &String| launch.secrets.hide(text);
        let mut commands = Vec::new();
        for (purpose, all) in stages {
            commands.extend(
                all.iter().map(|words| PlannedCommand { purpose, command: launch.secrets.hide_in_words(words) }),
            );
        }
        PlannedCell {
            env: config.env.iter().map(|(name, value)| (name.clone(), value.as_ref().map(hide))).collect(),
            commands,
            url: Some(config.url),
            ..PlannedCell::default()
        }
    }
}
