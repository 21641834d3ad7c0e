//! Tells which API a captured body was written for.

use serde_json::Value;
use vdiag_record::ApiRoute;

use super::RequestError;

const OF_OLLAMAS_CHAT: [&str; 4] = ["options", "format", "keep_alive", "think"];
const OF_OLLAMAS_GENERATE: [&str; 5] = ["images", "system", "raw", "template", "context"];
const OF_ANTHROPIC: [&str; 3] = ["system", "anthropic_version", "stop_sequences"];
const ANTHROPICS_BLOCKS: [&str; 5] = ["image", "document", "tool_use", "tool_result", "redacted_thinking"];
/// An embedding takes none of these, though it has an `input` too.
const OF_RESPONSES: [&str; 12] = [
    "instructions",
    "max_output_tokens",
    "previous_response_id",
    "reasoning",
    "store",
    "stream",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_p",
    "max_tokens",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Api {
    OllamaChat,
    OllamaGenerate,
    OllamaEmbed,
    /// The older route, which takes a `prompt`.
    OllamaEmbeddings,
    /// OpenAI's chat.
    OpenAi,
    /// Plain messages, which are the same for Ollama and OpenAI.
    EitherChat,
    /// A plain prompt, likewise.
    EitherPrompt,
    Completion,
    Responses,
    Anthropic,
    Embedding,
}

impl Api {
    /// `address` is the URL or the path that a log gives for `body`.
    pub(super) fn of(body: &Value, address: Option<&str>) -> Result<Self, RequestError> {
        let by_its_fields = Self::by_the_fields(body)?;
        let path = address.unwrap_or_default().split('?').next().unwrap_or_default().trim_end_matches('/');
        let has = |field: &str| body.get(field).is_some();
        Ok(match path.rsplit('/').next().unwrap_or_default() {
            "embeddings" if has("prompt") => Self::OllamaEmbeddings,
            "embeddings" if has("input") || has("messages") => Self::Embedding,
            "embed" if has("input") => Self::OllamaEmbed,
            "responses" if has("input") => Self::Responses,
            "messages" if has("messages") => Self::Anthropic,
            "generate" if has("prompt") => Self::OllamaGenerate,
            "completions" | "completion" if has("prompt") => Self::Completion,
            "completions" if has("messages") => Self::OpenAi,
            "chat" if has("messages") && path.ends_with("api/chat") => Self::OllamaChat,
            _ => by_its_fields,
        })
    }

    fn by_the_fields(body: &Value) -> Result<Self, RequestError> {
        let has = |names: &[&str]| names.iter().any(|name| body.get(name).is_some());
        let is_filled =
            |name: &str| body[name].is_string() || body[name].as_array().is_some_and(|items| !items.is_empty());
        Ok(match body["messages"].as_array().filter(|messages| !messages.is_empty()) {
            // That is how vLLM takes an image to embed.
            Some(_) if has(&["encoding_format"]) => Self::Embedding,
            Some(messages) => Self::of_a_chat(body, messages),
            None if has(&["choices", "done", "output"]) => return Err(RequestError::IsAReply),
            None if is_filled("input") && (has(&OF_RESPONSES) || body["input"][0].is_object()) => Self::Responses,
            None if is_filled("input") && has(&["options", "keep_alive", "truncate"]) => Self::OllamaEmbed,
            None if is_filled("input") => Self::Embedding,
            None if !is_filled("prompt") && !body["images"].is_array() => return Err(RequestError::NoMessages),
            None if has(&OF_OLLAMAS_CHAT) || has(&OF_OLLAMAS_GENERATE) => Self::OllamaGenerate,
            None if body["prompt"].is_string() && has_only(body, &["model", "prompt", "stream", "suffix"]) => {
                Self::EitherPrompt
            }
            None => Self::Completion,
        })
    }

    fn of_a_chat(body: &Value, messages: &[Value]) -> Self {
        let has = |names: &[&str]| names.iter().any(|name| body.get(name).is_some());
        let parts = || messages.iter().filter_map(|message| message["content"].as_array()).flatten();
        let has_a_block_of_anthropic = parts().any(|part| ANTHROPICS_BLOCKS.iter().any(|kind| part["type"] == *kind));
        let has_parts = messages.iter().any(|message| message["content"].is_array());
        if parts().any(|part| part.get("image_url").is_some()) {
            Self::OpenAi
        } else if !has_parts
            && (messages.iter().any(|message| message.get("images").is_some()) || has(&OF_OLLAMAS_CHAT))
        {
            Self::OllamaChat
        } else if has(&OF_ANTHROPIC) || has_a_block_of_anthropic || body["tools"][0].get("input_schema").is_some() {
            Self::Anthropic
        } else if !has_parts && has_only(body, &["model", "messages", "stream", "tools"]) {
            Self::EitherChat
        } else {
            Self::OpenAi
        }
    }

    pub(super) fn route(self) -> Option<ApiRoute> {
        match self {
            Self::OllamaChat | Self::OllamaGenerate | Self::OpenAi | Self::EitherChat | Self::EitherPrompt => None,
            Self::OllamaEmbed | Self::OllamaEmbeddings | Self::Embedding => Some(ApiRoute::Embedding),
            Self::Completion => Some(ApiRoute::Completion),
            Self::Responses => Some(ApiRoute::Responses),
            Self::Anthropic => Some(ApiRoute::Messages),
        }
    }

    pub(super) fn path(self, is_ollama: bool) -> &'static str {
        match self {
            Self::OllamaChat | Self::EitherChat if is_ollama => "/api/chat",
            Self::OllamaGenerate | Self::EitherPrompt if is_ollama => "/api/generate",
            Self::OllamaEmbed if is_ollama => "/api/embed",
            Self::OllamaEmbeddings => "/api/embeddings",
            Self::OllamaChat | Self::OllamaGenerate | Self::OpenAi | Self::EitherChat => "/v1/chat/completions",
            Self::EitherPrompt | Self::Completion => "/v1/completions",
            Self::OllamaEmbed | Self::Embedding => "/v1/embeddings",
            Self::Responses => "/v1/responses",
            Self::Anthropic => "/v1/messages",
        }
    }
}

