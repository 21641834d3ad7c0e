//! From a server's config to its running processes.

use std::collections::BTreeMap;
use std::path::Path;

use tempfile::TempDir;
use vdiag_process::{Container, Launch, Program, Running};
use vdiag_record::Reason;
use vdiag_record::printed::{PlannedCell, PlannedCommand};
use vdiag_trace::Tracer;

use crate::adapter::value_of;
use crate::{BaseUrl, Error, ServerConfig, servers};

/// It is stopped when this is dropped.
pub(crate) struct StartedServer {
    pub(crate) running: Running,
    /// They are deleted after it has stopped.
    _folders: Vec<TempDir>,
}

impl ServerConfig {
    /// Makes the `words` that a user typed after `--` the program, and works out its address unless `url` is set.
    ///
    /// `url` stays empty for a command that is no server as far as vdiag can tell.
    pub fn start_with(&mut self, words: &[String]) -> Result<(), Error> {
        let has_placeholder = words.iter().any(|word| word.contains("{port}"));
        let mut words: Vec<String> = words.iter().map(|word| word.replace("{port}", Self::PORT)).collect();
        self.given_key = value_of(&words, "--api-key").and_then(|keys| keys.split(',').next()).map(Into::into);
        self.url = self.url.replace("{port}", Self::PORT);
        let completed = servers::all().try_for_each(|server| server.complete_command(&mut words, self));
        if self.url.is_empty() && has_placeholder {
            self.url = format!("http://{}:{}", Self::LOOPBACK, Self::PORT);
        }
        self.program = Some(Program::Command(words));
        completed
    }

    /// The settings among the variables that its program gets, as `NAME=VALUE`.
    pub fn settings_in_variables(&self) -> Vec<String> {
        let mut variables = BTreeMap::new();
        if !self.command().is_empty() {
            variables.extend(
                std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string())),
            );
        }
        variables.retain(|name, _| !self.env.contains_key(name));
        variables.extend(self.set_variables());
        servers::settings_among(variables.iter().map(|(name, value)| format!("{name}={value}")))
    }

    /// The same server with the tracers loaded into it.
    pub(crate) fn traced_by(&self, tracer: &Tracer) -> Self {
        let mut traced = self.clone();
        let is_a_container = matches!(self.program, Some(Program::Container(_)));
        traced.program_env = tracer.variables(|name| match self.env.get(name) {
            Some(value) => value.clone(),
            None if is_a_container => None,
            None => std::env::var(name).ok(),
        });
        // A command such as `env PYTHONPATH=src python` would drop the tracer.
        if let Some(Program::Command(words) | Program::Container(Container { args: words, .. })) = &mut traced.program {
            for word in words.iter_mut().filter(|word| word.starts_with("PYTHONPATH=")) {
                let own = word.split_off("PYTHONPATH=".len());
                *word += &tracer.python_path(Some(own));
            }
        }
        traced.tracer_folder = Some(tracer.folder().into());
        if let Some(Program::Container(container)) = &mut traced.program {
            let folder = tracer.folder().display();
            container.args.extend(["-v".into(), format!("{folder}:{folder}:ro")]);
        }
        traced
    }

    /// With the port filled in, and ready to be started.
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
        for server in servers::all() {
            server.protect_container(&mut config);
        }
        config
    }

    /// Starts its program, which it must have, with the output going to `log_file`.
    pub(crate) fn start(&self, launch: &Launch, log_file: &Path) -> Result<StartedServer, Error> {
        let url: BaseUrl = self.url.parse()?;
        if url.is_listening() {
            return Err(Error::NotReady(Reason::AddressTaken { url: url.to_string() }));
        }
        let mut config = self.clone();
        let mut folders = Vec::new();
        for server in servers::all() {
            folders.extend(server.protect_files(&mut config, log_file.parent().unwrap_or(log_file))?);
            server.find_its_libraries(&mut config);
            self.tracer_folder.iter().for_each(|folder| server.let_the_tracer_in(&mut config, folder));
        }
        let launch = &Launch { folder: config.folder, ..launch.clone() };
        let program = config.program.expect("only a server with a program is started");
        if let (Program::Container(container), Some(path)) = (&program, config.program_env.get_mut("PYTHONPATH"))
            && !self.env.contains_key("PYTHONPATH")
            && let Some(of_the_image) = container.variable("PYTHONPATH", launch)
        {
            *path += &format!(":{of_the_image}");
        }
        let running = program.start(launch, &config.program_env, log_file, servers::read_log_line)?;
        Ok(StartedServer { running, _folders: folders })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_gets_a_port_on_loopback_unless_it_has_one() {
        for (typed, added, url) in [
            ("bin/llama-server -m a.gguf", " --host 127.0.0.1 --port {port}", "http://127.0.0.1:{port}"),
            ("env A=1 llama-server --port 8080", " --host 127.0.0.1", "http://127.0.0.1:8080"),
            ("llama serve --host 0.0.0.0 --port {port}", "", "http://127.0.0.1:{port}"),
            ("llama-server --host ::1 --port=9", "", "http://[::1]:9"),
            ("/usr/bin/ollama serve", "", "http://127.0.0.1:{port}"),
            ("./start.sh --listen=:{port}", "", "http://127.0.0.1:{port}"),
            ("llama-completion -m llama-server.gguf", " --no-warmup", ""),
            ("llama-completion --warmup", "", ""),
            ("ollama list", "", ""),
        ] {
            let mut config = ServerConfig::default();
            config.start_with(&typed.split(' ').map(Into::into).collect::<Vec<_>>()).unwrap();
            let planned = config.dry_run();
            assert_eq!(planned.commands[0].command.join(" "), format!("{typed}{added}"));
            assert_eq!(planned.url.unwrap(), url);
            assert_eq!(planned.env.contains_key("OLLAMA_HOST"), typed.ends_with("ollama serve"));
        }
    }

    #[test]
    fn a_key_among_the_arguments_is_used_and_hidden() {
        let mut config = ServerConfig::default();
        config.start_with(&["llama-server", "--api-key", "open-sesame"].map(Into::into)).unwrap();
        assert_eq!(config.key().as_deref(), Some("open-sesame"));
        assert_eq!(config.dry_run().commands[0].command[2], "[hidden]");
    }

    #[test]
    fn every_secret_among_the_arguments_is_hidden_and_no_setting_is() {
        let typed = "env HF_TOKEN=hf_aaaaaaaaaa llama-server -hft hf_bbbbbbbbbb --hf-token=hf_cccccccccc \
                     --api-key hf_dddddddddd,hf_eeeeeeeeee --api-key-file /etc/llama/keys --image-max-tokens 4096";
        let mut config = ServerConfig::default();
        config.start_with(&Vec::from_iter(typed.split(' ').map(Into::into))).unwrap();
        let shown = config.dry_run().commands[0].command.join(" ");
        assert!(!shown.contains("hf_") && shown.contains("/etc/llama/keys --image-max-tokens 4096"), "{shown}");
    }
}
