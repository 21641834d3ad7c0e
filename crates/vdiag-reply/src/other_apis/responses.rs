//! OpenAI's Responses API.

use serde_json::{Value, json};

use crate::ReplyParser;

impl ReplyParser {
    pub(super) fn in_the_responses_api(&mut self, message: &Value) -> bool {
        match message["type"].as_str().and_then(|kind| kind.strip_prefix("response.")) {
            None if message["object"] == "response" => self.whole_response(message),
            None => return false,
            Some("completed" | "incomplete" | "failed") => self.whole_response(&message["response"]),
            Some("output_text.delta") => self.piece(&message["delta"], false),
            Some("reasoning_text.delta" | "reasoning_summary_text.delta") => self.piece(&message["delta"], true),
            Some("function_call_arguments.delta") => self.piece_of_a_call(&message["delta"]),
            Some(_) => {}
        }
        true
    }

    fn whole_response(&mut self, response: &Value) {
        // The last event of a stream repeats all that came before.
        let items = if self.pieces == 0 { response["output"].as_array() } else { None };
        for item in items.into_iter().flatten() {
            self.piece(&item["content"], item["type"] == "reasoning");
            if item["type"] == "function_call" {
                self.piece_of_a_call(&item["arguments"]);
            }
        }
        if !response["error"].is_null() {
            self.error(&response["error"]);
        }
        self.close_with(&json!(if response["status"] == "incomplete" { "length" } else { "stop" }));
    }
}
