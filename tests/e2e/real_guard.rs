//! `vdiag guard` between the official Python clients and real servers that stay poisoned.

use std::process::Command;

use serde_json::{Value, json};

use crate::real_for_server::Server;
use crate::real_healing::llama_server;
use crate::support::guarded::{Answer, Guarded, send, wait_until};
use crate::support::server::Scripted;
use crate::support::traced::{assert_has, beside_the_rig, with_ollamas_models};
use crate::support::{Sandbox, oracle, text};

#[track_caller]
fn assert_nine_good_replies_and_one_422(sandbox: &Sandbox, guard: Guarded, client: &str) {
    vdiag_image::RgbImage::from_pixel(256, 256, [90, 160, 90].into()).save(sandbox.path("green.png")).unwrap();
    let good = ["rig/model/red-circle.png", "green.png"];
    let name = |page: usize| if page == 4 { "rig/model/checkerboard.png" } else { good[page % 2] };
    let pages = Vec::from_iter((0..10).map(|page| sandbox.path(name(page))));
    let mut arguments = vec![client, &guard.address, "projector", "Describe the image."];
    arguments.extend(pages.iter().map(|page| text(page)));
    let sent: Value = serde_json::from_str(&oracle("guard_clients.py", &arguments)).unwrap();

    // Each page gets the reply that it got before the trigger.
    let replies = sent["replies"].as_array().unwrap();
    assert!(replies[0] != replies[1] && replies.len() == 10, "{sent:#}");
    for (page, reply) in replies.iter().enumerate() {
        let is_good = *reply == replies[page % 2] && reply.as_str().is_some_and(|reply| reply.contains("image"));
        assert!(if page == 4 { reply == 422 } else { is_good }, "{sent:#}");
    }
    // A client that tried again would have met a known trigger.
    assert_eq!(sent["counts"], json!({"healthy": 9, "refused": 1}));
    let result = guard.stop();
    assert_has(&result["incidents"][0], json!({"is_trigger": true, "poisons": true, "resets": 2}));
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the clients in VDIAG_TEST_CLIENTS"]
fn slow_a_running_ollama_is_unloaded() {
    let sandbox = with_ollamas_models(&["projector"]);
    let ollama = Server::start(|port| {
        let mut command = Command::new(sandbox.path("rig/ollama-0.9.6/bin/ollama"));
        command
            .arg("serve")
            .env("OLLAMA_HOST", format!("127.0.0.1:{port}"))
            .env("OLLAMA_MODELS", sandbox.path("store"));
        command
    });
    assert_nine_good_replies_and_one_422(
        &sandbox,
        Guarded::start(&sandbox, &format!("--url {}", ollama.url)),
        "ollama",
    );
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the clients in VDIAG_TEST_CLIENTS"]
fn slow_llama_server_without_flash_attention_is_started_again() {
    assert_llama_server_is_guarded("openai");
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the clients in VDIAG_TEST_CLIENTS"]
fn slow_the_responses_api_is_guarded_too() {
    assert_llama_server_is_guarded("responses");
}

fn assert_llama_server_is_guarded(client: &str) {
    let sandbox = beside_the_rig();
    let files = "-m rig/model/text-f32.gguf --mmproj rig/model/mmproj-f16.gguf";
    let guard = Guarded::start(
        &sandbox,
        &format!("-- rig/llama.cpp/bin/llama-server {files} -c 1024 -np 1 --no-warmup -fa off"),
    );
    assert_nine_good_replies_and_one_422(&sandbox, guard, client);
}

#[test]
#[ignore = "needs the clients in VDIAG_TEST_CLIENTS"]
fn both_clients_raise_the_error_event_of_a_reply_that_turns_bad() {
    for client in ["ollama", "openai"] {
        let sandbox = Sandbox::new();
        let server = Scripted::start(&sandbox, "busy=true; kind=ollama; gap=20000");
        let guard = Guarded::start(&sandbox, &format!("--url {}", server.address));
        let sent = oracle("guard_clients.py", &[client, &guard.address, "eye", "a late", text(&sandbox.path("a.png"))]);
        let sent: Value = serde_json::from_str(&sent).unwrap();
        assert!(sent["replies"][0]["raised"].as_str().is_some_and(|error| error.contains("garbage")), "{sent}");
        assert_eq!(sent["counts"], json!({"cut-short": 1}));
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the clients in VDIAG_TEST_CLIENTS"]
fn slow_a_running_llama_server_is_healed_by_requests_alone() {
    assert_a_running_llama_server_is_guarded("anthropic");
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the clients in VDIAG_TEST_CLIENTS"]
fn slow_a_running_llama_server_is_healed_for_openais_client_too() {
    assert_a_running_llama_server_is_guarded("openai");
}

fn assert_a_running_llama_server_is_guarded(client: &str) {
    let (sandbox, server) = (beside_the_rig(), llama_server(""));
    assert_nine_good_replies_and_one_422(&sandbox, Guarded::start(&sandbox, &format!("--url {}", server.url)), client);
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the clients in VDIAG_TEST_CLIENTS"]
fn slow_every_choice_streams_to_its_end() {
    let (sandbox, server) = (beside_the_rig(), llama_server(""));
    let guard = Guarded::start(&sandbox, &format!("--url {}", server.url));
    let sent = oracle("guard_clients.py", &["choices", &guard.address, "any", "Name some colours.", "none"]);
    let sent: Value = serde_json::from_str(&sent).unwrap();
    assert_eq!(sent["replies"][0].as_array().map(Vec::len), Some(2), "{sent}");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_no_route_of_a_poisoned_llama_server_passes_its_garbage_on() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (sandbox, server) = (beside_the_rig(), llama_server("--embeddings --pooling mean -np 1"));
    let guard = Guarded::start(&sandbox, &format!("--url {}", server.url));
    wait_until(|| Answer::of(send(&server.url, "/tokenize", "", "{}")).status != 503);
    let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(sandbox.read("rig/model/checkerboard.png")));
    let content =
        json!([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Describe the image."}]);
    let trigger = json!({"messages": [{"role": "user", "content": content}], "max_tokens": 4}).to_string();
    for (route, body, garbage) in [
        ("/v1/embeddings", json!({"input": "A cat"}), "null"),
        ("/completion", json!({"prompt": "The capital of France is", "n_predict": 40, "temperature": 0}), "...."),
    ] {
        let ask = |address: &str| Answer::of(send(address, route, "", &body.to_string()));
        // Behind the guard's back.
        Answer::of(send(&server.url, "/v1/chat/completions", "", &trigger));
        assert!(ask(&server.url).body.contains(garbage), "{:?}", ask(&server.url));
        let answer = ask(&guard.address);
        assert!(answer.status == 200 && !answer.body.contains(garbage), "{answer:?}");
    }
}
