//! A running `vdiag guard`, and a plain client for it.

use std::fs::File;
use std::io::Write;
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Sandbox, read_json};

pub const ROUTES: [&str; 2] = ["/api/chat", "/v1/chat/completions"];

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    assert!(
        (0..6000).any(|_| holds() || (std::thread::sleep(Duration::from_millis(10)), false).1),
        "it never happened"
    );
}

pub fn lines_of(sandbox: &Sandbox, name: &str) -> Vec<String> {
    std::fs::read_to_string(sandbox.path(name)).unwrap_or_default().lines().map(Into::into).collect()
}

pub struct Guarded<'a> {
    sandbox: &'a Sandbox,
    pub address: String,
    pub child: Child,
}

impl<'a> Guarded<'a> {
    /// Its run is saved in `out`, and what it says goes to `stderr`.
    pub fn start(sandbox: &'a Sandbox, arguments: &str) -> Self {
        let mut command = sandbox.command(&format!("guard --listen 0 -o out {arguments}"));
        command.env("MTMD_BACKEND_DEVICE", "BLAS").stdout(File::create(sandbox.path("stdout")).unwrap());
        let mut child = command.stderr(File::create(sandbox.path("stderr")).unwrap()).spawn().unwrap();
        let address =
            || Some(lines_of(sandbox, "stderr").first()?.split_once("http://")?.1.split_once(" for ")?.0.to_owned());
        wait_until(|| address().is_some() || child.try_wait().unwrap().is_some());
        Self { sandbox, address: address().unwrap_or_else(|| panic!("{:?}", lines_of(sandbox, "stderr"))), child }
    }

    pub fn terminate(&self) {
        super::signals::send("TERM", &self.child);
    }

    /// Returns its result.
    pub fn stop(mut self) -> Value {
        self.terminate();
        assert_eq!(self.child.wait().unwrap().code(), Some(0), "{:?}", lines_of(self.sandbox, "stderr"));
        read_json(self.sandbox.path("out/result.json"))
    }

    pub fn ask(&self, route: &str, prompt: &str, is_streamed: bool) -> Answer {
        Answer::of(send(&self.address, route, "", &chat(prompt, is_streamed).to_string()))
    }
}

impl Drop for Guarded<'_> {
    fn drop(&mut self) {
        _ = self.child.kill();
        self.child.wait().unwrap();
    }
}

pub fn chat(prompt: &str, is_streamed: bool) -> Value {
    json!({"model": "eye", "messages": [{"role": "user", "content": prompt}], "stream": is_streamed})
}

/// In HTTP/1.0, so that the response comes without chunks. `headers` end in a line break.
pub fn send(address: &str, route: &str, headers: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("POST {route} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
    pub text: String,
    /// In either API's form.
    pub error: Value,
}

impl Answer {
    pub fn of(stream: TcpStream) -> Self {
        let whole = std::io::read_to_string(stream).unwrap();
        let (head, body) = whole.split_once("\r\n\r\n").unwrap();
        let messages =
            body.lines().filter_map(|line| serde_json::from_str::<Value>(line.trim_start_matches("data: ")).ok());
        let places = ["/message/content", "/choices/0/delta/content", "/choices/0/message/content"];
        let piece = |message: Value| places.iter().find_map(|place| message.pointer(place)?.as_str().map(String::from));
        let error = messages.clone().find_map(|message| message.get("error").cloned()).unwrap_or_default();
        let (status, text) = (head[9..12].parse().unwrap(), messages.filter_map(piece).collect());
        Self { status, head: head.into(), body: body.into(), text, error }
    }
}
