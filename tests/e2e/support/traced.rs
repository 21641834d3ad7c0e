//! Runs `vdiag trace` on the real servers of the rig, and reads what it found.

use std::process::Command;

use serde_json::{Value, json};

use super::{Ran, Sandbox, number, rig, root};

pub const SERVER: &str = "rig/llama.cpp/bin/llama-server -c 1024 -np 1 --no-warmup --cache-ram 0";
/// With the chat template it has over 16 tokens, so a GPU would give its products to cuBLAS.
pub const QUESTION: &str = "What is the capital of France? Answer in one sentence.";

/// A sandbox in which `rig` is what matrices/rig/prepare has built.
pub fn beside_the_rig() -> Sandbox {
    let sandbox = Sandbox::online();
    vdiag_system::link(&rig(""), &sandbox.path("rig")).unwrap();
    sandbox
}

/// The same with a store. `projector` and `language` overflow there, `both` is `language` with a sound projector, and
/// `healthy` has no fault.
pub fn with_ollamas_models(names: &[&str]) -> Sandbox {
    let sandbox = beside_the_rig();
    let modelfile = |kind: &str| String::from_utf8(sandbox.read(&format!("rig/model/Modelfile.{kind}"))).unwrap();
    let [projector, healthy] = ["f16", "f32"].map(|kind| modelfile(kind).replace("./", "./rig/model/"));
    let both = healthy.replace("model/text", "planted/text-input");
    sandbox.write("language", both.replace("FROM ./rig/model/mmproj-f32.gguf\n", ""));
    [("projector", projector), ("healthy", healthy), ("both", both)]
        .iter()
        .for_each(|(name, text)| sandbox.write(name, text));

    let ollama = "rig/ollama-0.9.6/bin/ollama";
    let setup = json!(Vec::from_iter(names.iter().map(|name| [ollama, "create", name, "-f", name])));
    let matrix = format!(
        "sequence = ['text']\nrequest.max_tokens = 1\n[server]\nstart = ['{ollama}', 'serve']\nmodel = '{}'
         url = '127.0.0.1:{{port}}'\nenv.OLLAMA_HOST = '127.0.0.1:{{port}}'\nsetup = {setup}",
        names[0]
    );
    sandbox.write("create.toml", matrix);
    assert!(sandbox.run("matrix create.toml").status <= Some(1));
    sandbox
}

/// Runs Python in the sandbox with `planted` of tests/gpu, after writing the small models of its server_bench.py.
pub fn plant(sandbox: &Sandbox, more: &str) {
    let script = format!(
        "import argparse, pathlib, planted, server_bench
vdiag = pathlib.Path({:?})
server_bench.Bench(argparse.Namespace(vdiag=vdiag, server=vdiag, out=None, small=True, jobs=1, size='336x336'), pathlib.Path.cwd())
{more}",
        env!("CARGO_BIN_EXE_vdiag")
    );
    let mut python = Command::new(std::env::var_os("VDIAG_TEST_PYTHON").unwrap());
    python.args(["-B", "-c", &script]).env("PYTHONPATH", root().join("tests/gpu"));
    Ran::of(python.current_dir(sandbox.path(""))).exits(0);
}

/// For `plant`. It writes a tower whose second block has queries and keys of about `size`.
pub fn with_large_scores(name: &str, size: f32) -> String {
    format!(
        "tensors = planted.random_tower(planted.SMALL)
for part in 'qk': tensors[f'v.blk.1.attn_{{part}}.bias'] += {size:e}
planted.save_tower({name:?}, tensors, planted.SMALL)
"
    )
}

/// Traces as usual and again reading every node, and requires the same findings. Gives the cell, and its share of the bytes.
pub fn with_and_without_shortcuts(command: &mut Command) -> (Value, f64) {
    let usual = Ran::of(command).json()["cells"][0].take();
    let every = Ran::of(command.env("VDIAG_TRACE_EVERY_NODE", "1")).json()["cells"][0].take();
    for field in ["kind", "op", "node", "weight", "cause", "tensor", "cells", "output_max"] {
        assert_eq!(fault(&usual, 0)[field], fault(&every, 0)[field], "{field}");
    }
    let [own, all] = [&usual, &every].map(|cell| &cell["steps"][0]["trace"]);
    assert_eq!(own["products"], all["products"]);
    let share = number(&own["bytes_read"]) / number(&all["bytes_read"]);
    (usual, share)
}

