//! Reads each token's alternatives out of a reply's log-probabilities.

use std::collections::BTreeMap;

use serde_json::Value;
use vdiag_record::{Number, Token};

/// An item of `logprobs.content` in a chat, or of Ollama's `logprobs`.
pub(crate) fn of_a_chat(item: &Value) -> Token {
    let alternatives = item["top_logprobs"].as_array().into_iter().flatten();
    token(spelling(item), alternatives.map(|other| (spelling(other), &other["logprob"])))
}

/// The `logprobs` of a completion, which has one list of tokens and one of alternatives.
pub(crate) fn of_a_completion(logprobs: &Value) -> impl Iterator<Item = Token> {
    logprobs["tokens"].as_array().into_iter().flatten().enumerate().map(|(index, text)| {
        let alternatives = logprobs["top_logprobs"][index].as_object().into_iter().flatten();
        token(text.as_str().unwrap_or_default().into(), alternatives.map(|(other, logprob)| (other.clone(), logprob)))
    })
}

/// Parts of different characters have the same text, so their bytes stand for them.
fn spelling(item: &Value) -> String {
    let bytes: Vec<u8> = serde_json::from_value(item["bytes"].clone()).unwrap_or_default();
    match str::from_utf8(&bytes) {
        Ok(_) => item["token"].as_str().unwrap_or_default().into(),
        Err(_) => bytes.escape_ascii().to_string(),
    }
}

fn token<'a>(text: String, alternatives: impl Iterator<Item = (String, &'a Value)>) -> Token {
    let text = without_markers(text);
    let mut top_logprobs = BTreeMap::<String, Number>::new();
    for (other, logprob) in alternatives {
        let other = without_markers(other);
        let logprob = logprob.as_f64().unwrap_or(f64::NAN) as f32;

        let together = top_logprobs.get(&other).map_or(logprob, |earlier| (earlier.0.exp() + logprob.exp()).ln());
        top_logprobs.insert(other, Number(together));
    }
    // llama-server joins the tokens of one character, and gives it the alternatives of the last.
    if !top_logprobs.contains_key(&text) && !text.is_ascii() {
        top_logprobs.clear();
    }
    Token { token: text, top_logprobs }
}

/// llama-server spells a special token such as `<|im_end|>` as nothing, and other servers spell it out.
fn without_markers(token: String) -> String {
    let is_special = token.len() > 2 && token.starts_with('<') && token.ends_with('>') && !token.contains(' ');
    if is_special { String::new() } else { token }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tokens_that_are_spelt_alike_stay_apart_or_are_summed() {
        let half = 0.5_f64.ln();
        let part = |byte: u8| json!({"token": "\u{FFFD}", "bytes": [byte], "logprob": half});
        let read = of_a_chat(&json!({"token": "\u{FFFD}", "bytes": [230], "top_logprobs": [part(230), part(231)]}));
        assert_eq!(read.token, r"\xe6");
        assert_eq!(Vec::from_iter(read.top_logprobs.keys()), [r"\xe6", r"\xe7"]);

        let special = json!({"token": "", "bytes": [], "logprob": half});
        let read =
            of_a_chat(&json!({"token": "", "top_logprobs": [special, {"token": "<|im_end|>", "logprob": half}]}));
        assert!(read.top_logprobs[""].0.abs() < 1e-6);

        assert!(of_a_chat(&json!({"token": "日", "top_logprobs": [part(165)]})).top_logprobs.is_empty());
    }

    #[test]
    fn a_completion_keeps_nan() {
        let logprobs = json!({"tokens": [" a", " b"], "top_logprobs": [{" a": -0.5, " c": null}, null]});
        let read = Vec::from_iter(of_a_completion(&logprobs));
        assert_eq!(read[0].top_logprobs[" a"], Number(-0.5));
        assert!(read[0].top_logprobs[" c"].0.is_nan());
        assert_eq!(read[1], Token { token: " b".into(), ..Token::default() });
    }
}
