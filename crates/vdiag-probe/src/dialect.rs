//! The servers that vdiag knows, and the request that each takes.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::image::media_type;
use crate::{ChatRequest, Message, Part, Speaker};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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

/// Ollama ignores these inside `options`.
const OLLAMA_TOP_LEVEL: [&str; 7] = ["format", "keep_alive", "think", "logprobs", "top_logprobs", "truncate", "shift"];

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
        if self == Self::LlamaServer && !request.send.allows_cache {
            // A cached prompt would skip the vision encoder.
            body["cache_prompt"] = json!(false);
        }
        for (name, value) in &request.options {
            body[name] = value.clone();
        }
        body
    }
}

fn role_of(message: &Message) -> &'static str {
    match message.speaker {
        Speaker::System => "system",
        Speaker::User => "user",
        Speaker::Assistant => "assistant",
    }
}

fn openai_message(message: &Message) -> Value {
    let part = |part: &Part| match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image(image) => {
            let inline =
                || format!("data:{};base64,{}", media_type(image.bytes()), BASE64_STANDARD.encode(image.bytes()));
            json!({"type": "image_url", "image_url": {"url": image.url.clone().unwrap_or_else(inline)}})
        }
    };
    json!({"role": role_of(message), "content": message.parts.iter().map(part).collect::<Value>()})
}

/// Ollama puts a message's images before its text, so to keep the parts in order each text ends a message.
fn ollama_messages(message: &Message) -> impl Iterator<Item = Value> {
    message.parts.split_inclusive(|part| matches!(part, Part::Text(_))).map(|parts| {
        let mut sent = json!({"role": role_of(message), "content": ""});
        let mut images = Vec::new();
        for part in parts {
            match part {
                Part::Text(text) => sent["content"] = json!(text),
                Part::Image(image) => images.push(BASE64_STANDARD.encode(image.bytes())),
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
    use crate::ChatImage;

    #[test]
    fn a_chat_keeps_its_order_in_both_apis() {
        let inline = ChatImage::drawn("a dot", &RgbImage::new(1, 1)).unwrap();
        let linked = ChatImage { url: Some("http://127.0.0.1/dot.png".into()), ..inline.clone() };
        let base64 = BASE64_STANDARD.encode(inline.bytes());
        let text = |text: &str| Part::Text(text.into());
        let mut request = ChatRequest::new("chat", None, "", 5);
        request.messages = vec![
            Message::new(Speaker::System, vec![text("Be brief.")]),
            Message::new(Speaker::User, vec![text("Look:"), Part::Image(inline), Part::Image(linked), text("Equal?")]),
            Message::new(Speaker::Assistant, vec![text("Yes.")]),
        ];

        let ollama = json!([
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Look:"},
            {"role": "user", "content": "Equal?", "images": [base64, base64]},
            {"role": "assistant", "content": "Yes."},
        ]);
        assert_eq!(Dialect::Ollama.chat_body("eye", &request)["messages"], ollama);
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
