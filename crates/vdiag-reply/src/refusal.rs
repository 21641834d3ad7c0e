//! What a server's error means. Servers put errors under any status, 200 included, so their words count first.

use vdiag_record::{Outcome, Reason, Refusal, excerpt};

use crate::ReplyParser;
use crate::classify::{Judgement, classify};

/// What comes just before the prompt's count: in TGI, vLLM (five wordings), llama-server, SGLang and LM Studio.
const BEFORE_THE_COUNT: [&str; 9] = [
    "given: ",
    "input length (",
    "(length ",
    "(total length ",
    "tokens (",
    "request has ",
    "request (",
    "input (",
    "keep the first ",
];
/// A process died or failed inside, whatever else the words say.
const CRASH: &[&str] = &[
    "crashed",
    "died",
    "unexpectedly stopped",
    "no longer running",
    "terminated",
    "signal: ",
    "exit status",
    "exit code",
    "cuda error",
    "cuda_error",
    "cublas_status",
    "cudnn",
    "hip error",
    "rocm error",
    "device lost",
    "errordevicelost",
    "illegal memory access",
    "out of memory",
    "outofmemory",
    "ggml_assert",
    "ggml_abort",
    "assertion",
    "panic",
    "runtime error",
    "runtimeerror",
    "traceback",
    "segmentation fault",
    "sigsegv",
    "sigabrt",
    "enginedead",
    "engine is dead",
    "post predict",
    "while running the model",
];
const WANTS_A_KEY: [&str; 3] = ["api key", "api_key", "unauthorized"];
const LIMITS_REQUESTS: [&str; 5] = ["rate limit", "rate_limit", "too many requests", "overloaded", "server busy"];
/// A gateway's or a provider's words. From 500 up they may be about a disk or a log.
const WANTS_A_LOGIN: [&str; 7] =
    ["authenticat", "unauthenticated", "log in", "login", "sign in", "access denied", "session expired"];
const WANTS_MONEY: [&str; 7] = ["quota", "credit", "billing", "balance", "funds", "budget has been", "payment"];
const TAKES_NO_IMAGES: [&str; 6] = [
    "image input is not",
    "required for image input",
    "support image",
    "not a multimodal",
    "support vision",
    "support multimodal",
];
const DOES_NOT_LOAD: [&str; 5] =
    ["load model", "loading model", "load the model", "no models loaded", "more system memory"];
/// llama-server's and Ollama's, when the model has answered and its words fit no format. The reply may follow.
const CANNOT_PARSE: [&str; 3] =
    ["failed to parse input at pos", "does not match the expected", "error parsing tool call"];
const UNSUPPORTED: [&str; 8] =
    ["support", "unsupported", "unknown format", "not allowed", "disabled", "base64", "data url", "data uri"];

pub struct ServerError<'a> {
    /// `None` for an error under 200 that gives no status of its own.
    status: Option<u16>,
    words: &'a str,
    /// The words and the error's type, in lower case.
    lower: String,
    is_mid_reply: bool,
}

impl<'a> ServerError<'a> {
    /// `None` if the server gave no error.
    pub fn of(parser: &'a ReplyParser) -> Option<Self> {
        let status = parser.reply.status.filter(|&status| status >= 300).or(parser.error_code);
        let words = parser.reply.error.as_deref().or(status.map(|_| parser.leftover.as_str()))?;
        let lower = format!("{words} {}", parser.error_kind).to_lowercase();
        Some(Self { status, words, lower, is_mid_reply: parser.pieces > 0 })
    }

    fn says(&self, phrases: &[&str]) -> bool {
        says(&self.lower, phrases)
    }

    fn is_from_a_gateway(&self, phrases: &[&str]) -> bool {
        self.status < Some(500) && self.says(phrases)
    }

    fn is_too_long(&self) -> bool {
        let names_the_context = self.says(&[
            "`inputs`",
            "context size",
            "context length",
            "context_length",
            "context window",
            "context overflow",
        ]) || self.says(&["overflows the context", "maximum model length"])
            || (self.says(&["prompt", "input"]) && self.says(&["too long"]));
        // vLLM lowers the limit to what the context has left.
        let leaves_no_room =
            self.says(&["max_tokens must be at least 1, got 0", "max_tokens must be at least 1, got -"]);
        // In a failure of the server, such words may be about anything.
        let may_mean_it = self.says(&["too many tokens", "token limit"])
            || (self.says(&["exceed", "overflows"]) && self.says(&["tokens", "input length", "prompt length"]));
        names_the_context || leaves_no_room || (may_mean_it && self.status < Some(500))
    }

    /// Under 200, only its words can show that an error is a refusal and not a failure.
    fn is_about_the_request(&self) -> bool {
        self.status.is_some() || self.says(&UNSUPPORTED) || self.says(&["image", "url", "invalid", "must be", "too "])
    }

