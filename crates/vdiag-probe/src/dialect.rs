//! The servers that vdiag knows, and the request that each takes.

use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use serde_json::{Map, Value, json};

use crate::captured::{Captured, LIMITS, OLLAMA_TOP_LEVEL};
use crate::{Caches, ChatRequest, Message, MessagePart};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Ollama's native API. All the others speak OpenAI's chat API.
    Ollama,
    LlamaServer,
    Vllm,
    Sglang,
    LmStudio,
    Tgi,
    /// Any other server with OpenAI's chat API.
    OpenAi,
}

const ALL: [Dialect; 7] = [
    Dialect::Ollama,
    Dialect::LlamaServer,
    Dialect::Vllm,
    Dialect::Sglang,
    Dialect::LmStudio,
    Dialect::Tgi,
    Dialect::OpenAi,
];

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ollama => "ollama",
            Self::LlamaServer => "llama-server",
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
            Self::LmStudio => "lm-studio",
            Self::Tgi => "tgi",
            Self::OpenAi => "openai",
        }
    }

    pub(crate) fn chat_path(self) -> &'static str {
        if self == Self::Ollama { "/api/chat" } else { "/v1/chat/completions" }
    }

    /// Ollama's own API has no place for one.
    pub fn may_take_urls(self) -> bool {
        self != Self::Ollama
    }

    /// The request option that turns a model's thinking off, where the server is known to have one.
    pub fn option_against_thinking(self) -> Option<(&'static str, Value)> {
        match self {
            Self::Ollama => Some(("think", json!(false))),
            Self::LlamaServer | Self::Vllm | Self::Sglang => {
                Some(("chat_template_kwargs", json!({"enable_thinking": false})))
            }
            _ => None,
        }
    }

    /// The request option that keeps a prompt from being answered out of a cache, where the server has one.
    pub fn option_against_caches(self) -> Option<(&'static str, Value)> {
        match self {
            Self::LlamaServer => Some(("cache_prompt", json!(false))),
            // Both reuse a prompt by default, and say so only behind a flag.
            Self::Vllm | Self::Sglang => Some(("cache_salt", json!(unique_name()))),
            _ => None,
        }
    }

    pub(crate) fn how_to_stop_thinking(self) -> String {
        match self.option_against_thinking() {
            Some((name, value)) if value.is_object() => format!("--option '{name}={value}'"),
            Some((name, value)) => format!("--option {name}={value}"),
            None => "the option that turns thinking off, such as --option reasoning_effort=none".into(),
        }
    }

    /// Whether `request` was captured in an API that this server lacks, so that it is put into the server's own.
    pub fn translates(self, request: &ChatRequest) -> bool {
        self != Self::Ollama && request.captured.as_ref().is_some_and(Captured::is_for_ollama)
    }

    /// The path to post `request` to, and its body.
    pub fn post(self, model: &str, request: &ChatRequest) -> (&'static str, String) {
        match &request.captured {
            Some(captured) if self.translates(request) => {
                let mut translated = request.clone();
                translated.options = captured.options_for_openai();
                translated.options.extend(request.options.clone());
                translated.options.retain(|_, value| !value.is_null());
                (self.chat_path(), self.chat_body(model, &translated).to_string())
            }
            Some(captured) => {
                let api = if captured.is_for_openai() { Self::OpenAi } else { self };
                let path = if captured.is_a_chat() { api.chat_path() } else { "/api/generate" };
                let body = api.replayed(captured.filled(request.parts()), model, request);
                (path, captured.write(&self.past_the_encoder_cache(body, request)))
            }
            None => {
                let body = self.chat_body(model, request);
                (self.chat_path(), self.past_the_encoder_cache(body, request).to_string())
            }
        }
    }

    /// vLLM keeps what its encoder made of an image whatever the salt. It knows an image by its `uuid`, if that has one.
    fn past_the_encoder_cache(self, mut body: Value, request: &ChatRequest) -> Value {
        if self == Self::Vllm && request.send.caches == Caches::Off {
            let messages = body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten();
            let parts = messages.filter_map(|message| message.get_mut("content")?.as_array_mut()).flatten();
            for image in parts.filter(|part| part.get("image_url").is_some()) {
                image["uuid"] = unique_name().into();
            }
        }
        body
    }

    /// A captured `body`, streamed and with the limit and the options of `request`.
    fn replayed(self, mut body: Value, model: &str, request: &ChatRequest) -> Value {
        let mut set = |name: &str, value: Value| {
            let is_an_option = self == Self::Ollama && name != "model" && !OLLAMA_TOP_LEVEL.contains(&name);
            let table = if is_an_option { &mut body["options"] } else { &mut body };
            let mut fields = if let Value::Object(fields) = table.take() { fields } else { Map::new() };
            _ = if value.is_null() { fields.remove(name) } else { fields.insert(name.into(), value) };
            *table = fields.into();
        };
        set("model", model.into());
        set("stream", true.into());
        if self == Self::Ollama {
            set("num_predict", request.max_tokens.into());
        } else {
            set("stream_options", json!({"include_usage": true}));
            let frame = request.captured.as_ref().map_or(&Value::Null, Captured::frame);
            let own: Vec<&str> = LIMITS.into_iter().filter(|name| frame.get(name).is_some()).collect();
            // Ollama reads only max_tokens, whatever else the body has.
            own.into_iter().chain(["max_tokens"]).for_each(|name| set(name, request.max_tokens.into()));
        }
        request.options.iter().for_each(|(name, value)| set(name, value.clone()));
        if request.options.get("stream") == Some(&json!(false)) {
            set("stream_options", Value::Null);
        }
        body
    }

    pub(crate) fn chat_body(self, model: &str, request: &ChatRequest) -> Value {
        if self == Self::Ollama {
            let mut body = ollama_body(model, request);
            body["messages"] = request.messages.iter().flat_map(ollama_messages).collect();
            return body;
        }
        let messages: Vec<Value> = request.messages.iter().map(openai_message).collect();
        let mut body = json!({
            "model": model, "messages": messages, "max_tokens": request.max_tokens,
            "temperature": 0, "stream": true, "stream_options": {"include_usage": true},
        });
        if self == Self::LlamaServer && request.send.caches != Caches::Allowed {
            // A cached prompt would skip the vision encoder.
            body["cache_prompt"] = json!(false);
        }
        for (name, value) in &request.options {
            body[name] = value.clone();
        }
        body
    }
}

