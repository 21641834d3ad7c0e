//! The scripted server, run by a test or by vdiag.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::Sandbox;

/// `cargo test` builds it as an example. With `--test e2e` alone it does not.
pub fn program() -> PathBuf {
    let examples = PathBuf::from(env!("CARGO_BIN_EXE_vdiag")).with_file_name("examples");
    let program = examples.join(format!("scripted_server{}", std::env::consts::EXE_SUFFIX));
    assert!(program.is_file(), "build it with `cargo build --example scripted_server`");
    program
}

/// A `[server]` table that starts it with the words of `settings`, and fails on `page.png`.
pub fn started_by_vdiag(settings: &str) -> String {
    let mut words =
        vec![program().display().to_string(), "port={port}".into(), "suspect=page.png".into(), "fault=glyphs".into()];
    words.extend(settings.split(';').map(|word| word.trim().to_owned()));
    format!("images.suspect = 'page.png'\n[server]\nurl = '127.0.0.1:{{port}}'\nstart = {}\n", json!(words))
}

pub struct Scripted {
    pub address: String,
    child: Child,
}

impl Scripted {
    pub fn start(sandbox: &Sandbox, settings: &str) -> Self {
        let mut command = Command::new(program());
        command.args(["port=0", "suspect=page.png", "fault=glyphs"]).args(settings.split(';').map(str::trim));
        let mut child =
            command.current_dir(sandbox.path("")).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { address, child }
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}

/// The bodies of the chat requests that scripted servers in this sandbox got.
pub fn chats(sandbox: &Sandbox) -> Vec<Value> {
    let log = std::fs::read_to_string(sandbox.path("requests.jsonl")).unwrap_or_default();
    let requests = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    requests
        .filter(|request| request["path"].as_str().unwrap().contains("chat"))
        .map(|mut request| request["body"].take())
        .collect()
}

pub fn patterns(result: &Value) -> Vec<&str> {
    result["cells"].as_array().unwrap().iter().map(|cell| cell["pattern"].as_str().unwrap()).collect()
}

/// The scripted servers of this sandbox, and their children, that are still alive.
pub fn running(sandbox: &Sandbox) -> Vec<String> {
    let is_alive =
        |pid: &&str| std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    String::from_utf8(sandbox.read("pids")).unwrap().split_whitespace().filter(is_alive).map(Into::into).collect()
}
