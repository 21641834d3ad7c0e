//! Reads a reply as its bytes arrive: Ollama's JSON lines, server-sent events, or one JSON document.

use serde_json::Value;
use vdiag_record::Reply;

use crate::classify::runs_away;

/// What has been read of one reply. It does no I/O, so a proxy can feed it the bytes that it passes on.
///
/// ```
/// use vdiag_record::Outcome;
///
/// let mut parser = vdiag_probe::ReplyParser::new(200);
/// parser.feed(br#"data: {"choices": [{"delta": {"content": "A red "}}]}"#);
/// parser.feed(b"\n\ndata: {\"choices\": [{\"delta\": {\"cont");
/// assert_eq!((parser.reply().text.as_str(), parser.is_finished()), ("A red ", false));
///
/// parser.feed(br#"ent": "circle."}, "finish_reason": "stop"}]}"#);
/// parser.finish();
/// assert_eq!(parser.reply().text, "A red circle.");
/// assert_eq!(parser.judgement().outcome, Outcome::Healthy);
/// ```
#[derive(Debug, Default, PartialEq)]
pub struct ReplyParser {
    pub(crate) reply: Reply,
    /// Whether the server said that the reply is over.
    pub(crate) finished: bool,
    /// Whether it has nothing more to send. The counts come between the two.
    pub(crate) closed: bool,
    /// The status that an error gives for itself, which may not be the HTTP one.
    pub(crate) error_code: Option<u16>,
    /// Whether any log-probability was NaN, if any were sent.
    pub(crate) nan_logprob: Option<bool>,
    /// The pieces of text so far, which are usually tokens.
    pub(crate) pieces: u64,
    /// The byte at which each piece of the text ends, and each of the thinking.
    pub(crate) piece_ends: [Vec<usize>; 2],
    /// The last piece, trimmed, and how often it came in a row.
    pub(crate) streak: (String, u64),
    /// Whether anything was recognised as part of a chat reply or as an error.
    pub(crate) understood: bool,
    /// The lines that were not: one document spread over lines, or something else altogether.
    pub(crate) leftover: String,
    unfinished_line: Vec<u8>,
    /// The length of text from which the classifier looks again.
    next_look: usize,
}

impl ReplyParser {
    /// For the body of a response with this HTTP status.
    pub fn new(status: u16) -> Self {
        Self { reply: Reply { status: Some(status), ..Reply::default() }, ..Self::default() }
    }

    /// The text, the counts and any error so far.
    pub fn reply(&self) -> &Reply {
        &self.reply
    }

    /// Whether the server has said that the reply is over.
    pub fn is_finished(&self) -> bool {
        self.finished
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

    pub(crate) fn text_bytes(&self) -> usize {
        self.reply.text.len() + self.reply.thinking.len()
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
        if let Some(document) = parse(&self.leftover) {
            self.message(&document);
        }
        self.reply.pieces = Some(self.pieces);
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
        match parse(content) {
            _ if content == "[DONE]" => (self.finished, self.closed) = (true, true),
            Some(error) if field == "error" => self.error(&error),
            Some(message) if content.starts_with('{') && self.message(&message) => {}
            _ => self.leftover += content,
        }
    }

    /// Returns whether `message` was of a known kind.
    fn message(&mut self, message: &Value) -> bool {
        let choice = &message["choices"][0];
        let is_chat = message["choices"].is_array() || message["done"].is_boolean() || message["usage"].is_object();
        match (&message["error"], &message["detail"]) {
            (Value::Null, _) if message["object"] == "error" => self.error(message),
            (Value::Null, Value::Null) if !is_chat => return false,
            (Value::Null, Value::Null) => {}
            (Value::Null, error) | (error, _) => self.error(error),
        }
        self.understood = true;

        for part in [&choice["delta"], &choice["message"], &message["message"]] {
            self.piece(&part["content"], false);
            let thinking = ["reasoning_content", "reasoning", "thinking"].map(|field| &part[field]);
            self.piece(thinking.into_iter().find(|piece| piece.is_string()).unwrap_or(&Value::Null), true);
        }
        self.piece(&message["response"], false);
        if let Some(reason) =
            choice["finish_reason"].as_str().or(message["done_reason"].as_str()).filter(|reason| !reason.is_empty())
        {
            self.reply.finish_reason = Some(reason.into());
            self.finished = true;
        }
        self.closed |= message["done"] == true;
        self.finished |= self.closed;

        // Ollama's OpenAI layer sends zeros where it has no counts.
        let count = |places: &[&str]| places.iter().find_map(|place| message.pointer(place)?.as_u64());
        if let Some(prompt) = count(&["/usage/prompt_tokens", "/prompt_eval_count"]).filter(|&count| count > 0) {
            self.reply.prompt_tokens = Some(prompt);
            self.reply.completion_tokens = count(&["/usage/completion_tokens", "/eval_count"]);
            self.reply.cached_tokens = count(&["/usage/prompt_tokens_details/cached_tokens", "/timings/cache_n"]);
        }
        for token in
            [&choice["logprobs"]["content"], &message["logprobs"]].into_iter().filter_map(Value::as_array).flatten()
        {
            if let Some(logprob) = token.get("logprob") {
                self.nan_logprob = Some(self.nan_logprob == Some(true) || !logprob.is_number());
            }
        }
        true
    }

    fn piece(&mut self, piece: &Value, is_thinking: bool) {
        let Some(piece) = piece.as_str().filter(|piece| !piece.is_empty()) else { return };
        let text = if is_thinking { &mut self.reply.thinking } else { &mut self.reply.text };
        *text += piece;
        self.piece_ends[usize::from(is_thinking)].push(text.len());
        self.pieces += 1;
        let count = if self.streak.0 == piece.trim() { self.streak.1 } else { 0 };
        self.streak = (piece.trim().into(), count + 1);
    }

    fn error(&mut self, error: &Value) {
        self.understood = true;
        self.reply.error =
            Some(error.as_str().or(error["message"].as_str()).map_or_else(|| error.to_string(), Into::into));
        let code = error["code"].as_u64().or(error["http_status_code"].as_u64());
        self.error_code = code.filter(|code| (400..600).contains(code)).map(|code| code as u16);
    }
}

fn parse(text: &str) -> Option<Value> {
    // Python writes a NaN log-probability bare, which is not JSON.
    let without_nan = || text.replace(": NaN", ": null").replace(":NaN", ":null");
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&without_nan())).ok()
}
