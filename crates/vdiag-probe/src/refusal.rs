//! What kind of "no" a server said, for callers that sent something unusual on purpose.

use vdiag_record::{Refusal, Reply};

/// What comes just before the prompt's count: in TGI, vLLM (four wordings), llama-server, SGLang and LM Studio.
const BEFORE_THE_COUNT: [&str; 8] =
    ["given: ", "(length ", "(total length ", "tokens (", "request has ", "request (", "input (", "keep the first "];

/// `None` if `reply` holds no error.
pub(crate) fn refusal_of(reply: &Reply, leftover: &str) -> Option<Refusal> {
    let status = reply.status.filter(|&status| status >= 300);
    let words = reply.error.as_deref().or(status.map(|_| leftover))?.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    Some(match status {
        Some(401 | 429 | 503 | 504) => Refusal::Unfit,
        _ if says(&["crashed", "unexpectedly stopped", "terminated", "rate limit", "overloaded"]) => Refusal::Unfit,
        _ if is_too_long(&words) => Refusal::TooLong { tokens: counted_tokens(&words) },
        Some(413 | 415) => Refusal::Unsupported,
        _ if says(&["support", "unknown format", "not allowed", "disabled", "base64", "data url", "data uri"]) => {
            Refusal::Unsupported
        }
        _ => Refusal::Other,
    })
}

/// The start of a server's words, short enough to quote.
pub(crate) fn excerpt(words: &str) -> String {
    const LONGEST: usize = 400;
    let cut = if words.chars().nth(LONGEST).is_some() { "…" } else { "" };
    words.trim().chars().take(LONGEST).collect::<String>() + cut
}

/// `words` are in lower case, here and below.
pub(crate) fn is_too_long(words: &str) -> bool {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    says(&["`inputs`", "context size", "context length", "context window", "maximum model length", "overflows"])
        || says(&["too many tokens", "token limit"])
        || (says(&["prompt", "input"]) && says(&["too long"]))
        || (says(&["exceed"]) && says(&["tokens", "input length", "prompt length"]))
}

pub(crate) fn counted_tokens(words: &str) -> Option<u64> {
    let number = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    BEFORE_THE_COUNT.iter().find_map(|marker| number(words.split_once(marker)?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prompts_count_is_read_and_never_the_limit() {
        for words in [
            "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens and 40 `max_new_tokens`",
            "request (5000 tokens) exceeds the available context size (1024 tokens), try increasing it",
            "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
            "maximum context length is 4096 tokens. However, you requested 5040 tokens (5000 in the messages, 40 in",
            "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
        ] {
            let reply = Reply { status: Some(400), error: Some(words.into()), ..Reply::default() };
            assert_eq!(refusal_of(&reply, ""), Some(Refusal::TooLong { tokens: Some(5000) }), "{words}");
        }
        assert_eq!(counted_tokens("the context size (1024 tokens) is exceeded"), None);
        assert_eq!(refusal_of(&Reply { status: Some(200), ..Reply::default() }, "stray"), None);
    }
}
