//! A hub on loopback that can be made to misbehave.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use super::checkpoint::Tiny;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

pub struct TestHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// By model id and file name.
    pub models: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    pub token: Option<String>,
    pub redirects_weights_to: Option<String>,
    /// So many requests are refused, each with the seconds that are left of the window.
    pub rate_limit: (usize, u32),
    pub ignores_ranges: bool,
    pub names_no_commit: bool,
    pub lists_no_files: bool,
    /// No response gets further than this.
    pub breaks_off_after: Option<usize>,
    /// Once this many bytes of weights have gone out, every connection is dropped.
    pub dies_after: Option<usize>,
    pub requests: Vec<Request>,
    pub weight_bytes_sent: usize,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    pub headers: BTreeMap<String, String>,
}

impl TestHub {
    pub fn new(models: &[(&str, &Tiny)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let models = models.iter().map(|(id, tiny)| (id.to_string(), tiny.files())).collect();
        let state = Arc::new(Mutex::new(State { models, ..State::default() }));
        let hub = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || listener.incoming().for_each(|stream| _ = serve(&stream.unwrap(), &state)));
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let headers =
        lines.filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into())));
    let request = Request { target: first.split(' ').nth(1)?.into(), headers: headers.collect() };

    let mut state = state.lock().unwrap();
    state.requests.push(request.clone());
    let budget = state.dies_after.map_or(usize::MAX, |limit| limit.saturating_sub(state.weight_bytes_sent));
    if budget == 0 {
        return None;
    }
    let (head, mut body) = match state.rate_limit {
        (0, _) => state.answer(&request)?,
        (refusals, seconds) => {
            state.rate_limit.0 = refusals - 1;
            (format!("429 Too Many Requests\r\nRateLimit: \"resolvers\";r=0;t={seconds}"), Vec::new())
        }
    };
    let commit = if state.names_no_commit { String::new() } else { format!("X-Repo-Commit: {COMMIT}\r\n") };
    let head = format!("HTTP/1.1 {head}\r\n{commit}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    if first.starts_with("HEAD") {
        body.clear();
    } else if request.target.ends_with(".safetensors") {
        body.truncate(budget.min(state.breaks_off_after.unwrap_or(usize::MAX)));
        state.weight_bytes_sent += body.len();
    }
    drop(state);
    stream.write_all(&[head.as_bytes(), &body].concat()).ok()
}

impl State {
    /// The status with any headers, and the body.
    fn answer(&self, request: &Request) -> Option<(String, Vec<u8>)> {
        if let Some((id, _)) =
            request.target.strip_prefix("/api/models/").and_then(|rest| rest.split_once("/revision/"))
        {
            let Some(files) = self.models.get(id).filter(|_| !self.lists_no_files) else {
                return Some(("404 Not Found".into(), Vec::new()));
            };
            let siblings: Vec<_> = files.keys().map(|name| serde_json::json!({"rfilename": name})).collect();
            return Some((
                "200 OK".into(),
                serde_json::json!({"sha": COMMIT, "siblings": siblings}).to_string().into(),
            ));
        }
        let (before, after) = request.target.split_once("/resolve/")?;
        let file = after.split_once('/')?.1;
        let Some((_, files)) = self.models.iter().find(|(id, _)| before.ends_with(&format!("/{id}"))) else {
            return Some(("401 Unauthorized\r\nX-Error-Message: Invalid username or password.".into(), Vec::new()));
        };
        if self
            .token
            .as_ref()
            .is_some_and(|token| request.headers.get("authorization") != Some(&format!("Bearer {token}")))
        {
            return Some(("403 Forbidden".into(), b"Access is \x1b[31mrestricted".into()));
        }
        let Some(bytes) = files.get(file) else { return Some(("404 Not Found".into(), Vec::new())) };
        if let Some(other) = self.redirects_weights_to.as_ref().filter(|_| file.ends_with(".safetensors")) {
            return Some((format!("302 Found\r\nLocation: {other}{}", request.target), Vec::new()));
        }
        let Some(range) = request.headers.get("range").filter(|_| !self.ignores_ranges) else {
            let tag: u64 = bytes.iter().map(|&byte| u64::from(byte)).sum();
            return Some((format!("200 OK\r\nETag: \"{tag}\""), bytes.clone()));
        };
        let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        Some((
            format!("206 Partial Content\r\nContent-Range: bytes {first}-{last}/{}", bytes.len()),
            bytes[first..=last].into(),
        ))
    }
}