    /// `honest_tokens` is the most that the prompt could really cost.
    pub fn judgement(&self, honest_tokens: u64) -> Judgement {
        let quoted = |outcome, meaning: Reason| {
            let status = self.status.map_or(String::new(), |status| format!("HTTP {status}: "));
            Judgement::new(outcome, meaning.quoting(status + &excerpt(self.words)))
        };
        let untested = |meaning: Reason| quoted(Outcome::NotMeasured, meaning);
        let failed = || quoted(Outcome::Crash, Reason::ServerFailed);
        let is_overcounted = || counted_tokens(&self.lower).is_some_and(|tokens| tokens > honest_tokens);

        match self.status {
            // These come first, since a reply that is quoted may hold any word.
            _ if self.says(&CANNOT_PARSE) => {
                let reply = self.words.split_once(": ").map_or(self.words, |(_, reply)| reply);
                let garbage = Some(classify(reply, None).outcome)
                    .filter(|&outcome| outcome.is_garbage() && outcome != Outcome::Empty);
                quoted(garbage.unwrap_or(Outcome::Rejected), Reason::UnparsableReply)
            }
            _ if self.says(&["token repeat limit"]) => quoted(Outcome::GlyphRun, Reason::RepeatGuard),
            _ if blames_nan(self.words) => quoted(Outcome::Gibberish, Reason::NanOutput),
            Some(401 | 403 | 407) => untested(Reason::WantsAKey),
            Some(402 | 429) => untested(Reason::RateLimited),
            _ if self.says(&DOES_NOT_LOAD) => untested(Reason::ModelDoesNotLoad),
            _ if self.says(CRASH) => failed(),
            _ if self.says(&WANTS_A_KEY) || self.is_from_a_gateway(&WANTS_A_LOGIN) => untested(Reason::WantsAKey),
            _ if self.says(&LIMITS_REQUESTS) || self.is_from_a_gateway(&WANTS_MONEY) => untested(Reason::RateLimited),
            _ if self.says(&["`inputs`"]) && is_overcounted() => quoted(Outcome::Rejected, Reason::Overcounted),
            _ if self.is_too_long() => untested(Reason::TooLong),
            _ if self.says(&TAKES_NO_IMAGES) => untested(Reason::TakesNoImages),
            _ if self.says(&["support embeddings"]) => untested(Reason::NoSuchRoute),
            _ if self.says(&["model"]) && self.says(&["not found", "does not exist", "is required"]) => {
                untested(Reason::NoSuchModel)
            }
            Some(300..=399 | 404 | 405) => untested(Reason::NoChatApi),
            _ if self.says(&["unexpected endpoint"]) => untested(Reason::NoChatApi),
            Some(408) => untested(Reason::RequestTimedOut),
            Some(503) if !self.is_mid_reply => untested(Reason::Unavailable),
            Some(504) => quoted(Outcome::Hang, Reason::GatewayGaveUp),
            Some(424 | 500..) => failed(),
            _ if self.is_mid_reply => failed(),
            None if self.says(&["eof", "connection re", "broken pipe", "internal", "exception"])
                && !self.is_about_the_request() =>
            {
                failed()
            }
            _ => quoted(Outcome::Rejected, Reason::RequestRefused),
        }
    }

    /// What kind of "no" it is, for callers that sent something unusual on purpose.
    pub fn refusal(&self) -> Refusal {
        match self.status {
            Some(401 | 402 | 407 | 408 | 429 | 503 | 504) => Refusal::Unfit,
            _ if [CRASH, &CANNOT_PARSE, &LIMITS_REQUESTS].iter().any(|phrases| self.says(phrases)) => Refusal::Unfit,
            _ if self.is_from_a_gateway(&WANTS_MONEY) || blames_nan(self.words) => Refusal::Unfit,
            _ if self.is_too_long() => Refusal::TooLong { tokens: counted_tokens(&self.lower) },
            Some(413 | 415) => Refusal::Unsupported,
            _ if self.says(&UNSUPPORTED) => Refusal::Unsupported,
            _ if self.is_about_the_request() => Refusal::Other,
            _ => Refusal::Unfit,
        }
    }
}

/// Whether one of `phrases` begins a word of `lower`, so that "unterminated" is no "terminated".
fn says(lower: &str, phrases: &[&str]) -> bool {
    let begins_a_word = |(at, _): (usize, &str)| !lower[..at].ends_with(char::is_alphabetic);
    phrases.iter().any(|phrase| lower.match_indices(phrase).any(begins_a_word))
}

/// Whether text that is no chat reply, and came under 200, tells of a crash.
pub fn tells_of_a_crash(text: &str) -> bool {
    !text.trim_start().starts_with('<') && says(&text.to_lowercase(), CRASH)
}

/// Whether an error says that the server could not sample from NaN, or write it as JSON.
pub fn blames_nan(error: &str) -> bool {
    ["unsupported value: NaN", "Out of range float values", "probability tensor contains"]
        .iter()
        .any(|words| error.contains(words))
}

/// `words` are in lower case.
fn counted_tokens(words: &str) -> Option<u64> {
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
            "Input length (5000) exceeds model's maximum context length (4096).",
            "Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens). Use a shorter input",
            "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
        ] {
            let mut parser = ReplyParser::new(400);
            parser.reply.error = Some(words.into());
            assert_eq!(ServerError::of(&parser).unwrap().refusal(), Refusal::TooLong { tokens: Some(5000) }, "{words}");
        }
        assert_eq!(counted_tokens("the context size (1024 tokens) is exceeded"), None);
        let mut parser = ReplyParser::new(200);
        parser.feed(
            b"stray
",
        );
        assert!(ServerError::of(&parser).is_none());
    }
}
