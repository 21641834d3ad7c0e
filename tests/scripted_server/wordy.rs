//! A model that speaks a word at a time up to the token limit, with OpenAI's API.
//!
//! It first says what it `thinks`, unless that is turned off. Then it names a mark, and says `wordy` about any other image
//! and `unaided` without one. `with_room` replaces the first of those for over 40
//! tokens, `when_sampling` for a request with no temperature, and `marks` what it says of a mark. `WORDS*N` stands for N times those words, with a
//! new number for each `#`. Every token has the log-probability `logprob`.

use std::io::{Result, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use vdiag_image::ImageFile;

use crate::Server;
use crate::sight::{NO_MARK, named};

/// The words of `script`, whose parts are separated by `/`.
fn words(script: &str) -> Vec<String> {
    let part = |part: &str| match part.rsplit_once('*') {
        Some((words, times)) => (0..times.parse().unwrap())
            .map(|n: u64| words.replace('#', &(n * n * 7919 % 100_003).to_string()))
            .collect(),
        None => vec![part.to_owned()],
    };
    script
        .split('/')
        .flat_map(part)
        .collect::<Vec<_>>()
        .join(" ")
        .split_whitespace()
        .map(|word| format!(" {word}"))
        .collect()
}

impl Server {
    pub fn speak(&self, mut stream: &TcpStream, body: &Value) -> Result<()> {
        let url = body["messages"][0]["content"][0]["image_url"]["url"].as_str();
        let bytes = url.map(|url| BASE64_STANDARD.decode(url.rsplit(',').next().unwrap()).unwrap());
        let answer = match bytes.map(|bytes| named(&ImageFile::from_bytes(bytes).unwrap().decode().unwrap())) {
            None => self.settings.get("unaided").map_or("There is no image.", String::as_str),
            Some(NO_MARK) if self.has("when_sampling") && body["temperature"].is_null() => self.get("when_sampling"),
            Some(NO_MARK) if self.has("with_room") && body["max_tokens"].as_u64() > Some(40) => self.get("with_room"),
            Some(NO_MARK) => self.get("wordy"),
            Some(mark) => self.settings.get("marks").map_or(mark, String::as_str),
        };
        let may_think = body["chat_template_kwargs"]["enable_thinking"] != false;
        let thoughts = words(if may_think { self.get("thinks") } else { "" });
        let field = if self.has("hides") { "hidden" } else { "reasoning_content" };
        let all: Vec<_> = thoughts
            .iter()
            .map(|word| (field, word.clone()))
            .chain(words(answer).into_iter().map(|word| ("content", word)))
            .collect();
        let said = &all[..all.len().min(body["max_tokens"].as_u64().unwrap() as usize)];

        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
        let logprobs = (body["logprobs"] == true)
            .then(|| json!({"content": [{"logprob": self.get("logprob").parse().unwrap_or(-0.5)}]}));
        for (field, word) in said {
            stream.write_all(
                format!("data: {}\n\n", json!({"choices": [{"delta": {*field: word}, "logprobs": logprobs}]}))
                    .as_bytes(),
            )?;
        }
        let usage = json!({
            "prompt_tokens": if body.to_string().contains("image_url") { 74 } else { 10 },
            "completion_tokens_details": {"reasoning_tokens": thoughts.len().min(said.len())},
        });
        let end = json!({"choices": [{"finish_reason": if said.len() < all.len() { "length" } else { "stop" }}], "usage": usage});
        write!(stream, "data: {end}\n\ndata: [DONE]\n\n")
    }
}
