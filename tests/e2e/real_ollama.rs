//! What Ollama 0.30 and later need, on stores that a real Ollama has written. The newest that can be run is 0.24.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::repair_from::save_trace;
use crate::support::traced::{beside_the_rig, cell_of, plant, trace};
use crate::support::{Sandbox, fixture, oracle, read_json, text};

const OLLAMA: &str = "rig/ollama-0.24.0/bin/ollama";

/// Starts Ollama, runs it with each of the `setup` arguments, and asks `model` for a token.
fn after_running(sandbox: &Sandbox, setup: &[String], model: &str) -> Value {
    let setup: Vec<Vec<&str>> =
        setup.iter().map(|line| [OLLAMA].into_iter().chain(line.split(' ')).collect()).collect();
    let matrix = format!(
        "sequence = ['text']\nrequest.max_tokens = 1\n[server]\nstart = ['{OLLAMA}', 'serve']\nmodel = '{model}'
         url = '127.0.0.1:{{port}}'\nenv = {{ OLLAMA_HOST = '127.0.0.1:{{port}}', OLLAMA_NO_CLOUD = 1 }}\nsetup = {}",
        json!(setup)
    );
    sandbox.write("m.toml", matrix);
    sandbox.run("matrix m.toml --json").json()["cells"][0].take()
}

#[test]
#[ignore = "needs matrices/rig/prepare and Python with transformers"]
fn slow_a_weight_that_ollama_renames_is_repaired_under_its_name_in_the_file() {
    const FAMILIES: [&str; 4] = ["qwen2_5_vl", "qwen3_vl", "qwen3_5", "gemma3"];
    let sandbox = beside_the_rig();
    for family in FAMILIES {
        oracle("for_ollama.py", &[text(&fixture("tiny").join(family)), text(&sandbox.path(family))]);
    }
    after_running(&sandbox, &FAMILIES.map(|name| format!("create {name} -f {name}/Modelfile")), "gemma3");
    for (model, loaded, stored) in [
        ("qwen2_5_vl", "v.blk.1.ffn_down", "v.blk.1.ffn_down"),
        ("qwen2_5_vl", "mm.2", "v.merger.mlp.2"),
        ("qwen3_vl", "v.blk.1.ffn_down", "v.blk.1.mlp.linear_fc2"),
        ("qwen3_vl", "mm.0", "v.merger.linear_fc1"),
        ("qwen3_vl", "v.deepstack.2.fc2", "v.deepstack_merger.1.linear_fc2"),
        ("qwen3_5", "v.blk.0.ffn_up", "v.blk.0.mlp.linear_fc1"),
        ("qwen3_5", "v.blk.1.attn_qkv", "v.blk.1.attn_k v.blk.1.attn_q v.blk.1.attn_v"),
        ("gemma3", "v.blk.1.ffn_down", "v.blk.1.mlp.fc1"),
        ("gemma3", "v.blk.1.ffn_up", "v.blk.1.mlp.fc2"),
        ("qwen3_5", "blk.0.ffn_down", "blk.0.ffn_down"),
    ] {
        let mut run = save_trace(&sandbox, &format!("{loaded}.weight"), "ollama serve");
        run["cells"][0]["server"]["dialect"] = json!("ollama");
        run["cells"][0]["server"]["model"] = json!(model);
        run["cells"][0]["steps"][1]["request"] =
            json!({"image": "a.png", "prompt": "", "max_tokens": 1, "options": {}});
        sandbox.write("trace/result.json", run.to_string());
        let result = sandbox.run("repair --from trace -o new.gguf --force --max-pixels 9000 --json").exits(125).json();
        let expected: Vec<String> = stored.split(' ').map(|name| format!("{name}.weight")).collect();
        assert_eq!(result["tensors"], json!(expected), "{loaded} of {model}");
        assert_eq!(result["warnings"].to_string().contains("What the server calls"), loaded != stored);
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_a_model_is_found_in_the_runner_that_its_alias_loaded() {
    let sandbox = beside_the_rig();
    plant(&sandbox, "");
    sandbox.write("first.txt", "FROM ./text.gguf");
    sandbox.write("alias.txt", "FROM first\nSYSTEM Be brief.");
    let setup = ["create first -f first.txt", "create alias -f alias.txt", "run first Hello"].map(String::from);
    assert_eq!(after_running(&sandbox, &setup, "alias")["server"]["gpu_share"], 0.0);
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_a_newer_ollama_must_import_a_repair_before_that_counts() {
    let sandbox = beside_the_rig();
    plant(&sandbox, "");
    sandbox.write("Modelfile", "FROM ./text-block-sum.gguf");
    after_running(&sandbox, &["create sums".into()], "sums");
    let script = format!(
        "#!/bin/sh\necho $1 >>calls\n[ $1 = create -a -e refuse ] && echo failed to validate GGUF && exit 1\nexec {OLLAMA} \"$@\""
    );
    sandbox.write("ollama", script);
    std::fs::set_permissions(sandbox.path("ollama"), std::fs::Permissions::from_mode(0o755)).unwrap();
    cell_of(trace(&sandbox, "--prompt Hi", "./ollama serve").env("OLLAMA_NO_CLOUD", "1"), 1);
    let has_imported = || String::from_utf8(sandbox.read("calls")).unwrap().contains("create");
    sandbox.run("repair --from out -o new.gguf").exits(0);
    assert!(!has_imported());

    let mut run = read_json(sandbox.path("out/result.json"));
    run["cells"][0]["server"]["version"] = json!("0.33.0");
    sandbox.write("out/result.json", run.to_string());
    sandbox.run("repair --from out -o new.gguf").exits(0).says("the server has no fault");
    assert!(has_imported() && !sandbox.path("store/manifests/registry.ollama.ai/library/sums-repaired").exists());
    sandbox.write("refuse", "");
    sandbox.run("repair --from out -o new.gguf").exits(125).says("failed to validate GGUF");
}
