//! Reads a reply as its bytes arrive: Ollama's JSON lines, server-sent events, or one JSON document.

use std::collections::BTreeMap;

use serde_json::Value;
use vdiag_record::{Outcome, Reply, label};

use crate::classify::{Judgement, examine_reply, runs_away};
use crate::{python_json, tokens};

/// The finish reasons of a reply that the server gave up, and of one that it censored.
pub(crate) const BROKEN_OFF: [&str; 3] = ["abort", "aborted", "error"];
pub(crate) const FILTERED: &str = "content_filter";
/// A longer reply has run away.
pub const MAX_TEXT_BYTES: usize = 256 << 10;
/// Later choices are read as one.
const MOST_CHOICES: u64 = 128;

/// What has been read of one reply. It does no I/O, so a proxy can feed it the bytes that it passes on.
#[derive(Debug, Default, PartialEq)]
pub struct ReplyParser {
    pub reply: Reply,
    /// Whether the server said that the reply is over.
    pub finished: bool,
    /// Whether it has nothing more to send. The counts come between the two.
    pub closed: bool,
    /// The status that an error gives for itself, which may not be the HTTP one.
    pub(crate) error_code: Option<u16>,
    /// The error's own type and code, such as `insufficient_quota`.
    pub(crate) error_kind: String,
    /// Whether the text came in the field for a model's refusal.
    pub(crate) is_refusal: bool,
    /// The sum of the finite log-probabilities, and their number.
    pub logprobs: (f64, u32),
    /// Whether any log-probability was NaN, if any were sent that could show it.
    pub nan_logprob: Option<bool>,
    /// Each token with its alternatives. They are gathered only if this is set before the reply is read.
    pub tokens: Option<Vec<vdiag_record::Token>>,
    /// The pieces of text so far, which are usually tokens.
    pub pieces: u64,
    /// The byte at which each piece of the text ends, and each of the thinking.
    pub piece_ends: [Vec<usize>; 2],
    /// The last piece, trimmed, and how often it came in a row.
    pub streak: (String, u64),
    /// Whether anything was recognised as part of a chat reply or as an error.
    pub(crate) understood: bool,
    /// The lines that were not: one document spread over lines, or something else altogether.
    pub leftover: String,
    /// The choices after the first, where a request asks for several.
    pub(crate) other_choices: BTreeMap<u64, Self>,
    /// Set if the reply is a list of embeddings, and no text.
    pub(crate) of_embeddings: Option<Judgement>,
    unfinished_line: Vec<u8>,
    /// The length of text from which the classifier looks again.
    next_look: usize,
}

impl ReplyParser {
    /// For the body of a response with this HTTP status.
    pub fn new(status: u16) -> Self {
        Self { reply: Reply { status: Some(status), ..Reply::default() }, ..Self::default() }
    }

    /// Whether an unfinished reply has turned into garbage for good. It is cheap enough to ask after every chunk.
    pub fn is_running_away(&mut self) -> bool {
        let length = self.text_bytes();
        if length <= self.next_look || self.finished {
            return false;
        }
        let is_running_away = runs_away(&self.reply.text) || runs_away(&self.reply.thinking);
        if !is_running_away {
            // Looks get rarer as the text grows, so that their cost stays in proportion.
            self.next_look = length + length / 4;
        }
        is_running_away
    }

    pub fn has_embeddings(&self) -> bool {
        self.of_embeddings.is_some()
    }

    pub fn text_bytes(&self) -> usize {
        let others: usize = self.other_choices.values().map(Self::text_bytes).sum();
        self.reply.text.len() + self.reply.thinking.len() + self.reply.tool_calls.len() + others
    }

