//! `vdiag diagnose` on the real servers of the rig, with no flag but where to save.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::diagnose::{issue, result, steps};
use crate::support::traced::{QUESTION, assert_has, beside_the_rig, with_ollamas_models};
use crate::support::{Ran, Sandbox};

const LLAMA_SERVER: &str = "rig/llama.cpp/bin/llama-server -c 1024 -np 1 --no-warmup";
const TRIGGER: &str = "rig/model/checkerboard.png";

pub fn diagnose(sandbox: &Sandbox, suspect: &str, server: &str) -> Ran {
    let mut command = sandbox.command(&format!("diagnose {suspect} -o out -- {server}"));
    // This build's own CPU code is many times slower.
    Ran::of(command.env("MTMD_BACKEND_DEVICE", "BLAS").env("OLLAMA_NO_CLOUD", "1"))
}

/// The size of each file under `folder`, and when it was last written.
fn files_in(folder: &Path) -> BTreeMap<PathBuf, (u64, std::time::SystemTime)> {
    let mut files = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        match path.metadata().unwrap() {
            about if about.is_dir() => files.extend(files_in(&path)),
            about => _ = files.insert(path, (about.len(), about.modified().unwrap())),
        }
    }
    files
}

#[track_caller]
fn assert_mended(sandbox: &Sandbox, part: &str, weight: &str) -> Value {
    let result = result(sandbox);
    let cause =
        json!({"kind": "f16-overflow", "evidence": "measured", "likely": false, "part": part, "weight": weight});
    assert_has(&result["cause"], cause);
    assert_has(&result["fix"], json!({"file": "fixed.gguf", "confirmed": true}));
    assert!(sandbox.path("out/fixed.gguf").is_file());
    result
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_the_fault_on_llama_server_ends_in_a_confirmed_fix_and_a_trigger_to_share() {
    let sandbox = beside_the_rig();
    let before = files_in(&sandbox.path("rig/model"));
    let server = format!("{LLAMA_SERVER} -m rig/model/text-f32.gguf --mmproj rig/model/mmproj-f16.gguf");
    let ran = diagnose(&sandbox, TRIGGER, &server).exits(1).says("-m rig/model/text-f32.gguf --mmproj out/fixed.gguf");
    let parts = Vec::from_iter(ran.stdout.split("the fix is confirmed"));
    assert!(parts.len() == 2 && parts[1].contains("A search for an image to share"), "{}", ran.stdout);
    let result = assert_mended(&sandbox, "vision", "mm.model.fc.weight");
    assert_eq!(steps(&result), "read-files health send trace fix hunt");
    assert_eq!(files_in(&sandbox.path("rig/model")), before);

    let issue = issue(&sandbox);
    assert!(!issue.contains("rig/") && !issue.contains("checkerboard.png"), "{issue}");
    let command = server.replace("rig/llama.cpp/bin/", "").replace("rig/model/", "");
    let weights = "(clip, idefics3), quantization F16, SHA-256 ";
    for words in ["llama-server, version b", "CPU: ", weights, "Tensor: mm.model.fc.weight", &command] {
        assert!(issue.contains(words), "{words:?} is not in:\n{issue}");
    }
    assert_eq!(result["reproduction"]["is_private"], false);
    let draw = issue.lines().find_map(|line| line.strip_prefix("vdiag pattern ")).unwrap();
    sandbox.run(&format!("pattern {draw}")).exits(0);
    assert_eq!(sandbox.read("trigger.png"), sandbox.read("out/trigger.png"));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_the_fault_on_ollama_ends_in_a_confirmed_fix_and_its_store_is_untouched() {
    let sandbox = with_ollamas_models(&["projector"]);
    let before = files_in(&sandbox.path("store"));
    let ran = diagnose(&sandbox, TRIGGER, "rig/ollama-0.9.6/bin/ollama serve").exits(1);
    ran.says("ollama create projector-repaired:latest -f out/fixed.gguf.Modelfile");
    assert_eq!(assert_mended(&sandbox, "vision", "mm.model.fc.weight")["symptom"]["pattern"], "HXX");
    assert_eq!(files_in(&sandbox.path("store")), before);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_fault_in_the_language_model_is_placed_there() {
    let sandbox = with_ollamas_models(&["language"]);
    sandbox.write("r.json", json!({"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 16}).to_string());
    let ran = diagnose(&sandbox, "r.json", "rig/ollama-0.9.6/bin/ollama serve").exits(1);
    ran.says("The cause is an f16 overflow in the language model, and the fix is confirmed.");
    assert_mended(&sandbox, "language", "blk.11.ffn_down.weight");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_an_image_is_not_blamed_for_a_fault_in_ollamas_language_model() {
    let sandbox = with_ollamas_models(&["both"]);
    diagnose(&sandbox, "rig/model/red-circle.png", "rig/ollama-0.24.0/bin/ollama serve").exits(1);
    assert_mended(&sandbox, "language", "blk.11.ffn_down.weight");
}

#[track_caller]
fn assert_healthy(sandbox: &Sandbox, suspect: &str, server: &str) {
    diagnose(sandbox, suspect, server).exits(0).says("No fault was found in what was checked");
    assert_has(&result(sandbox), json!({"symptom": null, "cause": null, "fix": null}));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_healthy_llama_server_gets_no_cause() {
    let server = format!("{LLAMA_SERVER} -m rig/model/text-f32.gguf --mmproj rig/model/mmproj-f32.gguf");
    assert_healthy(&beside_the_rig(), "rig/model/red-circle.png", &server);
}

/// At temperature 0 this small model loops in a long reply to the checkerboard.
#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_healthy_ollama_gets_no_cause() {
    assert_healthy(&with_ollamas_models(&["healthy"]), TRIGGER, "rig/ollama-0.24.0/bin/ollama serve");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_check_up_of_ollama_finds_only_its_crash_on_webp() {
    let sandbox = with_ollamas_models(&["healthy"]);
    diagnose(&sandbox, "", "rig/ollama-0.24.0/bin/ollama serve").exits(1).says("As WebP the image fails (crash)");
    let result = result(&sandbox);
    let has_failed = |stage: &&Value| stage["attempt"]["pattern"].as_str().is_some_and(|pattern| pattern.contains('X'));
    let failed = Vec::from_iter(result["stages"].as_array().unwrap().iter().filter(has_failed));
    assert!(failed.len() == 1 && failed[0]["task"]["name"] == "delivery" && result["cause"]["kind"] == "format-fails");
}
