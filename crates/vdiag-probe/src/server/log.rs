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
const GPU_BACKENDS: [&str; 9] = ["CUDA", "ROCm", "HIP", "Vulkan", "Metal", "MTL", "SYCL", "MUSA", "OpenCL"];

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LogFacts {
    pub tail: VecDeque<String>,
    /// Where the vision encoder was last put, and the words that say so.
    pub tower: Option<(Processor, String)>,
    /// The share of the language model's layers that went to a GPU.
    pub gpu_share: Option<f32>,
    /// Request options that the server accepted and ignored.
    pub unknown_options: BTreeSet<String>,
    pub cut_a_prompt: bool,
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
        // Opening a pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not an ordinary file"));
        }
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_READ_BYTES)))?;
        Ok(Self::read(file.take(MAX_READ_BYTES), secrets))
    }

    fn take_in(&mut self, line: &str) {
        let word_after = |marker: &str| Some(line.split_once(marker)?.1.split_whitespace().next()?.trim_matches('"'));
        if let Some(backend) = word_after("CLIP using ") {
            let on_gpu = GPU_BACKENDS.iter().any(|name| backend.contains(name)).then_some(Processor::Gpu);
            let place = if ["CPU", "BLAS"].contains(&backend) { Some(Processor::Cpu) } else { on_gpu };
            self.tower = place.map(|place| (place, format!("CLIP using {} backend", excerpt(backend))));
        }
        if line.contains("disabling multimodal projector offload") {
            self.tower = Some((Processor::Cpu, excerpt(line)));
        }
        let layers =
            word_after("offloaded ").filter(|_| line.contains("layers to GPU")).and_then(|word| word.split_once('/'));
        if let Some((Ok(on_gpu), Ok(all @ 1..))) =
            layers.map(|(on_gpu, all)| (on_gpu.parse::<u16>(), all.parse::<u16>()))
        {
            self.gpu_share = Some(f32::from(on_gpu) / f32::from(all));
        }
        if line.contains("invalid option provided") && self.unknown_options.len() < TAIL_LINES {
            self.unknown_options.extend(word_after(" option=").map(excerpt));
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
        assert_eq!(place("CLIP using CUDA0 backend\nCLIP using Unheard backend"), None);
        assert_eq!(place("load_tensors: offloaded 37/37 layers to GPU"), None, "the text model's place says nothing");
    }

    #[test]
    fn other_facts_and_a_bounded_tail_without_the_key() {
        let lines = "offloaded 9/36 layers to GPU\nmsg=\"invalid option provided\" option=dry_base\nmsg=\"truncating input prompt\"\n";
        let facts = facts(&format!("{lines}{}key sk-123", "line\n".repeat(500)));
        assert!(facts.gpu_share == Some(0.25) && facts.cut_a_prompt && facts.unknown_options.contains("dry_base"));
        assert!(facts.tail.len() == TAIL_LINES && facts.tail[TAIL_LINES - 1] == "key [hidden]");
    }
}
