//! Anthropic's Messages API, which llama-server, Ollama, vLLM and SGLang all serve.

use serde_json::Value;

use crate::ReplyParser;

impl ReplyParser {
    pub(super) fn in_anthropics_api(&mut self, message: &Value) -> bool {
        match message["type"].as_str() {
            Some("message") if message["content"].is_array() => {
                message["content"].as_array().into_iter().flatten().for_each(|block| self.content_block(block));
                self.close_with(&message["stop_reason"]);
            }
            Some("content_block_start") => self.content_block(&message["content_block"]),
            Some("content_block_delta") => self.content_block(&message["delta"]),
            Some("message_delta") => self.ends_with(&message["delta"]["stop_reason"]),
            Some("message_stop") => self.close_with(&Value::Null),
            Some("message_start" | "content_block_stop" | "ping") => {}
            _ => return false,
        }
        true
    }

    /// A whole block, or a delta of one.
    fn content_block(&mut self, block: &Value) {
        self.piece(block, false);
        for field in ["name", "input", "partial_json"] {
            if !block[field].is_null() {
                self.piece_of_a_call(&block[field]);
            }
        }
    }
}
