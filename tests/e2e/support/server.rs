//! The scripted server, run by a test or by vdiag.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::Sandbox;

/// `cargo test` builds it as an example. With `--test e2e` alone it does not.
pub fn program() -> PathBuf {
    let examples = std::path::absolute(env!("CARGO_BIN_EXE_vdiag")).unwrap().with_file_name("examples");
    let program = examples.join(format!("scripted_server{}", std::env::consts::EXE_SUFFIX));
    assert!(program.is_file(), "build it with `cargo build --example scripted_server`");
    program
}

/// The same under another name. A link would show the old one in the list of processes.
pub fn copy_to(sandbox: &Sandbox, name: &str) -> PathBuf {
    let copy = sandbox.path(&format!("{name}{}", std::env::consts::EXE_SUFFIX));
    std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
    // While this process has a file open for writing, so has each that another test is starting, and it cannot be run.
    let is_copied = match cfg!(unix) {
        true => Command::new("/bin/cp").arg(program()).arg(&copy).status().unwrap().success(),
        false => std::fs::copy(program(), &copy).is_ok(),
    };
    assert!(is_copied);
    copy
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
        Self::of(sandbox, &mut command)
    }

    pub fn of(sandbox: &Sandbox, command: &mut Command) -> Self {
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
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
    // Windows soon gives the id to another program.
    let is_ours = |process: &Process| {
        process.status() != ProcessStatus::Zombie && (cfg!(unix) || process.name() == "scripted_server.exe")
    };
    let is_alive = |pid: &&str| system.process(pid.parse().unwrap()).is_some_and(is_ours);
    String::from_utf8(sandbox.read("pids")).unwrap().split_whitespace().filter(is_alive).map(Into::into).collect()
}
