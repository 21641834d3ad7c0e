//! What a server's log says.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use vdiag_record::{Hardware, SettingId, excerpt};

use crate::Secrets;

const TAIL_LINES: usize = 40;
/// So many lines are kept before the first line of a crash, and from it on.
const AROUND_A_CRASH: [usize; 2] = [5, 15];
/// The words with which ggml, Go, Python and a GPU's driver begin to tell of one.
const CRASH_MARKS: [&str; 11] = [
    "GGML_ASSERT",
    "GGML_ABORT",
    "Assertion ",
    "SIGABRT",
    "SIGSEGV",
    "SIGILL",
    "panic: ",
    "CUDA error",
    "ROCm error",
    "terminate called",
    "Traceback (most recent call last)",
];
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_READ_BYTES: u64 = 256 << 20;

/// What a line of a log can say.
#[derive(PartialEq)]
pub enum LogEvent {
    ServerStarts,
    /// It comes before the model is placed.
    LoadsAModel,
    /// It comes after the model is placed.
    Listens,
    Exits,
    /// The vision encoder's backend, and the words that name it.
    TowerOn(Hardware, String),
    /// The next model to load keeps its vision encoder on the CPU.
    TowerKeptOnTheCpu,
    /// The share of the language model's layers that went to a GPU.
    Offloaded(f32),
    IgnoredOption(String),
    RequestError(String),
    PromptCut,
    /// The value that a setting has, in lower case.
    Setting(SettingId, String),
}

/// Gives the events of one line.
pub type LineReader = fn(&str) -> Vec<LogEvent>;

#[derive(Clone, Debug, Default)]
pub struct LogFacts {
    pub tail: VecDeque<String>,
    /// The lines around the first crash. A stack trace would push them out of the tail.
    pub around_a_crash: Vec<String>,
    /// Where the vision encoder was last put, and the words that say so.
    pub tower: Option<(Hardware, String)>,
    /// The share of the language model's layers that went to a GPU.
    pub gpu_share: Option<f32>,
    /// Request options that the server accepted and ignored.
    pub unknown_options: BTreeSet<String>,
    pub cut_a_prompt: bool,
    /// The errors with which requests ended, in order.
    pub request_errors: Vec<String>,
    /// The last value that each was given.
    pub settings: BTreeMap<SettingId, String>,
    /// Whether the start that `tower` and `gpu_share` come from has ended.
    is_settled: bool,
    /// Whether `tower` is about the load that is still to come.
    offload_is_off: bool,
}

impl LogFacts {
    /// Reads a whole log.
    pub fn read(log: impl Read, secrets: &Secrets, read_line: LineReader) -> Self {
        let mut facts = Self::default();
        for_each_line(log, secrets, |line| facts.take_in(line, read_line(line)));
        facts
    }

