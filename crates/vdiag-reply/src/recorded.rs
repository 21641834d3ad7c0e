//! The parser and the judge on replies recorded from real servers, and on errors as other servers document them.

use std::path::Path;

use vdiag_record::Outcome;

use crate::ReplyParser;
use crate::judge::{TransferEnd, judge};
use crate::refusal::blames_nan;

/// The status and the body of a raw HTTP response.
fn unframe(raw: &[u8]) -> (u16, Vec<u8>) {
    let find = |bytes: &[u8], what: &[u8]| memchr::memmem::find(bytes, what).unwrap();
    let (head, mut rest) = raw.split_at(find(raw, b"\r\n\r\n") + 4);
    let head = String::from_utf8_lossy(head);
    let mut body = Vec::new();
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
            () if has(&["0.24.0-error-bad-image", "bad-json", "engine-dead"]) => Outcome::Crash,
            () if has(&["error-nan"]) => Outcome::Gibberish,
            () if has(&["mlx-vlm-0.8.6-chat-nan"]) => Outcome::GlyphRun,
            () if has(&["chat-nan"]) => Outcome::Empty,
            () if has(&["error"]) => Outcome::Rejected,
            () if has(&["sticky", "0.9.6-chat-good-after", "0.12.10-chat-good-after", "without-nan"]) => {
                Outcome::GlyphRun
            }
            () if has(&["poison"]) && !has(&["after-poison"]) => Outcome::GlyphRun,
            () => Outcome::Healthy,
        };
        assert_eq!(judge(&read(status, [&body[..]]), &TransferEnd::Clean, 10_000).outcome, want, "{name}");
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
    for (server, says) in [("vllm-0.32.0", true), ("mlx-vlm-0.8.6", true), ("transformers-5.27.1", false)] {
        let nan = |kind: &str| recorded(&format!("{server}-chat-{kind}-logprobs-stream")).nan_logprob;
        assert_eq!([nan("nan"), nan("healthy")], [says.then_some(true), says.then_some(false)], "{server}");
    }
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
        (400, r#"{"error":{"message":"max_tokens must be at least 1, got -3."}}"#, Outcome::NotMeasured),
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
        assert_eq!(judge(&read(status, [body.as_bytes()]), &TransferEnd::Clean, 10_000).outcome, want, "{body}");
    }
}

