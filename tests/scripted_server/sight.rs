//! A model that names the colour in the middle of an image and counts tokens, with OpenAI's API.
//!
//! `flaw` says what is wrong with it. An image costs a token for each 28 x 28 pixels, up to `most` tokens.

use std::io::{Read, Result, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use vdiag_image::{ImageFile, RgbImage};

use crate::{Server, whole};

pub const NO_MARK: &str = "A pattern.";
const GUESS: &str = "A red circle.";

#[derive(Default)]
pub struct Memory {
    /// The prompt and the true answer of each request with an image.
    seen: Vec<(String, &'static str)>,
    /// What a request that was broken off left behind.
    left: Option<&'static str>,
}

pub fn named(pixels: &RgbImage) -> &'static str {
    match pixels.get_pixel(pixels.width() / 2, pixels.height() / 2).0.map(|level| level > 128) {
        [true, true, false] => "A yellow cross.",
        [true, false, false] => GUESS,
        [false, true, false] => "A green triangle.",
        [false, false, true] => "A blue square.",
        _ => NO_MARK,
    }
}

impl Server {
    fn fetch(&self, url: &str) -> Option<Vec<u8>> {
        let (host, path) = url.strip_prefix("http://")?.split_once('/')?;
        let path = if self.get("flaw") == "drops-query" { path.split('?').next()? } else { path };
        let (mut stream, mut answer) = (TcpStream::connect(host).ok()?, Vec::new());
        stream.write_all(format!("GET /{path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        stream.read_to_end(&mut answer).ok()?;
        let body = answer.split_off(answer.windows(4).position(|gap| gap == b"\r\n\r\n")? + 4);
        let head = String::from_utf8(answer).ok()?;
        match head.lines().find_map(|line| line.strip_prefix("Location: ")) {
            Some(moved) if self.get("flaw") != "no-redirects" => self.fetch(&format!("http://{host}{moved}")),
            _ => head.contains(" 200 ").then_some(body),
        }
    }

    /// The pixels that the model gets, or the status and words of a refusal.
    fn receive(&self, url: &str) -> std::result::Result<Option<RgbImage>, (u16, &'static str)> {
        let bytes = match (url.split_once("base64,"), self.get("flaw")) {
            _ if url.is_empty() => None,
            (_, "ignores") => None,
            _ if url.len() > self.get("largest").parse().unwrap_or(usize::MAX) => return Err((413, "too large")),
            (None, "dies-of-404") if url.contains("missing") => {
                self.poisoned.store(true, SeqCst);
                return Err((500, "failed to download the image"));
            }
            (Some((kind, _)), "no-webp") if kind.contains("webp") => return Err((400, "cannot read this image")),
            (Some((kind, _)), "drops-jpeg") if kind.contains("jpeg") => None,
            (Some((_, base64)), _) => BASE64_STANDARD.decode(base64).ok(),
            (None, "no-urls") => return Err((400, "image URLs are not supported")),
            (None, "unreachable") => return Err((500, "connection refused")),
            (None, "never-fetches") => None,
            (None, "invents") => self.fetch(url),
            (None, _) => Some(self.fetch(url).ok_or((500, "failed to download the image"))?),
        };
        let pixels = bytes.map(|bytes| ImageFile::from_bytes(bytes).unwrap().decode().unwrap());
        Ok(pixels.filter(|pixels| self.get("flaw") != "drops-large" || pixels.width().min(pixels.height()) < 1000))
    }

    fn answer(&self, prompt: &str, truth: &'static str) -> &'static str {
        let mut memory = self.memory.lock().unwrap();
        memory.seen.push((prompt.into(), truth));
        let count = memory.seen.len();
        match self.get("flaw") {
            "lags" => memory.seen[count.saturating_sub(2)].1,
            "caches-by-prompt" => memory.seen.iter().find(|seen| seen.0 == prompt).unwrap().1,
            "keeps-first" => memory.seen[0].1,
            "blank-embeddings" => GUESS,
            "unsure" => "I am not sure.",
            "always-blue" => "Something blue.",
            "guesses" => ["Blue.", "Red.", "Red.", "Green.", "Yellow."][count % 5],
            "shares-buffer" => {
                drop(memory);
                std::thread::sleep(Duration::from_millis(150));
                self.memory.lock().unwrap().seen.last().unwrap().1
            }
            "keeps-aborted" if prompt.contains("detail") => memory.left.insert(truth),
            _ => memory.left.unwrap_or(truth),
        }
    }

    pub fn look(&self, mut stream: &TcpStream, body: &Value) -> Result<()> {
        let parts = body["messages"][0]["content"].as_array().unwrap();
        let prompt = Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join(" ");
        let url = parts.iter().find_map(|part| part["image_url"]["url"].as_str()).unwrap_or_default();
        let pixels = match self.receive(url) {
            Ok(pixels) => pixels,
            Err((status, words)) => return whole(stream, status, json!({"error": {"message": words}})),
        };
        let (flaw, limit) = (self.get("flaw"), |name: &str| self.get(name).parse().unwrap_or(usize::MAX));
        let (width, height) = pixels.as_ref().map_or((0, 0), RgbImage::dimensions);
        let image = match flaw {
            "counts-bytes" => url.len() * 2 / 3,
            _ => ((width.div_ceil(28) * height.div_ceil(28)) as usize).min(limit("most")),
        };
        let tokens = 5 + prompt.split_whitespace().count() + image;
        let is_narrow = pixels.is_some() && width.min(height) < 28;
        match flaw {
            "cuts" | "halves" => {}
            _ if tokens > limit("context") => {
                let words = format!("`inputs` must have less than {} tokens. Given: {tokens}", limit("context"));
                return whole(stream, 422, json!({"error": words}));
            }
            "hangs-past-batch" if image > 0 && tokens > 1024 => std::thread::sleep(Duration::from_secs(60)),
            "fails-across-batch" if parts.len() == 3 => {
                return whole(stream, 500, json!({"error": "no image for token"}));
            }
            "panics-on-narrow" if is_narrow => {
                return whole(stream, 200, json!({"error": "POST predict: Post \"/completion\": EOF"}));
            }
            "declines-narrow" if is_narrow => return whole(stream, 400, json!({"error": "the image is too small"})),
            "dies-of-narrow" if is_narrow && width > 1000 => std::process::exit(1),
            "poisoned-by-narrow" if is_narrow && width > 1000 => self.poisoned.store(true, SeqCst),
            "poisoned-by-patterns" if (width, height) == (1350, 1800) => self.poisoned.store(true, SeqCst),
            _ => {}
        }

        let truth = pixels.as_ref().map(named);
        let answer =
            truth.map_or(if flaw == "unsure" { "I am not sure." } else { GUESS }, |truth| self.answer(&prompt, truth));
        let is_long = body["max_tokens"].as_u64() > Some(100);
        let text = match flaw {
            _ if self.poisoned.load(SeqCst) => " ?".repeat(16),
            "loops" if is_long && body["repeat_penalty"].is_null() => {
                format!("The page says{}", " and the jar".repeat(300))
            }
            "loops-a-table" if is_long => {
                format!("Here:{}", Vec::from_iter((0..30).map(|n| format!(" | {}", n * n))).concat().repeat(5))
            }
            _ if is_long => format!("Here we see: {answer} It stands alone on white, and nothing else is shown."),
            _ => answer.into(),
        };
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
        for (index, word) in text.split(' ').enumerate() {
            let piece = format!("{}{word}", if index == 0 { "" } else { " " });
            stream
                .write_all(format!("data: {}\n\n", json!({"choices": [{"delta": {"content": piece}}]})).as_bytes())?;
            if index == 2 && is_long && flaw != "loops" {
                stream.set_read_timeout(Some(Duration::from_millis(300)))?;
                if matches!(stream.read(&mut [0]), Ok(0)) {
                    return Ok(());
                }
            }
        }
        let counted =
            if tokens <= limit("context") { tokens } else { limit("context") >> usize::from(flaw == "halves") };
        let usage = json!({"prompt_tokens": counted, "completion_tokens": text.split(' ').count()});
        let end = json!({"choices": [{"finish_reason": if text.ends_with('.') { "stop" } else { "length" }}], "usage": (flaw != "no-counts").then_some(usage)});
        write!(stream, "data: {end}\n\ndata: [DONE]\n\n")
    }
}
