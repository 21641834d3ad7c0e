//! Wrong kernels and wrong settings on the real servers of the rig.

use std::collections::BTreeSet;

use serde_json::json;

use crate::diagnose::result;
use crate::real_answers::{create_in_ollama, with_an_ollama_model};
use crate::support::traced::{assert_has, beside_the_rig};
use crate::support::{Ran, Sandbox, rig};

const LLAMA_SERVER: &str = "rig/llama.cpp/bin/llama-server -m rig/model/text-f32.gguf";
const OLLAMA: &str = "rig/ollama-0.24.0/bin/ollama";
/// Replies still read well under it.
const MILD: &str = "weight=blk.9.ffn_down,amount=1.5";

/// Each with the setting that is to blame.
fn overrides(template: &str) -> [(String, &'static str); 2] {
    [
        ("--rope-freq-base 10".into(), "--rope-freq-base"),
        (format!("--no-jinja --chat-template {template}"), "--chat-template"),
    ]
}

/// `kernel` is the value of WRONG_KERNEL, or empty.
fn run(sandbox: &Sandbox, job: &str, kernel: &str, server: &str) -> Ran {
    let mut command = sandbox.command(&format!("{job} -o out -- {server}"));
    if !kernel.is_empty() {
        command.env("LD_PRELOAD", rig("wrong_kernel.so")).env("WRONG_KERNEL", kernel);
    }
    Ran::of(
        command
            .env("OLLAMA_NO_CLOUD", "1")
            .env("GGML_VK_VISIBLE_DEVICES", if kernel.contains("Vulkan") { "0" } else { "" }),
    )
}

#[track_caller]
fn assert_named(sandbox: &Sandbox, kind: &str, setting: &str) {
    let result = result(sandbox);
    assert_has(&result["cause"], json!({"kind": kind, "setting": setting, "likely": false}));
    assert_eq!(result["fix"]["confirmed"], true);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_wrong_kernel_under_which_replies_read_well_is_named_on_both_servers() {
    let sandbox = beside_the_rig();
    run(&sandbox, "compare", MILD, &format!("{LLAMA_SERVER} -c 1024 -np 1 -fa off"))
        .exits(1)
        .says("-c 1024 -np 1 -fa off -ub 16");
    assert_has(&result(&sandbox)["blamed"], json!({"setting": "-ub", "confirmed": true}));
    let decisive = result(&sandbox)["decisive"].as_u64().unwrap() as usize;
    assert_has(
        &result(&sandbox)["references"][decisive]["first_divergence"],
        json!({"stage": "output", "weight": "blk.9.ffn_down.weight"}),
    );
    assert!(
        result(&sandbox)["own"]["samples"]
            .as_array()
            .unwrap()
            .iter()
            .all(|sample| sample["step"]["outcome"] != "gibberish")
    );

    let sandbox = with_an_ollama_model("text-model/Modelfile");
    run(
        &sandbox,
        "compare --option num_thread=2",
        &format!("backend=CPU,min_rows=32,{MILD}"),
        &format!("{OLLAMA} serve"),
    )
    .exits(1);
    assert_has(&result(&sandbox)["blamed"], json!({"setting": "num_batch", "confirmed": true}));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_wrong_rope_base_a_wrong_template_and_a_small_context_are_named() {
    let sandbox = beside_the_rig();
    for (flags, setting) in overrides("gemma") {
        run(&sandbox, "compare", "", &format!("{LLAMA_SERVER} -c 1024 {flags}")).exits(1);
        assert_has(&result(&sandbox)["blamed"], json!({"setting": setting, "confirmed": true}));
    }

    sandbox.write("long.json", long_request().to_string());
    run(&sandbox, "diagnose long.json", "", &format!("{LLAMA_SERVER} -c 256")).exits(1);
    assert_named(&sandbox, "too-long", "-c");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn on_ollama_a_wrong_template_and_a_wrong_rope_base_are_named() {
    let server = format!("{OLLAMA} serve");
    let sandbox = with_a_wrong_template();
    let blobs = || {
        let files = std::fs::read_dir(sandbox.path("store/blobs")).unwrap().map(Result::unwrap);
        BTreeSet::from_iter(files.map(|file| (file.path(), file.metadata().unwrap().modified().unwrap())))
    };
    let before = blobs();
    run(&sandbox, "compare", "", &server).exits(1).says("ollama create small-fixed:latest -f out/fixed.Modelfile");
    assert_has(&result(&sandbox)["blamed"], json!({"setting": "TEMPLATE", "confirmed": true}));
    assert_eq!(blobs(), before);

    let sandbox = with_a_wrong_rope_base();
    create_in_ollama(&sandbox, "Modelfile");
    run_against_a_sound_file(&sandbox, "compare", &server).exits(1).says("the RoPE base (10");
    assert_has(&result(&sandbox)["blamed"], json!({"setting": "rope.freq_base", "confirmed": true}));
    assert!(sandbox.read("out/fixed.gguf") == sandbox.read("rig/text-model/text.gguf"));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_diagnosis_names_a_template_or_a_rope_base_that_is_in_the_model() {
    let server = format!("{OLLAMA} serve");
    let sandbox = with_a_wrong_template();
    run(&sandbox, "diagnose", "", &server).exits(1).says("ollama create small-fixed:latest -f out/fixed.Modelfile");
    assert_named(&sandbox, "setting", "TEMPLATE");

    let sandbox = with_a_wrong_rope_base();
    let llama_server = "rig/llama.cpp/bin/llama-server -c 1024 -m text.gguf";
    run_against_a_sound_file(&sandbox, "diagnose", llama_server).exits(1).says("text.gguf --rope-freq-base 100000");
    assert_named(&sandbox, "setting", "--rope-freq-base");

    // Nothing shows the right base here, and the template is not blamed in its place.
    let sandbox = with_a_wrong_rope_base();
    create_in_ollama(&sandbox, "Modelfile");
    run(&sandbox, "compare --served-model absent", "", &server).exits(125).says("the server has no such model");
    run(&sandbox, "compare", "", &server).exits(1).says("without TEMPLATE");
    assert!(result(&sandbox)["blamed"].is_null());
    assert!(!sandbox.path("out/fixed.Modelfile").exists());
}

fn run_against_a_sound_file(sandbox: &Sandbox, job: &str, server: &str) -> Ran {
    let mut command = sandbox.command(&format!("{job} -o out --against-command"));
    command.arg("rig/llama.cpp/bin/llama-server -c 1024 -m rig/text-model/text.gguf");
    Ran::of(command.arg("--").args(server.split(' ')).env("OLLAMA_NO_CLOUD", "1"))
}

/// In Ollama's store, with Gemma's.
fn with_a_wrong_template() -> Sandbox {
    let sandbox = beside_the_rig();
    let template = "<start_of_turn>user\n{{ .Prompt }}<end_of_turn>\n<start_of_turn>model\n";
    sandbox
        .write("Modelfile", format!("FROM rig/text-model/text.gguf\nTEMPLATE \"{template}\"\nPARAMETER num_thread 2"));
    create_in_ollama(&sandbox, "Modelfile");
    sandbox
}

/// As `text.gguf`, with a Modelfile.
fn with_a_wrong_rope_base() -> Sandbox {
    let sandbox = beside_the_rig();
    let mut weights = sandbox.read("rig/text-model/text.gguf");
    let key = b"rope.freq_base";
    // The value's type comes between the two.
    let value = weights.windows(key.len()).position(|bytes| bytes == key).unwrap() + key.len() + 4;
    weights[value..value + 4].copy_from_slice(&10f32.to_le_bytes());
    sandbox.write("text.gguf", weights);
    sandbox.write("Modelfile", "FROM text.gguf\nPARAMETER num_thread 2");
    sandbox
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn on_ollama_a_small_context_is_named() {
    let sandbox = with_an_ollama_model("text-model/Modelfile");
    sandbox.write("long.json", long_request().to_string());
    let mut command = sandbox.command(&format!("diagnose long.json -o out -- {OLLAMA} serve"));
    Ran::of(command.env("OLLAMA_NO_CLOUD", "1").env("OLLAMA_CONTEXT_LENGTH", "256")).exits(1);
    assert_named(&sandbox, "cut-prompt", "OLLAMA_CONTEXT_LENGTH");
}

fn long_request() -> serde_json::Value {
    let rows = String::from_iter((0..44).map(|row| format!("Shelf {row} is empty. ")));
    json!({"messages": [{"role": "user", "content": format!("{rows}Name a colour.")}], "max_tokens": 4, "temperature": 0})
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_healthy_server_agrees_with_itself_and_with_another_engine() {
    let sandbox = with_an_ollama_model("text-model/Modelfile");
    run(&sandbox, "compare", "", &format!("{OLLAMA} serve")).exits(0);
    std::fs::rename(sandbox.path("out"), sandbox.path("ollama")).unwrap();
    let server = "rig/llama.cpp/bin/llama-server -c 1024 -m rig/text-model/text.gguf";
    run(&sandbox, "compare --against-run ollama", "", server).exits(0);
    run(&sandbox, "compare --against-run ollama", MILD, server).exits(1).says("Both have the same weights");

    run(&sandbox, "compare", "", &format!("{LLAMA_SERVER} -c 1024 --mmproj rig/model-512/mmproj-f32.gguf")).exits(0);
    assert_eq!(result(&sandbox)["starts"], 2);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_diagnosis_finds_a_wrong_kernel_behind_a_request_that_passes() {
    let sandbox = beside_the_rig();
    run(&sandbox, "diagnose --prompt Hello", MILD, &format!("{LLAMA_SERVER} -c 1024"))
        .exits(1)
        .says("1.50 times what they should be");
    assert_named(&sandbox, "wrong-kernel", "-ub");
    assert_eq!(result(&sandbox)["cause"]["weight"], "blk.9.ffn_down.weight");
}

#[test]
#[ignore = "needs matrices/rig/prepare and Mesa's lavapipe"]
fn slow_the_block_with_a_wrong_vulkan_kernel_is_found() {
    let sandbox = beside_the_rig();
    let server = format!(r"{LLAMA_SERVER} -c 1024 -ngl 4 --no-op-offload -ot ^output\.weight=CPU");
    run(&sandbox, "compare --prompt Hi", "backend=Vulkan,weight=blk.28.ffn_down,kind=swap-pairs", &server).exits(1);
    assert_has(&result(&sandbox)["blamed"], json!({"setting": "-ngl", "layer": {"most_that_agree": 2, "block": 28}}));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_check_up_names_a_wrong_rope_base_and_a_wrong_template() {
    // This template spoils no answer of `compare` without an image.
    for (flags, setting) in overrides("llama2") {
        let sandbox = beside_the_rig();
        run(&sandbox, "diagnose", "", &format!("{LLAMA_SERVER} -c 1024 --mmproj rig/model/mmproj-f32.gguf {flags}"))
            .exits(1);
        assert_named(&sandbox, "setting", setting);
    }
}