#[test]
fn replies_in_every_form_that_is_legal_on_the_wire() {
    let chat =
        |message: &str, finish: &str| format!(r#"{{"choices":[{{"message":{message},"finish_reason":"{finish}"}}]}}"#);
    let run = "?".repeat(40);
    let delta = |index: u32, text: &str| {
        format!("data: {{\"choices\":[{{\"index\":{index},\"delta\":{{\"content\":\"{text}\"}}}}]}}\n\n")
    };
    let hidden = r#"{"choices":[{"message":{"content":null},"finish_reason":"length"}],
        "usage":{"prompt_tokens":9,"completion_tokens_details":{"reasoning_tokens":40}}}"#;
    for (status, body, want) in [
        (200, chat(r#"{"content":[{"type":"text","text":"A red circle."}]}"#, "stop"), Outcome::Healthy),
        (200, chat(&format!(r#"{{"content":[{{"type":"text","text":"{run}"}}]}}"#), "length"), Outcome::GlyphRun),
        (
            200,
            chat(r#"{"content":[{"type":"thinking","thinking":[{"type":"text","text":"Red."}]}]}"#, "stop"),
            Outcome::Healthy,
        ),
        (
            200,
            chat(r#"{"content":"","reasoning_details":[{"type":"reasoning.text","text":"Red."}]}"#, "stop"),
            Outcome::Healthy,
        ),
        (
            200,
            chat(r#"{"content":null,"tool_calls":[{"function":{"name":"tag","arguments":"{}"}}]}"#, "tool_calls"),
            Outcome::Healthy,
        ),
        (
            200,
            chat(&format!(r#"{{"tool_calls":[{{"function":{{"name":"tag","arguments":"{run}"}}}}]}}"#), "length"),
            Outcome::GlyphRun,
        ),
        (
            200,
            r#"{"message":{"tool_calls":[{"function":{"name":"tag","arguments":{"a":1}}}]},"done":true}"#.into(),
            Outcome::Healthy,
        ),
        (200, hidden.into(), Outcome::NotMeasured),
        (200, chat(r#"{"content":""}"#, "length"), Outcome::Empty),
        (200, chat(r#"{"content":null,"refusal":"I cannot help with that."}"#, "stop"), Outcome::Rejected),
        (200, chat(r#"{"content":"Red.","refusal":null}"#, "stop"), Outcome::Healthy),
        (200, r#"{"status":"redirect","location":"/sso"}"#.into(), Outcome::NotMeasured),
        (
            200,
            r#"{"error":{"message":"Try again next month","type":"insufficient_quota"}}"#.into(),
            Outcome::NotMeasured,
        ),
        (200, r#"{"detail":"Not authenticated"}"#.into(), Outcome::NotMeasured),
        (200, r#"{"choices":[{"delta":{"cont"#.into(), Outcome::Crash),
        (400, r#"{"error":{"message":"Your credit balance is too low"}}"#.into(), Outcome::NotMeasured),
        (400, r#"{"error":"Insufficient funds"}"#.into(), Outcome::NotMeasured),
        (200, r#"{"message":"Monthly quota used up","usage":{"spent":5}}"#.into(), Outcome::NotMeasured),
        (
            200,
            r#"{"choices":[{"message":{"content":"Red."},"finish_reason":"stop"}],"error":""}"#.into(),
            Outcome::Healthy,
        ),
        (
            200,
            delta(0, "Red.")
                + r#"data: {"choices":[{"index":1,"delta":{"content":"A"},"finish_reason":"abort"}]}"#
                + "\ndata: [DONE]",
            Outcome::Crash,
        ),
        (200, "Traceback (most recent call last):\nCUDA error".into(), Outcome::Crash),
        (200, r#"{"error":"runtime error: invalid memory address"}"#.into(), Outcome::Crash),
        (200, r#"{"error":"image encoder process died (signal: killed)"}"#.into(), Outcome::Crash),
        (400, r#"{"error":"an illegal memory access was encountered"}"#.into(), Outcome::Crash),
        (400, r#"{"error":"probability tensor contains either inf, nan"}"#.into(), Outcome::Gibberish),
        (400, r#"{"error":"Unterminated string"}"#.into(), Outcome::Rejected),
        (500, r#"{"error":"Model has crashed. Please reload model"}"#.into(), Outcome::Crash),
        (500, r#"{"error":"Disk quota exceeded. See the log in /var"}"#.into(), Outcome::Crash),
        (408, String::new(), Outcome::NotMeasured),
        (200, delta(0, &run) + r#"data: {"error":{"message":"context size exceeded"}}"#, Outcome::GlyphRun),
        (200, delta(0, "A red") + r#"data: {"error":{"message":"context size exceeded"}}"#, Outcome::NotMeasured),
        (500, r#"{"error":"CUDA error: the launch overflows the grid"}"#.into(), Outcome::Crash),
        (500, r#"{"error":"kernel failed: 4096 tokens exceed the shared memory"}"#.into(), Outcome::Crash),
        (400, r#"{"error":"GGML_ASSERT(n <= context size) failed"}"#.into(), Outcome::Crash),
        (200, r#"{"error":"POST predict: Post \"http://127.0.0.1:1/completion\": EOF"}"#.into(), Outcome::Crash),
        (400, r#"{"error":"png: unexpected EOF"}"#.into(), Outcome::Rejected),
        (500, r#"{"error":"Failed to parse input at pos 0: a sign that says panic"}"#.into(), Outcome::Rejected),
        (500, format!(r#"{{"error":"Failed to parse input at pos 0: {run}"}}"#), Outcome::GlyphRun),
        (200, (delta(0, "A fern. ") + &delta(1, "??????????")).repeat(3) + "data: [DONE]\n", Outcome::GlyphRun),
        (200, delta(0, "A fern.") + &delta(1, "A rose.") + "data: [DONE]\n", Outcome::Healthy),
    ] {
        assert_eq!(judge(&read(status, [body.as_bytes()]), &TransferEnd::Clean, 10_000).outcome, want, "{body}");
    }
}
