//! A server from the command that a user typed after `--`.

use super::wrapper::is_program;
use super::{Program, ServerConfig, Wrapper};

const LOOPBACK: &str = "127.0.0.1";

impl ServerConfig {
    /// Makes `words` the program, and works out its address unless `url` is set.
    ///
    /// `url` stays empty for a command that is no server as far as vdiag can tell.
    pub fn start_with(&mut self, words: &[String]) {
        let has_placeholder = words.iter().any(|word| word.contains("{port}"));
        let mut words: Vec<String> = words.iter().map(|word| word.replace("{port}", Self::PORT)).collect();
        self.given_key = value_of(&words, "--api-key").and_then(|keys| keys.split(',').next()).map(Into::into);
        let is_ollama = runs(&words, "ollama", Some("serve"));
        if is_ollama {
            // As it starts, Ollama deletes the blobs that it does not know, which another release may be using.
            self.env.insert("OLLAMA_NOPRUNE".into(), Some("1".into()));
        }

        if !self.url.is_empty() {
            self.url = self.url.replace("{port}", Self::PORT);
        } else if runs(&words, "llama-server", None) || runs(&words, "llama", Some("serve")) {
            let host = given_or_added(&mut words, "--host", LOOPBACK);
            let port = given_or_added(&mut words, "--port", Self::PORT);
            self.url = format!("http://{}:{port}", in_a_url(&host));
        } else if is_ollama {
            self.url = format!("http://{LOOPBACK}:{}", Self::PORT);
            self.env.insert("OLLAMA_HOST".into(), Some(format!("{LOOPBACK}:{}", Self::PORT)));
        } else if has_placeholder {
            self.url = format!("http://{LOOPBACK}:{}", Self::PORT);
        } else if runs(&words, "llama-completion", None) && !words.iter().any(|word| word.ends_with("-warmup")) {
            // Its whole run is one trace, and an overflow on the warm-up's made-up tokens would take the blame.
            words.push("--no-warmup".into());
        }
        self.program = Some(Program::Command(words));
    }

    fn own_command(&self) -> &[String] {
        if let Some(Program::Command(words)) = &self.program { words } else { &[] }
    }

    /// What keeps the environment from the server, if its program is a command.
    pub fn wrapper(&self) -> Option<Wrapper> {
        Wrapper::of(self.own_command(), &self.folder)
    }

    /// Whether the command is `llama serve`, which is what llama.cpp's installer gives.
    pub fn runs_llama_serve(&self) -> bool {
        runs(self.own_command(), "llama", Some("serve"))
    }

    /// The words before `serve`, if the command is `ollama serve`.
    pub fn ollama_program(&self) -> Option<&[String]> {
        place_of(self.own_command(), "ollama", Some("serve")).map(|at| &self.own_command()[..=at])
    }
}

/// The program may come after a wrapper such as `env` or `taskset`.
fn place_of(words: &[String], program: &str, subcommand: Option<&str>) -> Option<usize> {
    let is_followed = |at: usize| subcommand.is_none_or(|name| words.get(at + 1).is_some_and(|word| word == name));
    (0..words.len()).find(|&at| is_program(&words[at], program) && is_followed(at))
}

fn runs(words: &[String], program: &str, subcommand: Option<&str>) -> bool {
    place_of(words, program, subcommand).is_some()
}

/// The last one counts.
fn value_of<'a>(words: &'a [String], flag: &str) -> Option<&'a str> {
    (0..words.len()).rev().find_map(|at| match words[at].strip_prefix(flag)? {
        "" => words.get(at + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

fn given_or_added(words: &mut Vec<String>, flag: &str, usual: &str) -> String {
    value_of(words, flag).map(Into::into).unwrap_or_else(|| {
        words.extend([flag.into(), usual.into()]);
        usual.into()
    })
}

fn in_a_url(host: &str) -> String {
    match host {
        "0.0.0.0" => LOOPBACK.into(),
        "::" => "[::1]".into(),
        _ if host.contains(':') => format!("[{host}]"),
        _ => host.into(),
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
            config.start_with(&typed.split(' ').map(Into::into).collect::<Vec<_>>());
            let planned = config.dry_run();
            assert_eq!(planned.commands[0].command.join(" "), format!("{typed}{added}"));
            assert_eq!(planned.url.unwrap(), url);
            assert_eq!(planned.env.contains_key("OLLAMA_HOST"), typed.ends_with("ollama serve"));
        }
    }

    #[test]
    fn a_key_among_the_arguments_is_used_and_hidden() {
        let mut config = ServerConfig::default();
        config.start_with(&["llama-server", "--api-key", "open-sesame"].map(Into::into));
        assert_eq!(config.key().as_deref(), Some("open-sesame"));
        assert_eq!(config.dry_run().commands[0].command[2], "[hidden]");
    }

    #[test]
    fn every_secret_among_the_arguments_is_hidden_and_no_setting_is() {
        let typed = "env HF_TOKEN=hf_aaaaaaaaaa llama-server -hft hf_bbbbbbbbbb --hf-token=hf_cccccccccc \
                     --api-key hf_dddddddddd,hf_eeeeeeeeee --api-key-file /etc/llama/keys --image-max-tokens 4096";
        let mut config = ServerConfig::default();
        config.start_with(&Vec::from_iter(typed.split(' ').map(Into::into)));
        let shown = config.dry_run().commands[0].command.join(" ");
        assert!(!shown.contains("hf_") && shown.contains("/etc/llama/keys --image-max-tokens 4096"), "{shown}");
    }
}
