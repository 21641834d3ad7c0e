//! The parser and the judge on replies recorded from real servers, and on errors as other servers document them.

use std::path::Path;

use vdiag_record::Outcome;

use crate::ReplyParser;
use crate::judge::{Ending, blames_nan, judge};

/// The status and the body of a raw HTTP response.
fn unframe(raw: &[u8]) -> (u16, Vec<u8>) {
    let find = |bytes: &[u8], what: &[u8]| memchr::memmem::find(bytes, what).unwrap();
    let (head, mut rest) = raw.split_at(find(raw, b"\r\n\r\n") + 4);
    let (head, mut body) = (String::from_utf8_lossy(head), Vec::new());
    while head.contains("chunked") && !rest.is_empty() {
        let start = find(rest, b"\r\n") + 2;
        let length = usize::from_str_radix(str::from_utf8(&rest[..start - 2]).unwrap(), 16).unwrap();
        body.extend(&rest[start..start + length]);
        rest = &rest[start + length + 2..];
    }
    (head[9..12].parse().unwrap(), [&body, rest].concat())
}

fn read<'a>(status: u16, parts: impl IntoIterator<Item = &'a [u8]>) -> ReplyParser {
    let mut parser = ReplyParser::new(status);
    parts.into_iter().for_each(|part| parser.feed(part));
    parser.finish();
    parser
}

fn recordings() -> Vec<(String, u16, Vec<u8>)> {
    let files =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/wire").read_dir().unwrap().map(Result::unwrap);
    let recording = |file: std::fs::DirEntry| {
        let (status, body) = unframe(&std::fs::read(file.path()).unwrap());
        (file.file_name().to_string_lossy().replace(".http", ""), status, body)
    };
    files.map(recording).collect()
}

fn recorded(name: &str) -> ReplyParser {
    let (_, status, body) = recordings().into_iter().find(|recording| recording.0 == name).unwrap();
    read(status, [&body[..]])
}

#[test]
fn a_reply_cut_at_any_byte_reads_the_same() {
    let mut all = recordings();
    assert!(all.len() > 60);
    all.push(("wide characters".into(), 200, "data: {\"choices\":[{\"delta\":{\"content\":\"猫é\"}}]}\r\n\r\n".into()));
    for (name, status, body) in all {
        let whole = read(status, [&body[..]]);
        assert!(whole.understood && !whole.reply.text.contains('\u{FFFD}'), "{name}");
        assert_eq!(read(status, body.chunks(1)), whole, "{name}");
        (0..body.len()).for_each(|at| assert_eq!(read(status, [&body[..at], &body[at..]]), whole, "{name} at {at}"));
    }
}

#[test]
fn each_recording_gets_its_outcome() {
    for (name, status, body) in recordings().into_iter().filter(|recording| !recording.0.ends_with("poison-logprobs")) {
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let want = match () {
            () if has(&["unknown-model"]) && has(&["error"])
                || has(&["no-mmproj", "error-prompt-too-long", "loading"]) =>
            {
                Outcome::NotMeasured
            }
            () if has(&["0.24.0-error-bad-image", "bad-json"]) => Outcome::Crash,
            () if has(&["error"]) => Outcome::Rejected,
            () if has(&["sticky", "0.9.6-chat-good-after", "0.12.10-chat-good-after", "without-nan"]) => {
                Outcome::GlyphRun
            }
            () if has(&["poison"]) && !has(&["after-poison"]) => Outcome::GlyphRun,
            () => Outcome::Healthy,
        };
        assert_eq!(judge(&read(status, [&body[..]]), &Ending::Clean, 10_000).outcome, want, "{name}");
    }
}

#[test]
fn counts_and_log_probabilities_are_read() {
    let counts = |name| {
        let reply = recorded(name).reply;
        [reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens]
    };
    assert_eq!(counts("llama-b9222-chat-healthy-stream"), [Some(36), Some(35), Some(10)]);
    assert_eq!(counts("ollama-0.24.0-chat-healthy-stream"), [Some(35), None, Some(12)]);
    assert_eq!(counts("ollama-0.24.0-v1-poison-repeat-abort"), [None; 3]);
    assert_eq!(recorded("llama-b9222-chat-poison-logprobs").nan_logprob, Some(true));
    assert_eq!(recorded("llama-b9222-chat-healthy-logprobs").nan_logprob, Some(false));
    assert!(blames_nan(&recorded("ollama-0.24.0-chat-poison-logprobs").reply.error.unwrap()));
    assert_eq!(recorded("ollama-0.24.0-generate-repeat-abort-without-nan").nan_logprob, Some(false));
}

#[test]
fn errors_that_say_nothing_about_the_image_are_not_measured() {
    let tgi = |given: u32| {
        format!(r#"{{"error":"`inputs` tokens + `max_new_tokens` must be <= 4096. Given: {given} `inputs` tokens"}}"#)
    };
    for (status, body, want) in [
        (500, r#"{"error":"prediction aborted, token repeat limit reached"}"#, Outcome::GlyphRun),
        (422, &tgi(96_721), Outcome::Rejected),
        (422, &tgi(5_000), Outcome::NotMeasured),
        (424, r#"{"error":"CUDA out of memory"}"#, Outcome::Crash),
        (429, "slow down", Outcome::NotMeasured),
        (401, "", Outcome::NotMeasured),
        (402, "no credit", Outcome::NotMeasured),
        (400, r#"{"error":"Input prompt (5000 tokens) is too long"}"#, Outcome::NotMeasured),
        (500, r#"{"error":"failed to process image input: CUDA error"}"#, Outcome::Crash),
        (200, r#"{"choices":[{"delta":{"content":"A red"},"finish_reason":"abort"}]}"#, Outcome::Crash),
        (200, r#"{"choices":[{"delta":{},"finish_reason":"content_filter"}]}"#, Outcome::Rejected),
        (200, r#"{"message":{"content":"<think>\n</think>"},"done":true}"#, Outcome::Empty),
        (
            400,
            "{\n\"object\": \"error\",\n\"message\": \"longer than the maximum model length\"\n}",
            Outcome::NotMeasured,
        ),
        (200, r#"{"error":"Unexpected endpoint or method."}"#, Outcome::NotMeasured),
        (200, r#"data: {"error":{"message":"engine died","code":500}}"#, Outcome::Crash),
        (200, "<html>hello</html>", Outcome::NotMeasured),
        (200, r#"{"message":{"content":"","thinking":"A red circle."},"done":true}"#, Outcome::Healthy),
        (200, r#"{"message":{"content":""},"done":true}"#, Outcome::Empty),
    ] {
        assert_eq!(judge(&read(status, [body.as_bytes()]), &Ending::Clean, 10_000).outcome, want, "{body}");
    }
}
