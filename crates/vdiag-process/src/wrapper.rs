//! Programs in a server's command that do not pass their environment on to the server.

use std::path::Path;

use regex::{Captures, Regex};

use crate::script::script_at;

const ENGINES: [&str; 3] = ["docker", "podman", "nerdctl"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapper {
    /// `docker run` and the like.
    ContainerEngine,
    Sudo,
}

impl Wrapper {
    /// The one in `command`, or in a script that it names or holds. Relative paths start at `folder`.
    pub fn of(command: &[String], folder: &Path) -> Option<Self> {
        let scripts = command.iter().filter_map(|word| script_at(&folder.join(word))).flatten();
        let mut lines = command.iter().cloned().chain(scripts);
        let in_line = |line: String| Self::among(&line.split_whitespace().map(String::from).collect::<Vec<_>>());
        Self::among(command).or_else(|| lines.find_map(in_line)).map(|(wrapper, _)| wrapper)
    }

    /// With its place among `words`. The engine comes first, since in `sudo docker run` it is nearer to the server.
    fn among(words: &[String]) -> Option<(Self, usize)> {
        let starts_a_container = |pair: &[String]| {
            ENGINES.iter().any(|engine| is_program(&pair[0], engine))
                && ["run", "exec", "start", "compose", "container"].contains(&pair[1].as_str())
        };
        if let Some(at) = words.windows(2).position(starts_a_container) {
            return Some((Self::ContainerEngine, at));
        }
        let at = words.iter().position(|word| !is_program(word, "env") && word != "exec" && !word.contains('='))?;
        (is_program(&words[at], "sudo") && at + 1 < words.len()).then_some((Self::Sudo, at))
    }
}

pub fn is_program(word: &str, program: &str) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".exe").trim_end_matches(".EXE") == program && !word.contains('=')
}

/// Puts a variable into `command` where it would otherwise be dropped or overridden. Returns whether it did.
pub fn set_in_command(command: &mut Vec<String>, name: &str, value: &str) -> bool {
    let assignment = format!("{name}={value}");
    // It may be a word of its own, an engine's option, or part of a shell's script.
    let assigned = format!(r#"(^|\s|^--env=|^-e){}=("[^"]*"|'[^']*'|[\w.-]*)"#, regex::escape(name));
    let assigned = Regex::new(&assigned).expect("the name is escaped");
    let mut is_set = false;
    for word in command.iter_mut().filter(|word| assigned.is_match(word)) {
        *word = assigned.replace_all(word, |found: &Captures| format!("{}{assignment}", &found[1])).into_owned();
        is_set = true;
    }
    match Wrapper::among(command) {
        _ if is_set => {}
        Some((Wrapper::Sudo, at)) => command.insert(at + 1, assignment),
        Some((Wrapper::ContainerEngine, at)) => {
            let Some(verb) = command[at..].iter().position(|word| word == "run" || word == "exec") else {
                return false;
            };
            command.splice(at + verb + 1..at + verb + 1, ["-e".into(), assignment]);
        }
        None => return false,
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An underscore stands for a space inside a word.
    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(|word| word.replace('_', " ")).collect()
    }

    #[test]
    fn a_variable_goes_where_the_server_gets_it() {
        for (typed, expected) in [
            ("docker run --gpus all eye -m a", Some("docker run -e A=1 --gpus all eye -m a")),
            ("sudo /usr/bin/podman container run eye", Some("sudo /usr/bin/podman container run -e A=1 eye")),
            ("docker run --env=A=0 eye", Some("docker run --env=A=1 eye")),
            ("sudo -u eye llama-server", Some("sudo A=1 -u eye llama-server")),
            ("env A=0 AB=0 llama-server", Some("env A=1 AB=0 llama-server")),
            ("sh -c A=0_llama-server", Some("sh -c A=1 llama-server")),
            ("sh -c export_A='0';_llama-server", Some("sh -c export A=1; llama-server")),
            ("docker compose up", None),
            ("llama-server --alias sudo -m docker", None),
        ] {
            let mut command = words(typed);
            assert_eq!(set_in_command(&mut command, "A", "1"), expected.is_some(), "{typed}");
            assert_eq!(command.join(" "), expected.unwrap_or(typed));
        }
    }

    #[test]
    fn a_wrapper_is_found_in_a_script_too() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("serve.sh"), "# no sudo here\nexec docker run eye\n").unwrap();
        let of = |line: &str| Wrapper::of(&words(line), folder.path());
        assert_eq!(of("./serve.sh"), Some(Wrapper::ContainerEngine));
        assert_eq!(of("sh -c exec_sudo_llama-server"), Some(Wrapper::Sudo));
        assert_eq!(of("llama-completion -p what_is_sudo_for"), None);
    }
}
