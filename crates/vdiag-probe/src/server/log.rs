//! What a server's log says.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use vdiag_record::Processor;

use crate::Secrets;
use crate::refusal::excerpt;

const TAIL_LINES: usize = 40;
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_READ_BYTES: u64 = 256 << 20;
/// Ollama's first lines.
const STARTS_THE_SERVER: [&str; 2] = ["msg=\"server config\"", "Listening on "];
/// Lines that come before a model is placed, in Ollama and in llama-server.
const LOADS_A_MODEL: [&str; 6] = [
    "msg=\"starting runner\"",
    "msg=\"starting llama server\"",
    "build: ",
    "build_info",
    "main: loading model",
    "load_model: loading model",
];
const LISTENS: [&str; 2] = ["server is listening on http", ": listening on http"];
/// What comes before the name of the vision encoder's backend, before llama.cpp 1.0 and in it.
const NAMES_THE_BACKEND: [&str; 2] = ["CLIP using ", "mtmd_backends: using "];
const GPU_BACKENDS: [&str; 9] = ["CUDA", "ROCm", "HIP", "Vulkan", "Metal", "MTL", "SYCL", "MUSA", "OpenCL"];

#[derive(Clone, Debug, Default)]
pub struct LogFacts {
    pub tail: VecDeque<String>,
    /// Where the vision encoder was last put, and the words that say so.
    pub tower: Option<(Processor, String)>,
    /// The share of the language model's layers that went to a GPU.
    pub gpu_share: Option<f32>,
    /// Request options that the server accepted and ignored.
    pub unknown_options: BTreeSet<String>,
    pub cut_a_prompt: bool,
    /// The errors with which llama-server ended requests, in order.
    pub request_errors: Vec<String>,
    /// Whether the start that `tower` and `gpu_share` come from has ended.
    is_settled: bool,
    /// Ollama says so just before it starts the runner that this is about.
    offload_is_off: bool,
}

impl LogFacts {
    /// Reads a whole log.
    pub fn read(log: impl Read, secrets: &Secrets) -> Self {
        let mut facts = Self::default();
        for_each_line(log, secrets, |line| facts.take_in(line));
        facts
    }

    /// Reads the end of a log that may have been growing for months.
    pub fn of_file(path: &Path, secrets: &Secrets) -> io::Result<Self> {
        Self::of_file_since(path, 0, secrets)
    }

