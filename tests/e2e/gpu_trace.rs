//! The tracer in llama-server 1.0 on the mock of ggml's CUDA backend. tests/gpu/rehearse runs the usual cases on it.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::traced::{
    assert_has, beside_the_rig, cell_of, fault, plant, trace, with_and_without_shortcuts, with_large_scores,
};
use crate::support::{Ran, Sandbox, number, oracle, rig, root, text};

const SERVER: &str = "rig/llama.cpp-1.0/bin/llama-server -c 1024 -np 1 --no-warmup --cache-ram 0 -fa off";
const VARIABLE: &str = "GGML_CUDA_CUBLAS_COMPUTE_TYPE";

/// The server finds the mock in its current folder.
fn with_the_mock(planted: &str) -> Sandbox {
    let sandbox = beside_the_rig();
    let folders = [rig("llama.cpp-1.0-source/llama.cpp"), rig("llama.cpp-1.0/bin"), sandbox.path("")];
    Ran::of(Command::new(root().join("tests/gpu/stand_ins/build-backend")).args(folders)).exits(0);
    plant(&sandbox, planted);
    sandbox
}

fn on_the_gpu(mut command: Command, variables: &[(&str, &str)]) -> Command {
    command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("MTMD_BACKEND_DEVICE").envs(variables.iter().copied());
    command
}

fn with_tower(name: &str) -> String {
    format!("{SERVER} -m text.gguf --mmproj {name}.gguf")
}