    /// Reads the end of a log that may have been growing for months. What it says of requests counts only from the
    /// byte `since` on.
    pub fn of_file(path: &Path, since: u64, secrets: &Secrets, read_line: LineReader) -> io::Result<Self> {
        // Opening a pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not an ordinary file"));
        }
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        let start = file.seek(SeekFrom::Start(length.saturating_sub(MAX_READ_BYTES)))?;
        // A log that has shrunk was begun anew.
        let since = if since > length { start } else { since.max(start) };
        let mut facts = Self::default();
        for_each_line((&file).take(since - start), secrets, |line| {
            let events = read_line(line);
            if events.contains(&LogEvent::ServerStarts) || events.contains(&LogEvent::LoadsAModel) {
                facts.tail.clear();
            }
            if events.contains(&LogEvent::Exits) {
                facts = Self::default();
            } else {
                facts.take_in(line, events);
            }
        });
        facts.unknown_options.clear();
        facts.cut_a_prompt = false;
        facts.request_errors.clear();
        facts.around_a_crash.clear();
        for_each_line(file.take(length - since), secrets, |line| facts.take_in(line, read_line(line)));
        Ok(facts)
    }

    /// A new start may not say where things run, and then the old one's word no longer holds.
    fn forget_the_placement(&mut self) {
        if !self.offload_is_off {
            self.tower = None;
        }
        self.gpu_share = None;
    }

    fn take_in(&mut self, line: &str, events: Vec<LogEvent>) {
        for event in events {
            self.apply(line, event);
        }
        if !line.trim().is_empty() {
            let [before, after] = AROUND_A_CRASH;
            if self.around_a_crash.is_empty() && CRASH_MARKS.iter().any(|mark| line.contains(mark)) {
                self.around_a_crash.extend(self.tail.range(self.tail.len().saturating_sub(before)..).cloned());
                self.around_a_crash.push(excerpt(line));
            } else if (1..before + after).contains(&self.around_a_crash.len()) {
                self.around_a_crash.push(excerpt(line));
            }
            self.tail.push_back(excerpt(line));
            self.tail.drain(..self.tail.len().saturating_sub(TAIL_LINES));
        }
    }

    fn apply(&mut self, line: &str, event: LogEvent) {
        match event {
            LogEvent::ServerStarts => {
                self.offload_is_off = false;
                self.settings.clear();
                self.forget_the_placement();
            }
            LogEvent::LoadsAModel => self.forget_the_placement(),
            LogEvent::Listens => {
                if self.is_settled {
                    self.forget_the_placement();
                }
                self.is_settled = true;
                self.offload_is_off = false;
            }
            LogEvent::TowerOn(hardware, words) => {
                self.tower = (hardware != Hardware::Unknown).then_some((hardware, words));
                self.is_settled = false;
            }
            LogEvent::TowerKeptOnTheCpu => {
                self.tower = Some((Hardware::Cpu, excerpt(line)));
                self.offload_is_off = true;
                self.is_settled = false;
            }
            LogEvent::Offloaded(share) => {
                if self.is_settled {
                    self.tower = None;
                }
                self.gpu_share = Some(share);
                self.is_settled = false;
            }
            LogEvent::IgnoredOption(name) if self.unknown_options.len() < TAIL_LINES => {
                _ = self.unknown_options.insert(name)
            }
            LogEvent::RequestError(error) if self.request_errors.len() < TAIL_LINES => self.request_errors.push(error),
            LogEvent::PromptCut => self.cut_a_prompt = true,
            LogEvent::Setting(id, value) => _ = self.settings.insert(id, value),
            LogEvent::IgnoredOption(_) | LogEvent::RequestError(_) | LogEvent::Exits => {}
        }
    }
}

fn for_each_line(log: impl Read, secrets: &Secrets, mut take: impl FnMut(&str)) {
    let mut log = BufReader::new(log);
    let mut line = Vec::new();
    while log.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        take(&secrets.hide(String::from_utf8_lossy(&line).trim_end()));
        line.clear();
    }
}

/// A thread that drains a server's output, so that the server never blocks on it.
pub(crate) struct Capture {
    facts: Arc<Mutex<LogFacts>>,
    /// Hangs up when the output ends.
    ended: Receiver<()>,
}

impl Capture {
    pub(crate) fn start(
        output: impl Read + Send + 'static,
        mut file: File,
        secrets: Secrets,
        read_line: LineReader,
    ) -> Self {
        let (alive, ended) = mpsc::channel();
        let capture = Self { facts: Arc::default(), ended };
        let facts = capture.facts.clone();
        let mut written = 0;
        std::thread::spawn(move || {
            let _alive = alive;
            for_each_line(output, &secrets, |line| {
                written += line.len() + 1;
                if written <= MAX_FILE_BYTES {
                    // The tail and the facts are kept even if the disk is full.
                    let _ = file.write_all(format!("{line}\n").as_bytes());
                }
                facts.lock().unwrap_or_else(PoisonError::into_inner).take_in(line, read_line(line));
            });
        });
        capture
    }

    /// Waits for the last lines, but not for a process that escaped the group and keeps the pipe open.
    pub(crate) fn finish(&self) -> LogFacts {
        let _ = self.ended.recv_timeout(Duration::from_secs(1));
        self.so_far()
    }

    pub(crate) fn so_far(&self) -> LogFacts {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
