//! Embeddings, in the forms of OpenAI, Ollama and llama-server.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use vdiag_record::{Outcome, Reason};

use crate::{Judgement, ReplyParser};

impl ReplyParser {
    pub(super) fn in_an_embedding_api(&mut self, message: &Value) -> bool {
        let items = message["data"].as_array().or(message.as_array()).into_iter().flatten().chain([message]);
        let mut found = items.filter_map(|item| item.get("embedding").or(item.get("embeddings"))).peekable();
        if found.peek().is_none() {
            return false;
        }
        let flaw = found.find_map(flaw_of);
        self.of_embeddings = Some(flaw.map_or(Judgement::HEALTHY, |flaw| Judgement::new(Outcome::Empty, flaw)));
        self.close_with(&Value::Null);
        true
    }
}

/// `vectors` is one vector or a list of them. JSON has no NaN, so servers write null.
fn flaw_of(vectors: &Value) -> Option<Reason> {
    match vectors {
        Value::String(base64) => flaw_of_bytes(&BASE64_STANDARD.decode(base64).ok()?),
        Value::Array(items) if items.iter().all(|item| item.is_array() || item.is_string()) => {
            items.iter().find_map(flaw_of)
        }
        Value::Array(values) if !values.iter().all(Value::is_number) => Some(Reason::NonFiniteEmbedding),
        Value::Array(values) if values.iter().all(|value| value == 0.0) => Some(Reason::ZeroEmbedding),
        _ => None,
    }
}

fn flaw_of_bytes(bytes: &[u8]) -> Option<Reason> {
    let values = bytes.as_chunks().0;
    let non_finite = values.iter().filter(|&&value| !f32::from_le_bytes(value).is_finite()).count();
    // A client may have asked for another type or byte order, in which a few sound values read as NaN.
    if 2 * non_finite > values.len() {
        Some(Reason::NonFiniteEmbedding)
    } else if !bytes.is_empty() && bytes.iter().all(|&byte| byte == 0) {
        Some(Reason::ZeroEmbedding)
    } else {
        None
    }
}