fn diagnose(sandbox: &Sandbox, server: &str, variables: &[(&str, &str)]) -> Value {
    let command = sandbox.command(&format!("diagnose checks.png -o out --json -- {server}"));
    Ran::of(&mut on_the_gpu(command, variables)).exits(1).json()
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_the_variable_that_forces_f16_is_named_and_its_scores_are_read() {
    let sandbox = with_the_mock(&with_large_scores("scores.gguf", 60.0));
    let command = |tower: &str, variables: &[(&str, &str)]| {
        on_the_gpu(trace(&sandbox, "checks.png --sequence once", &with_tower(tower)), variables)
    };
    let cell = cell_of(&mut command("over", &[(VARIABLE, "f16")]), 1);
    assert_has(fault(&cell, 0), json!({"cause": "output", "forced_to_f16": true, "promotion_helps": false}));
    assert_eq!(cell["pattern"], "X", "the server's own result is restored");
    let report = sandbox.run("report out --format markdown").says("holds this product in f16").stdout;
    assert!(!report.contains("vdiag repair"), "no weight's type helps: {report}");

    let (forced, _) = with_and_without_shortcuts(&mut command("scores", &[(VARIABLE, "f16")]));
    assert_has(fault(&forced, 0), json!({"op": "MUL_MAT", "weight": null, "cause": "output", "backend": "CUDA0"}));
    // The checks read as much either way, which in so small a model hides what the shortcuts save.
    let unchecked = trace(&sandbox, "checks.png --sequence once --check off", &with_tower("scores"));
    let (in_f32, share) = with_and_without_shortcuts(&mut on_the_gpu(unchecked, &[]));
    assert!(fault(&in_f32, 0).is_null() && share < 0.8, "{share}");
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_a_failure_that_tracing_hides_is_healed_by_turning_fusion_off() {
    let sandbox = with_the_mock("");
    let fault = [("STAND_IN_FAULT", "fusion")];
    let mut command = on_the_gpu(trace(&sandbox, "checks.png", &with_tower("over")), &fault);
    assert_eq!(cell_of(&mut command, 1)["pattern"], "HHH");
    sandbox.run("report out --format markdown").says("GGML_CUDA_DISABLE_FUSION=1").says("GGML_CUDA_DISABLE_GRAPHS=1");

    let result = diagnose(&sandbox, &with_tower("over"), &fault);
    assert_has(&result["cause"], json!({"kind": "fails-only-untraced", "likely": false}));
    assert_has(&result["fix"], json!({"remedy": "no-fusion", "confirmed": true}));
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_a_trace_that_reads_too_slowly_is_no_hang() {
    let sandbox = with_the_mock("");
    let command = trace(&sandbox, "checks.png --sequence once --timeout 4", &with_tower("plain"));
    let cell = cell_of(&mut on_the_gpu(command, &[("STAND_IN_FAULT", "slow-reads")]), 125);
    assert!(cell["pattern"] == "-" && cell["tracing"]["untraced"]["pattern"] == "H", "{cell:#}");
    assert!(cell["steps"][0]["reason"].as_str().unwrap().contains("Raise --timeout"));
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_a_remedys_variable_gets_past_sudo_and_docker() {
    let sandbox = with_the_mock("");
    // Each clears the environment, and passes on what its own arguments set.
    let docker = r#"shift; while [ "$1" = -e ]; do set="$set $2"; shift 2; done; exec env -i $set "$@""#;
    for (name, script) in [("sudo", r#"exec env -i "$@""#), ("docker", docker), ("serve.sh", r#"exec ./sudo "$@""#)] {
        sandbox.write(name, format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(sandbox.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    // Without a trace, only the log shows that the tower is on a GPU.
    let server = format!("{} --verbosity 4", with_tower("over"));
    for wrapper in ["./sudo", "./docker run"] {
        let result = diagnose(&sandbox, &format!("{wrapper} {server}"), &[]);
        assert_has(&result["fix"], json!({"remedy": "compute-type", "confirmed": true}));
        let command = serde_json::from_value::<Vec<String>>(result["fix"]["commands"][0].clone()).unwrap().join(" ");
        assert!(command.starts_with(wrapper) && command.contains(&format!("{VARIABLE}=f32")), "{command}");
    }
    let result = diagnose(&sandbox, &format!("./serve.sh {server}"), &[]);
    let stages = result["stages"].as_array().unwrap();
    let tried = stages.iter().find(|stage| stage["task"]["remedy"] == "compute-type").unwrap();
    assert!(tried["skipped"].as_str().unwrap().contains("cannot pass"), "{tried:#}");
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_cached_experts_keep_the_names_and_peaks_of_their_weights() {
    let sandbox = with_the_mock("");
    oracle("tiny_text_models.py", &[text(&sandbox.path(""))]);
    let products = |options: &str| {
        let server = format!("{SERVER} -m experts.gguf --chat-template chatml --cpu-moe {options}");
        let cell = Ran::of(&mut on_the_gpu(trace(&sandbox, "--prompt a --max-tokens 8", &server), &[])).json();
        let all = cell["cells"][0]["steps"][0]["trace"]["products"].as_array().unwrap().clone();
        all.into_iter().filter(|one| one["weight"].as_str().unwrap().contains("exps")).collect::<Vec<_>>()
    };
    let (plain, cached) = (products(""), products("--moe-cache-mib 64"));
    assert!(cached.iter().any(|one| one["backends"].as_array().unwrap().contains(&json!("CUDA0"))), "{cached:#?}");
    assert_eq!(plain.len(), cached.len(), "{cached:#?}");
    for own in &cached {
        let other = plain.iter().find(|other| other["weight"] == own["weight"]).unwrap();
        assert!((number(&own["output_max"]) / number(&other["output_max"]) - 1.0).abs() < 0.02, "{own} {other}");
    }
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_flash_attentions_sum_is_of_its_own_cells_in_a_shared_cache() {
    let sandbox = with_the_mock("");
    // The first request leaves its cells in another slot.
    let step = |prompt: &str, slot: u32| format!("{{ prompt = '{prompt}', options = {{ id_slot = {slot} }} }}");
    sandbox.write("steps.toml", format!("steps = [{}, {}]", step(&"y".repeat(600), 0), step("Hi", 1)));
    let server = format!("{SERVER} -m text-attention-sum.gguf -fa on -c 2048 -np 2 --kv-unified");
    let cell = cell_of(&mut on_the_gpu(trace(&sandbox, "--sequence steps.toml --max-tokens 1", &server), &[]), 1);
    assert_has(fault(&cell, 1), json!({"op": "FLASH_ATTN_EXT", "cause": "attention-sum"}));
    let most = number(&cell["steps"][1]["reply"]["prompt_tokens"]) * 40_100.0;
    assert!(number(&fault(&cell, 1)["partial_sum"]) < most, "only its own cells count: {:#}", fault(&cell, 1));
}

/// An H200 gave this reply: one stray token, and then the healthy one.
#[test]
#[ignore = "needs matrices/rig/build-llama.cpp, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_nan_that_spoils_only_the_first_token_is_a_failure() {
    let sandbox = with_the_mock("");
    let server = format!("{SERVER} -m text-last-attention-sum.gguf -fa on");
    let probe = sandbox.command(&format!("probe --prompt Hi --sequence once -o out --json -- {server}"));
    let cell = cell_of(&mut on_the_gpu(probe, &[]), 1);
    assert_has(&cell["steps"][0], json!({"outcome": "gibberish", "nan_confirmed": true}));
    assert!(cell["steps"][0]["reply"]["text"].as_str().unwrap().ends_with("clear edges."), "{cell:#}");
}
