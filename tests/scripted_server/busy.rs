//! A server for many clients, in either API, whose reply names its request. The prompt is `NAME ORDER`.
//!
//! The orders are `poison`, `quiet` (answers well, and poisons), `late` (poisons in the middle), `garble` (fails and
//! recovers), `zeros` (31 finite ones), `crash`, `stall`, `wedge` (stalls until a reset), `slow`, `oom`, `error` and `reject`.
//! `pings` stalls behind comments, and `labels` repeats one line and stops. An image that is `toxic` poisons it. With `gzip` it packs
//! whole replies, if it is asked to or `always`. With `tag`, any image gets `[Image]`. With `silent`, garbage has no text.
//! With `loops`, garbage is a phrase. `gap` is the time between two
//! pieces, in microseconds. A client that hangs up, and with `notes` each sound reply, gets a line in a file.

use std::io::{Read, Result, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{Server, append, whole};

pub fn echo(mut stream: &TcpStream, head: &[String], text: &str) -> Result<()> {
    let body = json!({"head": head, "text": text}).to_string();
    let own = "X-Odd-CASE: a\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nLocation: /there";
    write!(stream, "HTTP/1.1 307 Over There\r\n{own}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

impl Server {
    pub fn work(&self, mut stream: &TcpStream, body: &Value, path: &str, encodings: &str) -> Result<()> {
        let content = &body["messages"][0]["content"];
        let prompt = content.as_str().or(content.as_array().and_then(|parts| parts.last()?["text"].as_str())).unwrap();
        let (name, order) = prompt.split_once(' ').unwrap_or((prompt, ""));
        self.unloads_at.lock().unwrap().take_if(|at| *at <= Instant::now());
        self.poisoned.fetch_or(self.has("toxic") && body.to_string().contains(self.get("toxic")), SeqCst);
        match order {
            "pings" => {
                write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")?;
                loop {
                    stream.write_all(b": ping\n\n")?;
                    std::thread::sleep(Duration::from_millis(50));
                }
            }
            "poison" => self.poisoned.store(true, SeqCst),
            "wedge" => std::fs::write("wedged", "")?,
            "oom" => return whole(stream, 500, json!({"error": "CUDA error: out of memory"})),
            "crash" => std::process::exit(1),
            "stall" => return stream.read(&mut [0]).and_then(|_| append("hung-up", name)),
            "error" => return whole(stream, 500, json!({"error": "the image is odd"})),
            "reject" => return whole(stream, 400, json!({"error": "no"})),
            _ => {}
        }

        if std::fs::exists("wedged")? {
            return stream.read(&mut [0]).map(drop);
        }

        let is_ollama = path.starts_with("/api");
        let is_nan = || order == "garble" || self.poisoned.load(SeqCst);
        let message = |text: &str, end: Option<&str>| {
            let logprobs = (body["logprobs"] == true).then(|| json!([{"logprob": (!is_nan()).then_some(-0.5)}]));
            match is_ollama {
                true => {
                    json!({"message": {"role": "assistant", "content": text}, "done": end.is_some(), "done_reason": end, "logprobs": logprobs})
                }
                false => {
                    let field = if body["stream"] == true { "delta" } else { "message" };
                    json!({"choices": [{"index": 0, field: {"content": text}, "finish_reason": end, "logprobs": {"content": logprobs}}]})
                }
            }
        };
        let text = match order {
            "labels" => "FRAGILE - HANDLE WITH CARE\n".repeat(80),
            _ if self.has("tag") && !crate::images_in(body).is_empty() => "[Image]".into(),
            _ => format!("The page of {name} shows a table of prices, with a total in its last row and a stamp below."),
        };
        let mut words = text.split_inclusive(' ').enumerate();
        let (mut glyphs, mut has_failed) = (0..31, false);
        let mut next_piece = || {
            let word = words.next().filter(|_| !has_failed && order != "zeros");
            self.poisoned.fetch_or(order == "late" && word.is_some_and(|(index, _)| index == 12), SeqCst);
            has_failed |= word.is_some() && is_nan();
            match word {
                _ if order == "zeros" => glyphs.next().map(|_| "0"),
                _ if has_failed && self.has("silent") => None,
                _ if has_failed && self.has("loops") => glyphs.next().map(|_| " I am a"),
                _ if has_failed => glyphs.next().map(|_| "?"),
                word => word.map(|(_, word)| word),
            }
        };

        let mut said = String::new();
        if body["stream"].as_bool().unwrap_or(is_ollama) {
            let kind = if is_ollama { "application/x-ndjson" } else { "text/event-stream" };
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nX-Model: eye\r\nTransfer-Encoding: chunked\r\n\r\n"
            )?;
            let mut send = |data: String| {
                let line = if is_ollama { format!("{data}\n") } else { format!("data: {data}\n\n") };
                stream.write_all(format!("{:x}\r\n{line}\r\n", line.len()).as_bytes())
            };
            let gap = if order == "slow" { 50_000 } else { self.get("gap").parse().unwrap_or(0) };
            while let Some(piece) = next_piece() {
                said += piece;
                send(message(piece, None).to_string()).inspect_err(|_| _ = append("hung-up", name))?;
                std::thread::sleep(Duration::from_micros(gap));
            }
            send(message("", Some(if said == text || said.is_empty() { "stop" } else { "length" })).to_string())?;
            (!is_ollama).then(|| send("[DONE]".into())).transpose()?;
            stream.write_all(b"0\r\n\r\n")?;
        } else {
            said.extend(std::iter::from_fn(next_piece));
            let reply =
                message(&said, Some(if said == text || said.is_empty() { "stop" } else { "length" })).to_string();
            let (mut reply, mut packing) = (reply.into_bytes(), "");
            if self.get("gzip") == "always" || (self.has("gzip") && encodings.contains("gzip")) {
                let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                packer.write_all(&reply)?;
                (reply, packing) = (packer.finish()?, "Content-Encoding: gzip\r\n");
            }
            let head = format!("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}", reply.len());
            stream
                .write_all(&[format!("{head}\r\n{packing}Connection: close\r\n\r\n").into_bytes(), reply].concat())?;
        }
        self.poisoned.fetch_or(order == "quiet", SeqCst);
        if said == text && self.has("notes") { append("answered", name) } else { Ok(()) }
    }
}