fn has_only(body: &Value, fields: &[&str]) -> bool {
    body.as_object().into_iter().flatten().all(|(name, _)| fields.contains(&name.as_str()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_body_goes_to_the_route_that_it_was_written_for() {
        let user = json!([{"role": "user", "content": "Hi"}]);
        let tool = json!([{"name": "f", "input_schema": {}}]);
        let cases = [
            (json!({"messages": user}), None, ["/api/chat", "/v1/chat/completions"]),
            (json!({"messages": user, "max_tokens": 9}), None, ["/v1/chat/completions"; 2]),
            (json!({"messages": user, "max_tokens": 9}), Some("http://x/v1/messages?beta=true"), ["/v1/messages"; 2]),
            (json!({"messages": user, "system": "Be brief."}), None, ["/v1/messages"; 2]),
            (json!({"messages": user, "tools": tool}), None, ["/v1/messages"; 2]),
            (json!({"messages": user, "system": "", "options": {}}), None, ["/api/chat", "/v1/chat/completions"]),
            (json!({"messages": user}), Some("/v1/chat/completions"), ["/v1/chat/completions"; 2]),
            (json!({"messages": user, "system": ""}), Some("/api/chat"), ["/api/chat", "/v1/chat/completions"]),
            (json!({"messages": user}), Some("/v1/embeddings"), ["/v1/embeddings"; 2]),
            (json!({"prompt": "Hi"}), None, ["/api/generate", "/v1/completions"]),
            (json!({"prompt": "Hi", "raw": true}), None, ["/api/generate", "/v1/chat/completions"]),
            (json!({"prompt": "Hi", "max_tokens": 9}), None, ["/v1/completions"; 2]),
            (json!({"prompt": [1, 2]}), None, ["/v1/completions"; 2]),
            (json!({"prompt": "Hi"}), Some("/api/embeddings"), ["/api/embeddings"; 2]),
            (json!({"input": ["Hi", "Ho"], "encoding_format": "float"}), None, ["/v1/embeddings"; 2]),
            (json!({"input": "Hi", "truncate": false}), None, ["/api/embed", "/v1/embeddings"]),
            (json!({"input": "Hi"}), Some("/v1/responses"), ["/v1/responses"; 2]),
            (json!({"input": "Hi", "instructions": "Be brief."}), None, ["/v1/responses"; 2]),
            (json!({"input": user}), None, ["/v1/responses"; 2]),
        ];
        for (body, address, paths) in cases {
            let api = Api::of(&body, address).unwrap();
            assert_eq!([api.path(true), api.path(false)], paths, "{body}");
        }
    }

    #[test]
    fn a_body_without_content_is_refused_whatever_its_address() {
        for body in [json!({"input": []}), json!({"messages": []}), json!({"prompt": 3})] {
            assert!(matches!(Api::of(&body, Some("/v1/embeddings")), Err(RequestError::NoMessages)), "{body}");
        }
    }
}
