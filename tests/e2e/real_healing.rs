//! A real llama-server that vdiag did not start, and poisons, works afterwards with no restart.

use std::process::Command;

use serde_json::json;

use crate::real_for_server::{Server, with_the_trigger};
use crate::support::guarded::{Answer, send};
use crate::support::server::patterns;
use crate::support::{Sandbox, rig};

/// What each slot answers, with the prompt cache on.
fn replies(server: &Server, slots: usize) -> Vec<String> {
    let messages = json!([{"role": "user", "content": "What is the capital of France?"}]);
    let body =
        |slot| json!({"model": "planted", "messages": messages, "id_slot": slot, "max_tokens": 12, "temperature": 0});
    (0..slots)
        .map(|slot| Answer::of(send(&server.url, "/v1/chat/completions", "", &body(slot).to_string())).text)
        .collect()
}

fn assert_is_poisoned_and_healed(sandbox: &Sandbox, server: &Server, slots: usize, job: &str) {
    let ran = sandbox.run(&format!("{job} --max-tokens 16 --url {} --json", server.url)).exits(1);
    if job.starts_with("probe") {
        assert_eq!(patterns(&ran.json()), ["HXX"]);
    }
    let replies = replies(server, slots);
    assert!(replies.iter().all(|reply| reply.contains("Paris")), "{job}: {replies:?}");
}

/// Without flash attention, it stays poisoned.
pub fn llama_server(flags: &str) -> Server {
    Server::start(|port| {
        let mut command = Command::new(rig("llama.cpp/bin/llama-server"));
        let line =
            format!("-m text-f32.gguf --mmproj mmproj-f16.gguf --no-warmup -fa off -c 2048 --port {port} {flags}");
        command.args(line.split_whitespace()).current_dir(rig("model")).env("MTMD_BACKEND_DEVICE", "BLAS");
        command
    })
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_each_layout_of_slots_and_caches_is_healed() {
    for (flags, slots) in [("-np 1", 1), ("-np 2", 2), ("-np 4 -kvu", 4), ("-np 4 -kvu --cache-ram 0", 4)] {
        assert_is_poisoned_and_healed(&with_the_trigger(), &llama_server(flags), slots, "probe trigger.png");
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_scan_and_a_diagnosis_heal_it_too() {
    let (sandbox, server) = (with_the_trigger(), llama_server("-np 4 -kvu"));
    sandbox.write("pages/a.png", sandbox.read("trigger.png"));
    sandbox.write("pages/b.png", sandbox.read("red-circle.png"));
    for job in ["scan pages -o scan", "diagnose trigger.png --budget 60"] {
        assert_is_poisoned_and_healed(&sandbox, &server, 4, job);
    }
    sandbox.run("report scan --format markdown").says("1 of 2");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_router_loads_the_model_again() {
    let sandbox = with_the_trigger();
    std::fs::create_dir_all(sandbox.path("models/planted")).unwrap();
    for file in ["text-f32.gguf", "mmproj-f16.gguf"] {
        std::os::unix::fs::symlink(rig("model").join(file), sandbox.path("models/planted").join(file)).unwrap();
    }
    let server = Server::start(|port| {
        let mut command = Command::new(rig("llama.cpp/bin/llama-server"));
        command.args("--models-dir models -fa off -c 2048 -np 1 --no-warmup --port".split(' ')).arg(port.to_string());
        command
            .current_dir(sandbox.path(""))
            .env("LLAMA_CACHE", sandbox.path("cache"))
            .env("HF_HOME", sandbox.path("hf"));
        command.env("MTMD_BACKEND_DEVICE", "BLAS");
        command
    });
    assert_is_poisoned_and_healed(&sandbox, &server, 1, "probe trigger.png --served-model planted");
}
