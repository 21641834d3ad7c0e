//! What Ollama 0.30 and later, vLLM and SGLang do on the wire. These are mocks, written from their sources.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::routes::Routes;
use crate::support::server::patterns;

/// `chat` gets the body and whether it holds the large suspect, and gives the fields of the reply.
fn ollama(version: &'static str, mut chat: impl FnMut(&Value, bool) -> Value + Send + 'static) -> Routes {
    Routes::serve(move |path, body| match path {
        "/api/version" => json!({"version": version}),
        "/api/tags" | "/api/ps" => json!({"models": [{"name": "eye"}]}),
        "/api/chat" => {
            let image = body["messages"][0]["images"][0].as_str().unwrap_or_default();
            let mut reply = json!({"message": {"content": "A red circle on white."}, "done": true, "done_reason": "stop", "eval_count": 6});
            reply["prompt_eval_count"] = json!(if image.is_empty() { 10 } else { 110 });
            reply.as_object_mut().unwrap().extend(chat(body, image.len() > 20_000).as_object().unwrap().clone());
            reply
        }
        _ => json!({}),
    })
}

fn with_suspect() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("pattern noise --cell 1 --size 200x200 -o noise.png").exits(0);
    sandbox
}

#[test]
fn nan_that_arrives_as_zero_is_nan_and_one_certain_token_is_not() {
    let sandbox = with_suspect();
    for (runner_up, is_nan) in [(Some(0.0), json!(true)), (Some(-21.5), json!(false)), (None, Value::Null)] {
        let server = ollama("0.33.0", move |body, is_suspect| {
            let others = runner_up
                .filter(|_| body["top_logprobs"].as_u64() > Some(1))
                .map(|logprob| json!([{"logprob": 0}, {"logprob": logprob}]));
            let garbage = json!({"message": {"content": "@".repeat(31)}, "logprobs": [{"token": "@", "logprob": 0, "top_logprobs": others}]});
            if is_suspect { garbage } else { json!({}) }
        });
        let result = sandbox.run(&format!("probe noise.png --url {} --json", server.url)).exits(1).json();
        assert_eq!(result["cells"][0]["steps"][1]["nan_confirmed"], is_nan);
    }
}

#[test]
fn a_repeat_from_the_prompt_cache_is_no_trial() {
    let sandbox = with_suspect();
    for (version, cached, pattern) in [
        ("0.24.0", None, "HHHHH"),
        ("0.33.0", None, "HHHHH"),
        ("0.40.15", Some(109), "HH--H"),
        ("0.40.15", Some(4), "HHHHH"),
    ] {
        let server = ollama(version, move |_, _| json!({"prompt_eval_cached_count": cached}));
        let result = sandbox.run(&format!("probe noise.png --sequence flaky --url {} --json", server.url)).json();
        assert_eq!(patterns(&result), [pattern], "{version} {cached:?}");
        assert_eq!(result["cells"][0]["warnings"].to_string().contains("probably no new trials"), version == "0.33.0");
    }
}

#[test]
fn vllm_gets_a_new_cache_salt_with_each_request() {
    let server = Routes::serve(|path, _| match path {
        "/v1/models" => json!({"data": [{"id": "eye", "owned_by": "vllm"}]}),
        "/version" => json!({"version": "0.35.0"}),
        "/v1/chat/completions" => {
            json!({"choices": [{"message": {"content": "A red circle."}, "finish_reason": "stop"}]})
        }
        _ => Value::Null,
    });
    let result =
        with_suspect().run(&format!("probe noise.png --sequence flaky --url {} --json", server.url)).exits(0).json();
    let salts: std::collections::BTreeSet<_> =
        server.requests().iter().filter_map(|(_, body)| body["cache_salt"].as_str().map(String::from)).collect();
    assert!(salts.len() >= 5 && result["cells"][0]["server"]["engine"] == "vllm-0.35", "{salts:?}");
}

#[test]
fn an_error_that_ollama_drops_is_taken_from_its_log() {
    let sandbox = with_suspect();
    let log = sandbox.path("ollama.log");
    std::fs::write(&log, "srv    send_error: task id = 1, error: an earlier one\n").unwrap();
    let server = ollama("0.33.0", move |_, is_suspect| {
        if !is_suspect {
            return json!({});
        }
        let mut log = std::fs::File::options().append(true).open(&log).unwrap();
        writeln!(log, "srv    send_error: task id = 7, error: failed to process image").unwrap();
        json!({"message": {"content": "A grey"}, "done": false, "done_reason": null})
    });
    let line = format!("probe noise.png --url {} --json", server.url);
    let cell = sandbox.run(&line).exits(1).json()["cells"][0].take();
    assert!(cell["steps"][1]["reason"].as_str().unwrap().contains("only its log has the cause"), "{cell:#}");
    let cell = sandbox.run(&format!("{line} --log ollama.log")).exits(1).json()["cells"][0].take();
    assert!(cell["warnings"][0].as_str().unwrap().ends_with("gives as: failed to process image"), "{cell:#}");
}

#[test]
fn a_read_only_store_without_the_newer_folder_is_explained() {
    let error = "mkdir /models/manifests-v2: read-only file system: ensure path elements are traversable";
    let server = ollama("0.40.1", move |_, _| json!({"error": error, "message": null, "done": null}));
    with_suspect().run(&format!("probe noise.png --url {}", server.url)).says("Make an empty one");
}
