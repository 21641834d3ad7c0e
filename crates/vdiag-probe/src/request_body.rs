//! The body of someone else's request, in any API that the guard relays.

use serde_json::{Value, json};

use crate::ChatRequest;
use crate::captured::Captured;
use crate::captured::{LIMITS, as_a_chat_completion, image_spellings};

/// Where the APIs that vdiag does not send to have their limit on a reply's tokens.
const OTHER_LIMIT: &str = "max_new_tokens";
const TABLES_OF_OPTIONS: [&str; 3] = ["options", "sampling_params", "parameters"];

pub struct RequestBody {
    /// Null unless it is JSON.
    json: Value,
    /// The same texts and images as a chat completion, if it is in another API.
    translated: Option<Value>,
}

impl RequestBody {
    /// `is_in_another_api` is for a route that takes neither Ollama's nor OpenAI's chats.
    pub fn parse(bytes: &[u8], is_in_another_api: bool) -> Self {
        let json: Value = serde_json::from_slice(bytes).unwrap_or_default();
        let needs_translating = is_in_another_api || json.get("input").is_some() && json.get("messages").is_none();
        Self { translated: needs_translating.then(|| as_a_chat_completion(&json)), json }
    }

    pub fn field(&self, name: &str) -> Option<&Value> {
        self.json.get(name)
    }

    pub fn model(&self) -> Option<&str> {
        self.json["model"].as_str()
    }

    /// The lowest of its limits on the reply's tokens.
    pub fn limit(&self) -> Option<u64> {
        let tables = TABLES_OF_OPTIONS.iter().map(|name| &self.json[name]).chain([&self.json]);
        tables.flat_map(|table| LIMITS.iter().chain([&OTHER_LIMIT]).filter_map(|name| table[name].as_u64())).min()
    }

    /// Each as base64, or as the URL that it is fetched from.
    pub fn images(&self) -> impl Iterator<Item = &str> {
        image_spellings(self.translated.as_ref().unwrap_or(&self.json)).map(|image| {
            image.strip_prefix("data:").and_then(|rest| rest.split_once(',')).map_or(image, |(_, data)| data)
        })
    }

    /// As vdiag would send it again. `text` is what it was parsed from, which has the order of a schema's keys.
    pub fn to_request(&self, text: &str) -> Option<ChatRequest> {
        let translated = self.translated.as_ref().map(Value::to_string);
        ChatRequest::read_captured("the request", translated.as_deref().unwrap_or(text)).remove(0).ok()
    }

    /// `text`, which was posted to `path`, as a file that vdiag would send to the same route.
    pub fn with_its_route(text: String, path: &str) -> String {
        let wrapped = format!("{{\"url\":{},\"body\":{text}}}", json!(path));
        let route = |text: &str| Captured::all_in(text).remove(0).ok().map(|captured| captured.route());
        if route(&text) == route(&wrapped) { text } else { wrapped }
    }

    /// A request without content that the same loaded model serves.
    pub fn with_options_alone(&self) -> ChatRequest {
        let body = json!({"messages": [{"role": "user", "content": ""}], "options": self.json["options"]});
        ChatRequest::read_captured("good", &body.to_string()).remove(0).expect("it has a message and no image")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_saved_with_its_route_only_if_its_fields_suggest_another() {
        let body = r#"{"messages":[{"role":"user","content":"Hi"}],"max_tokens":9}"#;
        assert_eq!(RequestBody::with_its_route(body.into(), "/v1/chat/completions"), body);
        let saved = RequestBody::with_its_route(body.into(), "/v1/messages");
        let request = ChatRequest::read_captured("saved", &saved).remove(0).unwrap();
        assert_eq!(request.route(), Some(vdiag_record::ApiRoute::Messages));
    }
}
