//! The user's server with some of its settings changed.

use std::collections::BTreeMap;

use vdiag_probe::ServerConfig;
use vdiag_probe::servers::ollama::program_in;
use vdiag_probe::setting::leave_out;
use vdiag_process::{Program, set_in_command};
use vdiag_record::SettingChange;

use crate::probe::Probe;

/// By name. One without a value is unset.
type Variables = BTreeMap<String, Option<String>>;

impl Probe {
    pub fn with(&self, change: &SettingChange) -> Self {
        let mut probe = self.clone();
        probe.server.env.extend(apply(change, &mut probe.command));
        probe.requests.options.extend(change.options.clone());
        add_the_import(change, &self.command, &mut probe.server);
        probe
    }
}

pub(crate) fn config_with(original: &ServerConfig, change: &SettingChange) -> ServerConfig {
    let mut config = original.clone();
    add_the_import(change, original.command(), &mut config);
    if let Some(Program::Command(words)) = &mut config.program {
        config.env.extend(apply(change, words));
    }
    config
}

fn add_the_import(change: &SettingChange, command: &[String], config: &mut ServerConfig) {
    if let Some((import, ollama)) = change.import.as_ref().zip(program_in(command)) {
        config.has_an_empty_store = true;
        config.setup.push(import.command(ollama));
        config.model = Some(import.model.clone());
    }
}

/// `command` with `change`, or what creates the changed model, as a user would type it. Empty if only requests change.
pub fn command_with(command: &[String], change: &SettingChange) -> Vec<String> {
    if !change.needs_a_start() {
        return Vec::new();
    } else if let Some(import) = &change.import {
        return import.command(&["ollama".into()]);
    }
    let mut command = without_a_free_port(command);
    let mut unset = Vec::new();
    let mut set = Vec::new();
    for (name, value) in apply(change, &mut command) {
        match value {
            Some(value) => set.push(format!("{name}={value}")),
            None if std::env::var_os(&name).is_some() => unset.extend(["-u".into(), name]),
            None => {}
        }
    }
    if !unset.is_empty() {
        unset.insert(0, "env".into());
    }
    [unset, set, command].concat()
}

/// Returns the variables that have no place in `command` itself.
fn apply(change: &SettingChange, command: &mut Vec<String>) -> Variables {
    let mut variables = Variables::new();
    for name in change.left_out.iter().chain(&change.replaced) {
        leave_out(command, name);
        if !name.starts_with('-') {
            variables.insert(name.clone(), None);
        }
    }
    for (name, value) in &change.variables {
        if !set_in_command(command, name, value) {
            variables.insert(name.clone(), Some(value.clone()));
        }
    }
    add_arguments(command, &change.arguments);
    variables
}

/// A long flag that `command` has already gets the new value, since some servers refuse to be given one twice.
fn add_arguments(command: &mut Vec<String>, arguments: &[String]) {
    if arguments.is_empty() || command.windows(arguments.len()).any(|words| words == arguments) {
        return;
    }
    if let [flag, value] = arguments
        && flag.starts_with("--")
        && let Some(at) = command.iter().rposition(|word| word.split('=').next() == Some(flag))
    {
        match command.get(at + 1) {
            Some(_) if command[at] == *flag => command[at + 1] = value.clone(),
            _ => command[at] = format!("{flag}={value}"),
        }
        return;
    }
    command.extend_from_slice(arguments);
}

/// `command` as a user would run it without vdiag, where `{port}` means nothing.
pub fn without_a_free_port(command: &[String]) -> Vec<String> {
    let mut command = command.to_vec();
    if let Some(at) = command.windows(2).position(|pair| pair == ["--port", "{port}"]) {
        command.drain(at..at + 2);
    }
    command.retain(|word| word != "--port={port}");
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_flag_is_never_given_twice() {
        let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>();
        for (typed, added, expected) in [
            ("tgi --dtype float16 --port 1", "--dtype bfloat16", "tgi --dtype bfloat16 --port 1"),
            ("tgi --dtype=float16", "--dtype bfloat16", "tgi --dtype=bfloat16"),
            ("tgi --kv-cache-dtype fp8", "--dtype bfloat16", "tgi --kv-cache-dtype fp8 --dtype bfloat16"),
            ("taskset -c 1 llama-server", "-c 16384", "taskset -c 1 llama-server -c 16384"),
        ] {
            let mut command = words(typed);
            add_arguments(&mut command, &words(added));
            assert_eq!(command, words(expected));
        }
    }
}