fn unique_name() -> String {
    format!("vdiag-{:016x}", RandomState::new().hash_one(()))
}

fn openai_message(message: &Message) -> Value {
    let part = |part: &MessagePart| match part {
        MessagePart::Text(text) => json!({"type": "text", "text": text}),
        MessagePart::Image(image) => json!({"type": "image_url", "image_url": {"url": image.as_url()}}),
    };
    json!({"role": message.speaker.role(), "content": message.parts.iter().map(part).collect::<Value>()})
}

/// Makes one Ollama message of one that has text before an image.
///
/// A model's own template, which Ollama uses from 0.30, may refuse two messages of one role in a row. It gets the text
/// first and the images after it. Under Ollama's templates each image takes the place of its marker.
pub(crate) fn with_image_markers(message: &mut Message) {
    if message.parts.iter().rev().skip(1).all(|part| matches!(part, MessagePart::Image(_))) {
        return;
    }
    let words = message.parts.iter().map(|part| if let MessagePart::Text(text) = part { text } else { "[img]" });
    let text = words.collect::<Vec<_>>().join("\n");
    message.parts.retain(|part| matches!(part, MessagePart::Image(_)));
    message.parts.push(MessagePart::Text(text));
}

/// Ollama's templates put a message's images before its text, so to keep the parts in order each text ends a message.
fn ollama_messages(message: &Message) -> impl Iterator<Item = Value> {
    message.parts.split_inclusive(|part| matches!(part, MessagePart::Text(_))).map(|parts| {
        let mut sent = json!({"role": message.speaker.role(), "content": ""});
        let mut images = Vec::new();
        for part in parts {
            match part {
                MessagePart::Text(text) => sent["content"] = json!(text),
                MessagePart::Image(image) => images.push(image.base64()),
            }
        }
        if !images.is_empty() {
            sent["images"] = json!(images);
        }
        sent
    })
}

/// A request to Ollama without a prompt. As it is, it loads the model with the options that chats will use.
pub(crate) fn ollama_body(model: &str, request: &ChatRequest) -> Value {
    let options = json!({"temperature": 0, "num_predict": request.max_tokens});
    let mut body = json!({"model": model, "stream": true, "options": options});
    for (name, value) in &request.options {
        let table = if OLLAMA_TOP_LEVEL.contains(&name.as_str()) { &mut body } else { &mut body["options"] };
        table[name] = value.clone();
    }
    body
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain =
            |name: &str| name.to_lowercase().replace(['-', '_', ' ', '.'], "").replace("llamacpp", "llamaserver");
        let found = ALL.into_iter().find(|dialect| plain(dialect.name()) == plain(text));
        found.ok_or_else(|| format!("the kinds of server are {}", ALL.map(Self::name).join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use vdiag_image::RgbImage;

    use super::*;
    use crate::{ChatImage, Speaker};

    #[test]
    fn a_chat_keeps_its_order_in_both_apis() {
        let inline = ChatImage::drawn("a dot", &RgbImage::new(1, 1)).unwrap();
        let linked = ChatImage { url: Some("http://127.0.0.1/dot.png".into()), ..inline.clone() };
        let base64 = inline.base64();
        let text = |text: &str| MessagePart::Text(text.into());
        let mut request = ChatRequest::new("chat", None, "", 5);
        request.messages = vec![
            Message::new(Speaker::System, vec![text("Be brief.")]),
            Message::new(
                Speaker::User,
                vec![text("Look:"), MessagePart::Image(inline), MessagePart::Image(linked), text("Equal?")],
            ),
            Message::new(Speaker::Assistant, vec![text("Yes.")]),
        ];

        let ollama = json!([
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Look:"},
            {"role": "user", "content": "Equal?", "images": [base64, base64]},
            {"role": "assistant", "content": "Yes."},
        ]);
        assert_eq!(Dialect::Ollama.chat_body("eye", &request)["messages"], ollama);
        let mut marked = request.clone();
        marked.messages.iter_mut().for_each(with_image_markers);
        let joined = json!({"role": "user", "content": "Look:\n[img]\n[img]\nEqual?", "images": [base64, base64]});
        assert_eq!(Dialect::Ollama.chat_body("eye", &marked)["messages"], json!([ollama[0], joined, ollama[3]]));
        let openai = json!([
            {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
            {"role": "user", "content": [
                {"type": "text", "text": "Look:"},
                {"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{base64}")}},
                {"type": "image_url", "image_url": {"url": "http://127.0.0.1/dot.png"}},
                {"type": "text", "text": "Equal?"},
            ]},
            {"role": "assistant", "content": [{"type": "text", "text": "Yes."}]},
        ]);
        assert_eq!(Dialect::Vllm.chat_body("eye", &request)["messages"], openai);
    }
}