pub fn trace(sandbox: &Sandbox, options: &str, command: &str) -> Command {
    let mut trace = sandbox.command("trace --json -o out");
    // This build's own CPU code is many times slower.
    trace.env("MTMD_BACKEND_DEVICE", "BLAS");
    if options.contains("QUESTION") {
        trace.args(["--prompt", QUESTION, "--max-tokens", "12"]);
    }
    trace.args(options.replace("QUESTION", "").split_whitespace()).arg("--").args(command.split_whitespace());
    trace
}

#[track_caller]
pub fn cell_of(command: &mut Command, status: i32) -> Value {
    Ran::of(command).exits(status).json()["cells"][0].take()
}

pub fn fault(cell: &Value, step: usize) -> &Value {
    &cell["steps"][step]["trace"]["first_fault"]
}

pub fn product<'a>(cell: &'a Value, step: usize, weight: &str) -> &'a Value {
    cell["steps"][step]["trace"]["products"].as_array().unwrap().iter().find(|one| one["weight"] == weight).unwrap()
}

#[track_caller]
pub fn assert_has(found: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&found[key], value, "{key} of {found:#}");
    }
}

#[track_caller]
pub fn assert_near(found: &Value, expected: f64) {
    assert!((number(found) / expected - 1.0).abs() < 0.01, "{found} is not within 1% of {expected}");
}

#[track_caller]
pub fn assert_the_language_model_overflows(cell: &Value) {
    let expected =
        json!({"kind": "non-finite", "part": "language", "weight": "blk.11.ffn_down.weight", "cause": "input"});
    assert_has(fault(cell, 0), expected);
    // 64 times what the model has as it is.
    assert_near(&product(cell, 0, "blk.11.ffn_down.weight")["input_max"], 64.0 * 2543.0);
    assert_eq!(cell["pattern"], "X");
}

pub fn quantize(sandbox: &Sandbox, from: &str, to: &str, stored: &str) {
    let mut command = Command::new(rig("llama.cpp/bin/llama-quantize"));
    Ran::of(command.args([from, to, stored]).current_dir(sandbox.path(""))).exits(0);
}

/// A saved run with a clamp, then a wrong result, and replies that read well. `name` stands wherever a server chooses one.
pub fn clamped_run(sandbox: &Sandbox, name: &str) -> Value {
    let server = format!("{} port={{port}}", super::server::program().display());
    let mut result = sandbox.run(&format!("probe a.png --json -- {server}")).exits(0).json();
    let weight = format!("v.blk.1.{name}");
    let product = |weight: &str, output: f32, clamped: bool| {
        json!({"weight": weight, "part": "vision", "stored": name, "backends": [name], "input_max": 9.0,
               "output_max": output, "finite_input_max": 9.0, "finite_output_max": output, "clamped": clamped,
               "emulated": false})
    };
    let products =
        [product(name, 5.0, false), product("v.blk.99999999.a", 1.0, false), product(&weight, 65504.0, true)];
    let fault = json!({"kind": "clamped", "evidence": "measured", "part": "vision", "op": name, "node": name,
                       "weight": weight, "cause": "output", "backend": name, "input_max": 9.0, "output_max": 65504.0,
                       "true_result": 98256.0, "promotion_helps": true});
    result["command"][1] = json!("trace");
    result["cells"][0]["tracing"] = json!({"promote": []});
    result["cells"][0]["steps"][1]["trace"] =
        json!({"graphs": 3, "cut_off": false, "first_fault": fault, "products": products});
    let tensor = json!({"name": name, "stored": name, "shape": [576, 41, 1, 1]});
    let wrong = json!({"kind": "wrong-result", "evidence": "measured", "part": "language", "op": name, "node": name,
        "weight": name, "backend": name, "output_max": 9.0, "error": 1.9,
        "wrong_result": {"limit": 0.01, "result": tensor, "operands": [tensor], "rows_compared": 41,
            "wrong_rows": {"kind": "all"}, "wrong_columns": {"kind": "last", "count": 64}, "fused": [name],
            "test_line": name, "saved_in": name}});
    let checks = json!({"products": 3, "others": 1, "closest": 0.1,
        "unchecked": [{"op": name, "backend": name, "why": "no-reference"}],
        "wrong": [{"op": name, "weight": name, "backend": name, "error": 1.9}]});
    result["cells"][0]["steps"][2]["trace"] =
        json!({"graphs": 1, "cut_off": false, "first_fault": wrong, "products": [], "checks": checks});
    result
}
