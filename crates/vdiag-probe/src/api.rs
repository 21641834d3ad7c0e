//! Ollama's and OpenAI's APIs, and the route and the body that a request has in each.

use std::hash::{BuildHasher, RandomState};

use serde_json::{Map, Value, json};
use vdiag_record::ApiRoute;

use crate::captured::{Captured, LIMITS, OLLAMA_TOP_LEVEL};
use crate::{ChatRequest, Message, MessagePart};

#[derive(Clone, Copy, PartialEq)]
pub enum ChatApi {
    Ollama,
    OpenAi,
}

impl ChatApi {
    pub(crate) fn chat_path(self) -> &'static str {
        if self == Self::Ollama { "/api/chat" } else { "/v1/chat/completions" }
    }

    pub(crate) fn option_for_a_schema(self, schema: Value) -> (&'static str, Value) {
        match self {
            Self::Ollama => ("format", schema),
            Self::OpenAi => ("response_format", crate::captured::response_format(&schema)),
        }
    }

    /// Whether `request` was captured in an API that this server lacks, so that it is put into the server's own.
    pub fn translates(self, request: &ChatRequest) -> bool {
        self != Self::Ollama && request.captured.as_ref().is_some_and(Captured::is_for_ollama)
    }

    /// The path to post `request` to, and its body.
    pub(crate) fn body(self, model: &str, request: &ChatRequest) -> (&'static str, Value) {
        match &request.captured {
            Some(captured) if self.translates(request) => {
                let mut translated = request.clone();
                translated.options = captured.options_for_openai();
                translated.options.extend(request.options.clone());
                translated.options.retain(|_, value| !value.is_null());
                (self.chat_path(), self.chat_body(model, &translated))
            }
            Some(captured) => {
                let path = captured.path(self == Self::Ollama);
                let api = if path.starts_with("/api/") { Self::Ollama } else { Self::OpenAi };
                (path, api.replayed(captured.filled(request.parts()), model, request))
            }
            None if request.route.is_some() => self.without_a_chat(model, request),
            None => (self.chat_path(), self.chat_body(model, request)),
        }
    }

    /// A control for a completion or an embedding.
    fn without_a_chat(self, model: &str, request: &ChatRequest) -> (&'static str, Value) {
        let text: String = request.texts().collect();
        let (api, path, body) = match (request.route, self) {
            (Some(ApiRoute::Embedding), Self::Ollama) => (self, "/api/embed", json!({"input": text})),
            (Some(ApiRoute::Embedding), Self::OpenAi) => (self, "/v1/embeddings", json!({"input": text})),
            _ => (Self::OpenAi, "/v1/completions", json!({"prompt": text, "temperature": 0})),
        };
        (path, api.replayed(body, model, request))
    }

    /// A captured `body`, streamed and with the limit and the options of `request`.
    fn replayed(self, mut body: Value, model: &str, request: &ChatRequest) -> Value {
        let mut set = |name: &str, value: Value| {
            let is_an_option = self == Self::Ollama && name != "model" && !OLLAMA_TOP_LEVEL.contains(&name);
            let table = if is_an_option { &mut body["options"] } else { &mut body };
            let mut fields = if let Value::Object(fields) = table.take() { fields } else { Map::new() };
            if value.is_null() {
                fields.remove(name);
            } else {
                fields.insert(name.into(), value);
            }
            *table = fields.into();
        };
        set("model", model.into());
        let frame = request.captured.as_ref().map_or(&Value::Null, Captured::frame);
        let own = LIMITS.into_iter().filter(|name| frame.get(name).is_some());
        let limits: Vec<&str> = match request.route {
            Some(ApiRoute::Embedding) => Vec::new(),
            Some(ApiRoute::Responses) => own.chain(["max_output_tokens"]).collect(),
            _ if self == Self::Ollama => vec!["num_predict"],
            // Ollama reads only max_tokens, whatever else the body has.
            _ => own.chain(["max_tokens"]).collect(),
        };
        limits.into_iter().for_each(|name| set(name, request.max_tokens.into()));
        if request.route != Some(ApiRoute::Embedding) {
            set("stream", true.into());
        }
        if self == Self::OpenAi && matches!(request.route, None | Some(ApiRoute::Completion)) {
            set("stream_options", json!({"include_usage": true}));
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

        for (name, value) in &request.options {
            body[name] = value.clone();
        }
        if body["stream"] == false {
            body.as_object_mut().map(|fields| fields.remove("stream_options"));
        }
        body
    }
}

/// For what no cache may know.
pub(crate) fn unique_name() -> String {
    format!("vdiag-{:016x}", RandomState::new().hash_one(()))
}

fn openai_message(message: &Message) -> Value {
    let part = |part: &MessagePart| match part {
        MessagePart::Text(text) => json!({"type": "text", "text": text}),
        MessagePart::Image(image) => json!({"type": "image_url", "image_url": {"url": image.as_url()}}),
    };
    json!({"role": message.speaker.role(), "content": message.parts.iter().map(part).collect::<Value>()})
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
        assert_eq!(ChatApi::Ollama.chat_body("eye", &request)["messages"], ollama);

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
        assert_eq!(ChatApi::OpenAi.chat_body("eye", &request)["messages"], openai);
    }
}
