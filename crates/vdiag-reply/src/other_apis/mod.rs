//! Reads the replies of the APIs besides Ollama's and OpenAI's chats and completions.

mod anthropic;
mod embeddings;
mod native;
mod responses;

use serde_json::Value;

use crate::ReplyParser;

impl ReplyParser {
    /// Returns whether `message` is a reply in one of these APIs, or an event of one.
    pub(crate) fn in_another_api(&mut self, message: &Value) -> bool {
        let is_known = self.in_the_responses_api(message)
            || self.in_anthropics_api(message)
            || self.in_a_servers_own_api(message)
            || self.in_an_embedding_api(message);
        self.understood |= is_known;
        let usages =
            ["/usage", "/message/usage", "/response/usage"].into_iter().filter_map(|place| message.pointer(place));
        for usage in usages.filter(|_| is_known) {
            // Anthropic's API counts what came from a cache apart.
            let parts = ["input_tokens", "prompt_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
            let tokens = parts.iter().filter_map(|part| usage[part].as_u64()).fold(0, u64::saturating_add);
            self.reply.prompt_tokens = self.reply.prompt_tokens.max(Some(tokens).filter(|&tokens| tokens > 0));
            self.reply.completion_tokens = usage["output_tokens"].as_u64().or(self.reply.completion_tokens);
        }
        is_known
    }

    /// For a reply that comes whole, or the last event of a stream.
    fn close_with(&mut self, finish_reason: &Value) {
        self.ends_with(finish_reason);
        self.finished = true;
        self.closed = true;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use vdiag_record::Outcome;

    use crate::{ReplyParser, TransferEnd, judge};

    fn read(events: &[Value]) -> ReplyParser {
        let mut parser = ReplyParser::new(200);
        for event in events {
            parser.feed(format!("data: {event}\n\n").as_bytes());
        }
        parser.finish();
        parser
    }

    /// A reply of `pieces` that was cut at its limit, in each API, whole and streamed.
    fn in_each_api(pieces: &[&str]) -> Vec<Vec<Value>> {
        let text = pieces.concat();
        let stream = |event: &dyn Fn(usize, &str) -> Value, end: Value| {
            pieces.iter().enumerate().map(|(index, piece)| event(index, piece)).chain([end]).collect()
        };
        let sglang_end = json!({"text": text, "meta_info": {"finish_reason": {"type": "length"}}});
        let lm_studio = json!({"model_instance_id": "m", "output": [{"type": "message", "content": text}]});
        vec![
            vec![json!({"type": "message", "content": [{"type": "text", "text": text}], "stop_reason": "max_tokens"})],
            stream(
                &|_, piece| json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": piece}}),
                json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}),
            ),
            vec![json!({"content": text, "stop": true, "stop_type": "limit"})],
            stream(&|_, piece| json!({"content": piece, "stop": false}), json!({"content": "", "stop": true})),
            vec![sglang_end.clone()],
            vec![json!([sglang_end])],
            stream(&|index, _| json!({"text": pieces[..=index].concat(), "meta_info": {}}), sglang_end),
            vec![json!({"generated_text": text})],
            stream(
                &|_, piece| json!({"token": {"text": piece}, "generated_text": null}),
                json!({"token": {"text": "</s>", "special": true}, "generated_text": text}),
            ),
            vec![lm_studio.clone()],
            stream(
                &|_, piece| json!({"type": "message.delta", "content": piece}),
                json!({"type": "chat.end", "result": lm_studio}),
            ),
        ]
    }

    #[test]
    fn each_api_gives_its_text_and_its_end() {
        for (pieces, outcome) in [(&["A red", " circle."][..], Outcome::Healthy), (&["!"; 40], Outcome::GlyphRun)] {
            for events in in_each_api(pieces) {
                let parser = read(&events);
                assert!(parser.finished && parser.reply.text == pieces.concat(), "{events:?}");
                assert_eq!(judge(&parser, &TransferEnd::Clean, u64::MAX).outcome, outcome, "{events:?}");
            }
        }
    }

    #[test]
    fn an_embedding_fails_if_it_is_not_finite_or_all_zero() {
        let vectors = [
            (json!([0.5, 0.0, -1e-30]), Outcome::Healthy),
            (json!([0.5, null, 1.0]), Outcome::Empty),
            (json!([0.0, 0, -0.0]), Outcome::Empty),
            // As base64 of f32: two ones, and two NaNs.
            (json!("AACAPwAAgD8="), Outcome::Healthy),
            (json!("AADA/wAAwP8="), Outcome::Empty),
        ];
        for (vector, outcome) in vectors {
            for reply in [
                json!({"data": [{"embedding": [1.0]}, {"embedding": vector}], "usage": {"prompt_tokens": 2}}),
                json!({"embeddings": [[1.0], vector]}),
                json!({"embedding": vector}),
                json!([{"embedding": [[1.0]]}, {"embedding": [vector]}]),
            ] {
                assert_eq!(
                    judge(&read(std::slice::from_ref(&reply)), &TransferEnd::Clean, u64::MAX).outcome,
                    outcome,
                    "{reply}"
                );
            }
        }
    }
}
