//! The routes that only one server has.

use serde_json::{Value, json};

use crate::ReplyParser;

/// A longer text than this that comes twice is a stream's whole text so far, and no repeated token.
const LONGEST_TOKEN_BYTES: usize = 16;

impl ReplyParser {
    pub(super) fn in_a_servers_own_api(&mut self, message: &Value) -> bool {
        if message["stop"].is_boolean() && message["content"].is_string() {
            self.of_llama_server(message);
        } else if message["meta_info"].is_object() && message["text"].is_string() {
            self.of_sglang(message);
        } else if message["generated_text"].is_string() || message["token"]["text"].is_string() {
            self.of_tgi(message);
        } else {
            return self.of_lm_studio(message);
        }
        true
    }

    /// `/completion` and `/infill`.
    fn of_llama_server(&mut self, message: &Value) {
        self.piece(&message["content"], false);
        if message["stop"] == true {
            let was_cut = message["stop_type"] == "limit" || message["stopped_limit"] == true;
            self.close_with(&json!(if was_cut { "length" } else { "stop" }));
        }
    }

    /// `/generate`. By default each event of its stream repeats all the text so far.
    fn of_sglang(&mut self, message: &Value) {
        let text = message["text"].as_str().unwrap_or_default();
        let finish_reason = &message["meta_info"]["finish_reason"]["type"];
        let is_no_token = finish_reason.is_string() || text.len() > LONGEST_TOKEN_BYTES;
        let new = text.strip_prefix(&self.reply.text).filter(|new| !new.is_empty() || is_no_token);
        self.piece(&new.unwrap_or(text).into(), false);
        self.ends_with(finish_reason);
    }

    /// `/generate` and `/generate_stream`.
    fn of_tgi(&mut self, message: &Value) {
        if message["token"]["special"] != true {
            self.piece(&message["token"]["text"], false);
        }
        if message["generated_text"].is_string() {
            if self.pieces == 0 {
                self.piece(&message["generated_text"], false);
            }
            self.close_with(&message["details"]["finish_reason"]);
        }
    }

    /// `/api/v1/chat`, which never says why a reply ended.
    fn of_lm_studio(&mut self, message: &Value) -> bool {
        const STAGES: [&str; 6] =
            ["chat.", "model_load.", "prompt_processing.", "reasoning.", "message.", "tool_call."];
        match message["type"].as_str() {
            None if message["model_instance_id"].is_string() && message["output"].is_array() => {
                self.whole_lm_studio_reply(message);
            }
            Some("chat.end") => self.whole_lm_studio_reply(&message["result"]),
            Some("message.delta") => self.piece(&message["content"], false),
            Some("reasoning.delta") => self.piece(&message["content"], true),
            Some("tool_call.arguments") => self.piece_of_a_call(&message["arguments"]),
            Some(kind) if STAGES.iter().any(|stage| kind.starts_with(stage)) => {}
            _ => return false,
        }
        true
    }

    fn whole_lm_studio_reply(&mut self, reply: &Value) {
        // The last event of a stream repeats all that came before.
        if self.pieces == 0 {
            for item in reply["output"].as_array().into_iter().flatten() {
                self.piece(&item["content"], item["type"] == "reasoning");
                if item["type"] == "tool_call" {
                    self.piece_of_a_call(&item["arguments"]);
                }
            }
        }
        self.close_with(&Value::Null);
    }
}
