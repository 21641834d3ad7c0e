//! The commands that run a server in Docker or Podman.

use std::time::Duration;

use crate::command::output_of;
use crate::one_shot::run_once;
use crate::variable_name::must_end_a_string;
use crate::{Error, Interrupt, Launch, run_command};

const PULL_LIMIT: Duration = Duration::from_secs(3600);
const ENGINE_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    /// `docker` or `podman`. Without one, whichever is installed.
    pub engine: Option<String>,
    pub image: String,
    /// The server's port inside.
    pub port: u16,
    /// The port on loopback that it is published on. It also makes the container's name.
    pub published_port: String,
    /// For the engine, before the image.
    pub args: Vec<String>,
    /// For the image, after it.
    pub command: Vec<String>,
}

impl Container {
    fn name(&self) -> String {
        format!("vdiag-{}-{}", std::process::id(), self.published_port)
    }

    fn engine_command(&self, launch: &Launch, words: &[&str]) -> Vec<String> {
        let is_installed = |engine: &&str| outside(launch).locate(engine).is_file();
        let engine = self.engine.as_deref().or(["docker", "podman"].into_iter().find(is_installed)).unwrap_or("docker");
        [engine].iter().chain(words).map(|&word| word.to_owned()).collect()
    }

    pub fn pull_command(&self, launch: &Launch) -> Vec<String> {
        self.engine_command(launch, &["pull", &self.image])
    }

    pub fn run_command(&self, launch: &Launch) -> Vec<String> {
        let publish = format!("127.0.0.1:{}:{}", self.published_port, self.port);
        let mut command = self.engine_command(launch, &["run", "--rm", "--name", &self.name(), "-p", &publish]);
        for (name, value) in &launch.env {
            command.extend(value.iter().flat_map(|value| ["-e".to_owned(), format!("{name}={value}")]));
        }
        command.extend(self.args.clone());
        command.extend([&self.image].into_iter().chain(&self.command).cloned());
        command
    }

    pub fn remove_command(&self, launch: &Launch) -> Vec<String> {
        self.engine_command(launch, &["rm", "-f", &self.name()])
    }

    /// An image that cannot be pulled will do if it is here already: it may be a local build.
    pub fn pull(&self, launch: &Launch) -> Result<(), Error> {
        let inspect = self.engine_command(launch, &["image", "inspect", &self.image]);
        let pulled = run_command(&self.pull_command(launch), &outside(launch), PULL_LIMIT);
        pulled.or_else(|error| run_command(&inspect, &outside(launch), ENGINE_LIMIT).map_err(|_| error))
    }

    /// The value that the image gives the variable `name`.
    pub fn variable(&self, name: &str, launch: &Launch) -> Option<String> {
        let command = self.engine_command(
            launch,
            &["image", "inspect", "--format", "{{range .Config.Env}}{{println .}}{{end}}", &self.image],
        );
        let log = tempfile::NamedTempFile::new().ok()?;
        let listed = run_once(&command, &outside(launch), log.path(), |_| Vec::new(), ENGINE_LIMIT).ok()?.output;
        listed.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    }

    pub fn remove(&self, launch: &Launch) {
        // This runs after Ctrl-C too. It fails only if the container is gone already.
        let regardless = Launch { interrupt: Interrupt::default(), ..outside(launch) };
        let _ = run_command(&self.remove_command(launch), &regardless, ENGINE_LIMIT);
    }

    /// Whether a program, library or Python file of the image holds `word`. `None` if the search failed.
    pub fn mentions(&self, word: &str, launch: &Launch) -> Option<bool> {
        // find's status cannot tell "no match" from "no grep", so the caller also looks for a word that must be there.
        let files = [
            "find", "/", "-xdev", "-type", "f", "(", "-perm", "-100", "-o", "-name", "*.so*", "-o", "-name", "*.py",
            ")",
        ];
        // With -z, a line ends where a C string does.
        let pattern = if must_end_a_string(word) { format!("{word}$") } else { word.into() };
        let search = ["-exec", "grep", "-lsz", "-e", &pattern, "{}", "+"];
        let command = self.engine_command(launch, &[&["exec", &self.name()][..], &files, &search].concat());
        let (status, lines) = output_of(&command, &outside(launch), ENGINE_LIMIT).ok()?;
        status.map(|_| lines.iter().any(|line| line.starts_with('/')))
    }
}

/// A container's variables are for its inside, and would mislead its engine.
pub(crate) fn outside(launch: &Launch) -> Launch {
    Launch { env: Default::default(), ..launch.clone() }
}
