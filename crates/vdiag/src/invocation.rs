//! What every command is given besides its own arguments.

use std::ffi::OsString;
use std::time::Duration;

use vdiag_probe::servers;
use vdiag_report::Terminal;

use crate::output;

pub struct Invocation {
    /// The command line from `vdiag` on, without the options that only say where its output goes.
    pub command: Vec<String>,
    /// Whether standard output gets the result as JSON, and nothing else.
    pub json: bool,
    pub verbose: bool,
}

impl Invocation {
    pub fn new(arguments: &[OsString], json: bool, verbose: bool) -> Self {
        let mut words = arguments.iter().skip(1).map(|word| word.to_string_lossy().into_owned());
        let mut command = vec!["vdiag".to_owned()];
        while let Some(word) = words.next() {
            match word.as_str() {
                // The rest is another program's.
                "--" => command.extend([word].into_iter().chain(&mut words)),
                // There it names the new weights file.
                "-o" if command.get(1).is_some_and(|name| name == "repair") => command.push(word),
                "--out" | "-o" | "--resume" => _ = words.next(),
                _ if word == "--json"
                    || word == "--verbose"
                    || word.starts_with("--out=")
                    || word.starts_with("--resume=") => {}
                _ => command.push(word),
            }
        }
        Self { command, json, verbose }
    }

    /// `given` may be the default, which has no room for the many slow starts of a Python server.
    pub fn budget(&self, given: Duration, server: &[String]) -> Duration {
        let is_the_default =
            !self.command.iter().take_while(|word| *word != "--").any(|word| word.starts_with("--budget"));
        if is_the_default && servers::python_server_in(server).is_some() { Duration::from_secs(3600) } else { given }
    }

    /// For results, whose quiet rows are folded unless it is verbose.
    pub fn terminal(&self) -> Terminal {
        output::terminal().verbose(self.verbose)
    }
}