    /// Takes more bytes. They may stop anywhere, even inside a character.
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            self.unfinished_line.extend(&bytes[..end]);
            self.end_line();
            bytes = &bytes[end + 1..];
        }
        self.unfinished_line.extend(bytes);
    }

    /// Takes the end of the body.
    pub fn finish(&mut self) {
        self.end_line();
        if let Ok(document) = python_json::parse(&self.leftover) {
            let is_known = self.message(&document);
            // Some routes answer a list of prompts with a list of replies.
            for (item, index) in document.as_array().into_iter().flatten().zip(0..) {
                if !is_known {
                    self.choice_number(index).message(item);
                }
            }
        }
        self.show_the_worst_choice();
        self.reply.pieces = Some(self.pieces);
    }

    /// A reply is healthy only if each of its choices is.
    fn show_the_worst_choice(&mut self) {
        let is_bad = |choice: &Self| {
            let has_failed = choice
                .reply
                .finish_reason
                .as_deref()
                .is_some_and(|reason| reason == FILTERED || BROKEN_OFF.contains(&reason));
            has_failed || choice.is_refusal || examine_reply(&choice.reply).judgement.outcome != Outcome::Healthy
        };
        let mut others = std::mem::take(&mut self.other_choices).into_values();
        if !is_bad(self)
            && let Some(worst) = others.find(is_bad)
        {
            let Reply { text, thinking, tool_calls, finish_reason, .. } = worst.reply;
            self.reply = Reply { text, thinking, tool_calls, finish_reason, ..self.reply.clone() };
            self.piece_ends = worst.piece_ends;
            self.streak = worst.streak;
            self.is_refusal = worst.is_refusal;
        }
    }

    fn end_line(&mut self) {
        let bytes = std::mem::take(&mut self.unfinished_line);
        let line = String::from_utf8_lossy(&bytes);
        // Older llama-servers send errors in a field of their own.
        let (field, content) = match line.split_once(':') {
            Some((field @ ("data" | "error"), content)) => (field, content.trim()),
            Some(("" | "event" | "id" | "retry", _)) => return,
            _ => ("", line.trim_end().trim_start_matches('\u{FEFF}')),
        };
        match python_json::parse(content).ok() {
            _ if content == "[DONE]" => (self.finished, self.closed) = (true, true),
            Some(error) if field == "error" => self.error(&error),
            Some(message) if content.starts_with('{') && self.message(&message) => {}
            _ => self.leftover += content,
        }
    }

    /// Returns whether `message` was of a known kind.
    pub fn message(&mut self, message: &Value) -> bool {
        if !message["choices"].is_array() && !message["done"].is_boolean() && self.in_another_api(message) {
            return true;
        }
        let is_chat = message["choices"].is_array()
            || message["done"].is_boolean()
            || message["usage"]["prompt_tokens"].is_number();
        // Some servers send the field with every reply, and leave it empty.
        let is_empty = message["error"] == "" || message["error"] == false;
        match (if is_chat && is_empty { &Value::Null } else { &message["error"] }, &message["detail"]) {
            (Value::Null, _) if message["object"] == "error" => self.error(message),
            (Value::Null, Value::Null) if !is_chat => return false,
            (Value::Null, Value::Null) => {}
            (Value::Null, error) | (error, _) => self.error(error),
        }
        self.understood = true;

        for (choice, place) in message["choices"].as_array().into_iter().flatten().zip(0..) {
            self.choice_number(choice["index"].as_u64().unwrap_or(place)).choice(choice);
        }
        self.part(&message["message"]);
        self.piece(&message["thinking"], true);
        self.piece(&message["response"], false);
        self.ends_with(&message["done_reason"]);
        self.logprobs(&message["logprobs"]);
        self.closed |= message["done"] == true;
        self.finished |= self.closed;

        // Ollama's OpenAI layer sends zeros where it has no counts.
        let count = |places: &[&str]| places.iter().find_map(|place| message.pointer(place)?.as_u64());
        if let Some(prompt) = count(&["/usage/prompt_tokens", "/prompt_eval_count"]).filter(|&count| count > 0) {
            self.reply.prompt_tokens = Some(prompt);
            self.reply.completion_tokens = count(&["/usage/completion_tokens", "/eval_count"]);
            self.reply.cached_tokens =
                count(&["/usage/prompt_tokens_details/cached_tokens", "/timings/cache_n", "/prompt_eval_cached_count"]);
        }
        if let Some(tokens) = count(&["/usage/completion_tokens_details/reasoning_tokens", "/usage/reasoning_tokens"]) {
            self.reply.reasoning_tokens = Some(tokens);
        }
        true
    }

    fn choice_number(&mut self, index: u64) -> &mut Self {
        if index == 0 { self } else { self.other_choices.entry(index.min(MOST_CHOICES)).or_default() }
    }

    fn choice(&mut self, choice: &Value) {
        self.understood = true;
        self.part(&choice["delta"]);
        self.part(&choice["message"]);
        self.piece(&choice["text"], false);
        self.ends_with(&choice["finish_reason"]);
        self.logprobs(&choice["logprobs"]["content"]);
        if let Some(kept) = &mut self.tokens {
            kept.extend(tokens::of_a_completion(&choice["logprobs"]));
        }
    }

    /// A whole message of the model, or a delta of one.
    pub fn part(&mut self, part: &Value) {
        // Some servers send the same thinking under two of these names.
        let fields = ["reasoning_content", "reasoning", "thinking", "reasoning_details"];
        let is_filled = |field: &&Value| field.is_array() || field.as_str().is_some_and(|text| !text.is_empty());
        self.piece(fields.iter().map(|field| &part[field]).find(is_filled).unwrap_or(&Value::Null), true);
        self.piece(&part["content"], false);
        self.refusal(&part["refusal"]);

        let calls = part["tool_calls"].as_array().into_iter().flatten().map(|call| &call["function"]);
        for function in calls.chain([&part["function_call"]]) {
            for piece in [&function["name"], &function["arguments"]].into_iter().filter(|piece| !piece.is_null()) {
                self.piece_of_a_call(piece);
            }
        }
    }

    pub(crate) fn piece_of_a_call(&mut self, piece: &Value) {
        let piece = label(piece);
        self.reply.tool_calls += &piece;
        self.count(&piece);
    }

    fn refusal(&mut self, words: &Value) {
        self.is_refusal |= words.as_str().is_some_and(|words| !words.is_empty());
        self.piece(words, false);
    }

    pub fn ends_with(&mut self, reason: &Value) {
        if let Some(reason) = reason.as_str().filter(|reason| !reason.is_empty()) {
            self.reply.finish_reason = Some(reason.into());
            self.finished = true;
        }
    }

    fn logprobs(&mut self, tokens: &Value) {
        for token in tokens.as_array().into_iter().flatten() {
            let Some(logprob) = token.get("logprob") else { continue };
            if let Some(kept) = &mut self.tokens {
                kept.push(tokens::of_a_chat(token));
            }
            // From 0.30 Ollama writes NaN as 0, and only one token can really be certain.
            let alternatives = token["top_logprobs"].as_array().map_or(&[][..], Vec::as_slice);
            let certain = alternatives.iter().filter(|other| other["logprob"] == 0.0).count();
            let is_nan = !logprob.is_number() || certain > 1;
            if is_nan || *logprob != 0.0 || alternatives.len() > 1 {
                self.nan_logprob = Some(self.nan_logprob == Some(true) || is_nan);
            }
            if let Some(logprob) = logprob.as_f64() {
                self.logprobs = (self.logprobs.0 + logprob, self.logprobs.1 + 1);
            }
        }
    }

    /// `piece` is a string, or a list of parts that each have one.
    pub fn piece(&mut self, piece: &Value, is_thinking: bool) {
        for part in piece.as_array().into_iter().flatten() {
            let is_thought = is_thinking || part["type"].as_str().is_some_and(|kind| kind.starts_with("reasoning"));
            self.piece(part, is_thought);
        }
        if piece.is_object() {
            self.piece(&piece["thinking"], true);
            self.piece(&piece["summary"], true);
            self.piece(&piece["text"], is_thinking);
            self.refusal(&piece["refusal"]);
        }
        let Some(piece) = piece.as_str().filter(|piece| !piece.is_empty()) else { return };
        let text = if is_thinking { &mut self.reply.thinking } else { &mut self.reply.text };
        *text += piece;
        self.piece_ends[usize::from(is_thinking)].push(text.len());
        self.count(piece);
    }

    fn count(&mut self, piece: &str) {
        self.pieces += 1;
        let count = if self.streak.0 == piece.trim() { self.streak.1 } else { 0 };
        self.streak = (piece.trim().into(), count + 1);
    }

    pub fn error(&mut self, error: &Value) {
        self.understood = true;
        self.reply.error =
            Some(error.as_str().or(error["message"].as_str()).map_or_else(|| error.to_string(), Into::into));
        self.error_kind = [&error["type"], &error["code"]].map(|word| word.as_str().unwrap_or_default()).join(" ");
        let code = error["code"].as_u64().or(error["http_status_code"].as_u64());
        self.error_code = code.filter(|code| (400..600).contains(code)).map(|code| code as u16);
    }
}