    /// What it says of requests counts only from the byte `since` on.
    pub(crate) fn of_file_since(path: &Path, since: u64, secrets: &Secrets) -> io::Result<Self> {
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
            let has = |marks: &[&str]| marks.iter().any(|mark| line.contains(mark));
            if has(&STARTS_THE_SERVER) || has(&LOADS_A_MODEL) {
                facts.tail.clear();
            }
            facts.take_in(line);
            if line.contains("cleaning up before exit") {
                facts = Self::default();
            }
        });
        facts.unknown_options.clear();
        facts.cut_a_prompt = false;
        facts.request_errors.clear();
        for_each_line(file.take(length - since), secrets, |line| facts.take_in(line));
        Ok(facts)
    }

    /// Forgets where things ran once the server or its model starts again, since that start may not say.
    fn follow_the_starts(&mut self, line: &str) {
        let has = |marks: &[&str]| marks.iter().any(|mark| line.contains(mark));
        if has(&STARTS_THE_SERVER) {
            self.offload_is_off = false;
        }
        // llama-server says that it listens at the end of a start. Facts from before it last said so are old.
        let listens = has(&LISTENS);
        if has(&STARTS_THE_SERVER) || has(&LOADS_A_MODEL) || (listens && self.is_settled) {
            self.tower.take_if(|_| !self.offload_is_off);
            self.gpu_share = None;
        }
        self.is_settled |= listens;
        self.offload_is_off &= !listens;
    }

    fn take_in(&mut self, line: &str) {
        self.follow_the_starts(line);
        let word_after = |marker: &str| Some(line.split_once(marker)?.1.split_whitespace().next()?.trim_matches('"'));
        if let Some((marker, backend)) = NAMES_THE_BACKEND.iter().find_map(|marker| Some((marker, word_after(marker)?)))
        {
            let on_gpu = GPU_BACKENDS.iter().any(|name| backend.contains(name)).then_some(Processor::Gpu);
            let place = if ["CPU", "BLAS"].contains(&backend) { Some(Processor::Cpu) } else { on_gpu };
            self.is_settled = false;
            self.tower = place.map(|place| (place, format!("{marker}{} backend", excerpt(backend))));
        }
        if line.contains("disabling multimodal projector offload") {
            self.tower = Some((Processor::Cpu, excerpt(line)));
            self.offload_is_off = true;
            self.is_settled = false;
        }
        let layers =
            word_after("offloaded ").filter(|_| line.contains("layers to GPU")).and_then(|word| word.split_once('/'));
        if let Some((Ok(on_gpu), Ok(all @ 1..))) =
            layers.map(|(on_gpu, all)| (on_gpu.parse::<u16>(), all.parse::<u16>()))
        {
            self.tower.take_if(|_| self.is_settled);
            self.is_settled = false;
            self.gpu_share = Some(f32::from(on_gpu) / f32::from(all));
        }
        if line.contains("invalid option provided") && self.unknown_options.len() < TAIL_LINES {
            self.unknown_options.extend(word_after(" option=").map(excerpt));
        }
        if line.contains("task id = ") && self.request_errors.len() < TAIL_LINES {
            self.request_errors.extend(line.split_once(", error: ").map(|(_, error)| excerpt(error)));
        }
        self.cut_a_prompt |= line.contains("truncating input prompt");
        if !line.trim().is_empty() {
            self.tail.push_back(excerpt(line));
            self.tail.drain(..self.tail.len().saturating_sub(TAIL_LINES));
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
pub(super) struct Capture {
    facts: Arc<Mutex<LogFacts>>,
    /// Hangs up when the output ends.
    ended: Receiver<()>,
}

impl Capture {
    pub(super) fn start(output: impl Read + Send + 'static, mut file: File, secrets: Secrets) -> Self {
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
                facts.lock().unwrap_or_else(PoisonError::into_inner).take_in(line);
            });
        });
        capture
    }

    /// Waits for the last lines, but not for a process that escaped the group and keeps the pipe open.
    pub(super) fn finish(&self) -> LogFacts {
        let _ = self.ended.recv_timeout(Duration::from_secs(1));
        self.facts.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(log: &str) -> LogFacts {
        LogFacts::read(log.as_bytes(), &Secrets::new(Some("sk-123"), []))
    }

    #[test]
    fn the_last_word_on_the_encoder_counts() {
        let place = |log: &str| facts(log).tower.map(|tower| tower.0);
        assert_eq!(place("clip_ctx: CLIP using CUDA0 backend"), Some(Processor::Gpu));
        assert_eq!(place("CLIP using CUDA0 backend\r\nclip_ctx: CLIP using BLAS backend\n"), Some(Processor::Cpu));
        assert_eq!(place(r#"msg="disabling multimodal projector offload" reason=limited-vram"#), Some(Processor::Cpu));
        assert_eq!(place("0.00.412.113 I mtmd_backends: using Vulkan0 backend"), Some(Processor::Gpu));
        assert_eq!(place("mtmd_backends: using CPU backend"), Some(Processor::Cpu));
        assert_eq!(place("CLIP using CUDA0 backend\nCLIP using Unheard backend"), None);
        assert_eq!(place("load_tensors: offloaded 37/37 layers to GPU"), None, "the text model's place says nothing");
    }

    #[test]
    fn an_earlier_start_is_no_evidence() {
        let first = "offloaded 37/37 layers to GPU\nCLIP using CUDA0 backend\nmain: server is listening on http://x\n";
        assert!(facts(first).tower.is_some() && facts(first).gpu_share == Some(1.0));
        for later in [
            "build: 9222 (3c585b3) with cc",
            "srv    load_model: loading model 'a.gguf'",
            "main: server is listening on http://x",
            r#"level=INFO msg="server config" env="map[]""#,
            r#"level=INFO msg="starting runner" cmd=ollama"#,
        ] {
            let facts = facts(&format!("{first}{later}"));
            assert_eq!((facts.tower, facts.gpu_share), (None, None), "{later}");
        }
        assert!(facts(&format!("{first}{first}")).tower.is_some());

        let moved = "disabling multimodal projector offload\nbuild: 1\nmain: server is listening on http://x\n";
        assert_eq!(facts(&format!("{first}{moved}")).tower.map(|tower| tower.0), Some(Processor::Cpu));
        assert_eq!(facts(&format!("{moved}build: 1")).tower, None);
    }

    #[test]
    fn a_prompt_that_was_cut_before_the_session_was_not_ours() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let earlier = "CLIP using CPU backend\ntruncating input prompt\n";
        std::fs::write(&log, earlier).unwrap();
        let read = |since: usize| LogFacts::of_file_since(log.path(), since as u64, &Secrets::default()).unwrap();
        assert!(read(0).cut_a_prompt && !read(earlier.len()).cut_a_prompt && read(earlier.len()).tower.is_some());
    }

    #[test]
    fn the_errors_of_an_earlier_start_are_not_in_the_tail() {
        let log = tempfile::NamedTempFile::new().unwrap();
        for (later, lines) in [("build: 2\n", 1), ("srv: cleaning up before exit...\n", 0)] {
            let text = format!("CLIP using CUDA0 backend\nCUDA error\n{later}");
            std::fs::write(&log, &text).unwrap();
            let facts = LogFacts::of_file_since(log.path(), text.len() as u64, &Secrets::default()).unwrap();
            assert_eq!((facts.tower, facts.tail.len()), (None, lines));
        }
    }

    #[test]
    fn other_facts_and_a_bounded_tail_without_the_key() {
        let lines = "offloaded 9/36 layers to GPU\nmsg=\"invalid option provided\" option=dry_base\nmsg=\"truncating input prompt\"\n";
        let facts = facts(&format!("{lines}{}key sk-123", "line\n".repeat(500)));
        assert!(facts.gpu_share == Some(0.25) && facts.cut_a_prompt && facts.unknown_options.contains("dry_base"));
        assert!(facts.tail.len() == TAIL_LINES && facts.tail[TAIL_LINES - 1] == "key [hidden]");
    }
}
