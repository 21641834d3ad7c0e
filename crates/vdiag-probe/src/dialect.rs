//! The servers that vdiag knows, and the request that each takes.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::{Manner, Question};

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

    pub(crate) fn chat_body(self, model: &str, question: &Question, manner: &Manner) -> Value {
        let image = question.image.map(|bytes| (media_type(bytes), BASE64_STANDARD.encode(bytes)));
        if self == Self::Ollama {
            let mut message = json!({"role": "user", "content": question.prompt});
            if let Some((_, base64)) = image {
                message["images"] = json!([base64]);
            }
            // Ollama puts a message's images before its text.
            let before = manner.text_before.iter().map(|text| json!({"role": "user", "content": text}));
            let mut body = ollama_body(model, question);
            body["messages"] = before.chain([message]).collect();
            return body;
        }
        let url = manner.image_url.clone().or(image.map(|(kind, base64)| format!("data:{kind};base64,{base64}")));
        let text = |text: &str| json!({"type": "text", "text": text});
        let parts = [
            manner.text_before.as_deref().map(text),
            url.map(|url| json!({"type": "image_url", "image_url": {"url": url}})),
            Some(text(question.prompt)),
        ];
        let content: Vec<Value> = parts.into_iter().flatten().collect();
        let mut body = json!({
            "model": model, "messages": [{"role": "user", "content": content}], "max_tokens": question.max_tokens,
            "temperature": 0, "stream": true, "stream_options": {"include_usage": true},
        });
        if self == Self::LlamaServer && !manner.allows_cache {
            // A cached prompt would skip the vision encoder.
            body["cache_prompt"] = json!(false);
        }
        question.options.iter().for_each(|(name, value)| body[name] = value.clone());
        body
    }
}

/// A request to Ollama without a prompt. As it is, it loads the model with the options that chats will use.
pub(crate) fn ollama_body(model: &str, question: &Question) -> Value {
    let mut options =
        Map::from_iter([("temperature".into(), json!(0)), ("num_predict".into(), json!(question.max_tokens))]);
    let mut body = json!({"model": model, "stream": true});
    for (name, value) in question.options {
        match OLLAMA_TOP_LEVEL.contains(&name.as_str()) {
            true => body[name] = value.clone(),
            false => _ = options.insert(name.clone(), value.clone()),
        }
    }
    body["options"] = options.into();
    body
}

pub(crate) fn media_type(image: &[u8]) -> &'static str {
    match image {
        [0xFF, 0xD8, ..] => "image/jpeg",
        [b'R', b'I', b'F', b'F', ..] => "image/webp",
        [b'G', b'I', b'F', ..] => "image/gif",
        [b'B', b'M', ..] => "image/bmp",
        [b'I', b'I', ..] | [b'M', b'M', ..] => "image/tiff",
        _ => "image/png",
    }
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
