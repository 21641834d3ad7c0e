//! `trace` and `diagnose` on real servers in which one kernel gives finite but wrong numbers, and on sound ones.

use std::process::Command;

use serde_json::{Value, json};

use crate::real_answers::with_an_ollama_model;
use crate::support::traced::{SERVER, assert_has, beside_the_rig, cell_of, fault, quantize};
use crate::support::{Ran, Sandbox, number, oracle, rig, text};

/// BLAS takes only products of 32 rows or more.
const PROMPT: &str = "What is the capital of France? Answer in one short sentence, and then say why it is worth a \
                      visit for a friend who has never been there.";
const F32: &str = "-m rig/model/text-f32.gguf";
const ON_VULKAN: &str = r"-ngl 2 --no-op-offload -ot ^output\.weight=CPU -fit off";
const FUSED: &str = "backend=Vulkan,op=MUL,weight=ffn_norm,fused=1,kind=swap-pairs";

/// `kernel` is the value of WRONG_KERNEL, or empty.
fn with_a_kernel(sandbox: &Sandbox, job: &str, kernel: &str, server: &str) -> Command {
    let mut command = sandbox.command(&format!("{job} --json -o out --max-tokens 8"));
    command.args(["--prompt", PROMPT, "--"]).args(server.split_whitespace());
    if !kernel.is_empty() {
        command.env("LD_PRELOAD", rig("wrong_kernel.so")).env("WRONG_KERNEL", kernel);
    }
    command.env("OLLAMA_NO_CLOUD", "1").env("GGML_VK_VISIBLE_DEVICES", if server.contains("-ngl") { "0" } else { "" });
    command
}

fn traced(sandbox: &Sandbox, options: &str, kernel: &str, arguments: &str, status: i32) -> Value {
    cell_of(&mut with_a_kernel(sandbox, &format!("trace {options}"), kernel, &format!("{SERVER} {arguments}")), status)
}

fn checks(cell: &Value) -> &Value {
    &cell["steps"][0]["trace"]["checks"]
}

fn reply(cell: &Value) -> &str {
    cell["steps"][0]["reply"]["text"].as_str().unwrap()
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_wrong_product_is_named_and_recomputing_it_heals_the_reply() {
    let sandbox = beside_the_rig();
    let kernel = "weight=blk.2.ffn_down,kind=swap-pairs";
    let wrong = traced(&sandbox, "", kernel, F32, 1);
    let expected = json!({"kind": "wrong-result", "evidence": "measured", "op": "MUL_MAT",
        "weight": "blk.2.ffn_down.weight", "backend": "BLAS"});
    assert_has(fault(&wrong, 0), expected);
    assert!((1.0..4.0).contains(&number(&fault(&wrong, 0)["error"])));
    assert_eq!(checks(&wrong)["wrong"].as_array().unwrap().len(), 1);
    assert!(!sandbox.path("out/operands").exists());
    let report = sandbox.run("report out --format markdown --redact").says("It takes f32 \\[1536, 576\\]");
    report.says("--recompute blk.2.ffn_down.weight").says("test-backend-ops");

    let healed = traced(&sandbox, "--recompute blk.2.ffn_down", kernel, F32, 0);
    assert!(reply(&healed).contains("Paris") && !reply(&wrong).contains("Paris"), "{}", reply(&healed));
    assert_eq!(checks(&healed)["recomputed"]["weight"], "blk.2.ffn_down.weight");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_kernel_that_is_wrong_in_every_block_or_for_one_type_is_named() {
    let sandbox = beside_the_rig();
    let cell = traced(&sandbox, "--save-operands", "weight=ffn_down,kind=swap-pairs", F32, 1);
    assert_eq!(fault(&cell, 0)["weight"], "blk.0.ffn_down.weight");
    // The last block keeps one row, which stays off BLAS.
    assert_eq!(checks(&cell)["wrong"].as_array().unwrap().len(), 29);
    let tokens = number(&cell["steps"][0]["reply"]["prompt_tokens"]) as usize;
    let sizes =
        ["operand-0", "operand-1", "result"].map(|name| sandbox.read(&format!("out/operands/{name}.bin")).len());
    assert_eq!(sizes, [1536 * 576, 1536 * tokens, 576 * tokens].map(|values| 4 * values));

    quantize(&sandbox, "rig/model/text-f32.gguf", "q4.gguf", "Q4_K_M");
    let cell = traced(&sandbox, "", "type=q4_K,kind=noise,amount=2", "-m q4.gguf", 1);
    assert_eq!(fault(&cell, 0)["wrong_result"]["operands"][0]["stored"], "q4_K");
}

#[test]
#[ignore = "needs matrices/rig/prepare and Mesa's lavapipe"]
fn a_kernel_that_is_wrong_only_when_fused_is_found_in_segments() {
    let sandbox = beside_the_rig();
    let cell = traced(&sandbox, "", FUSED, &format!("{F32} {ON_VULKAN} -fa off"), 1);
    let expected =
        json!({"kind": "wrong-result", "op": "MUL", "weight": "blk.29.ffn_norm.weight", "backend": "Vulkan0"});
    assert_has(fault(&cell, 0), expected);
    assert!(fault(&cell, 0)["wrong_result"]["fused"].as_array().unwrap().contains(&json!("RMS_NORM")));
    assert_has(&cell["tracing"], json!({"in_segments": true}));
    sandbox.run("report out --format markdown").says("GGML_VK_DISABLE_FUSION=1");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_wrong_kernel_is_named_on_ollama() {
    let sandbox = with_an_ollama_model("text-model/Modelfile");
    let kernel = "backend=CPU,weight=blk.2.ffn_down,kind=last-columns,amount=64";
    let server = "rig/ollama-0.24.0/bin/ollama serve";
    let cell = cell_of(&mut with_a_kernel(&sandbox, "trace --option num_thread=1", kernel, server), 1);
    assert_has(fault(&cell, 0), json!({"kind": "wrong-result", "weight": "blk.2.ffn_down.weight", "backend": "CPU"}));
    assert_eq!(fault(&cell, 0)["wrong_result"]["wrong_columns"], json!({"kind": "last", "count": 64}));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_what_is_wrong_with_a_result_is_described_for_any_op() {
    let sandbox = beside_the_rig();
    for (kernel, op, expected) in [
        (
            "weight=blk.4.attn_v,kind=last-rows,amount=3",
            "MUL_MAT",
            json!({"wrong_rows": {"kind": "last", "count": 3}, "factor": 0.0}),
        ),
        (
            "weight=blk.4.attn_v,amount=1.5",
            "MUL_MAT",
            json!({"wrong_rows": {"kind": "some", "count": 37}, "factor": 1.5}),
        ),
        ("backend=CPU,op=ROPE,kind=swap-pairs", "ROPE", json!({"factor": null})),
        ("backend=CPU,op=SWIGLU,amount=0.5", "SWIGLU", json!({"factor": 0.5})),
        ("backend=CPU,op=FLASH_ATTN_EXT,kind=swap-pairs", "FLASH_ATTN_EXT", json!({"factor": null})),
    ] {
        let cell = traced(&sandbox, "", kernel, &format!("{F32} -fa on"), 1);
        assert_has(fault(&cell, 0), json!({"kind": "wrong-result", "op": op}));
        assert_has(&fault(&cell, 0)["wrong_result"], expected);
    }
    let unchecked = traced(&sandbox, "--check off", "weight=blk.4.attn_v,amount=1.1", F32, 0);
    assert!(checks(&unchecked).is_null());
}

#[test]
#[ignore = "needs matrices/rig/prepare, Mesa's lavapipe, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_no_sound_backend_raises_an_alarm() {
    let sandbox = beside_the_rig();
    quantize(&sandbox, "rig/model/text-f32.gguf", "q4.gguf", "Q4_K_M");
    oracle("tiny_text_models.py", &[text(&sandbox.path(""))]);
    for arguments in [
        "-m rig/model/text.gguf -fa on".into(),
        "-m q4.gguf -fa off".into(),
        "-m q4.gguf -fa on -ctk q4_0 -ctv q4_0".into(),
        format!("-m rig/model/text.gguf {ON_VULKAN} -fa off"),
        format!("-m q4.gguf {ON_VULKAN} -fa on"),
        "-m mamba.gguf --chat-template chatml".into(),
        "-m mamba.gguf --chat-template chatml -ngl 99".into(),
        "-m experts.gguf --chat-template chatml".into(),
    ] {
        let server = format!("{SERVER} {arguments}");
        let cell =
            Ran::of(&mut with_a_kernel(&sandbox, "trace --check segments", "", &server)).json()["cells"][0].take();
        assert_eq!(fault(&cell, 0), &Value::Null, "{arguments}");
        assert!(number(&checks(&cell)["products"]) > 20.0 && number(&checks(&cell)["others"]) > 20.0, "{arguments}");
        println!("{arguments}: {}", checks(&cell));
    }
    sandbox.run("report out --format markdown").says("Not checked: ARGSORT on CPU");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_diagnosis_proves_the_blame_and_hands_the_kernel_over() {
    let sandbox = beside_the_rig();
    let server = format!("{SERVER} {F32}");
    let mut command = with_a_kernel(&sandbox, "diagnose --expect Paris", "weight=ffn_down,kind=swap-pairs", &server);
    let result = Ran::of(&mut command).exits(1).json();
    let expected =
        json!({"kind": "wrong-kernel", "weight": "blk.0.ffn_down.weight", "setting": "-ub", "likely": false});
    assert_has(&result["cause"], expected);
    assert_eq!(result["fix"]["confirmed"], true);
    let issue = String::from_utf8(sandbox.read("out/issue.md")).unwrap();
    assert!(issue.contains("--test-file op.txt") && issue.contains(" 1536 576 1 1 "), "{issue}");
    assert!(issue.contains("With the reference written over the wrong results, the request passes"), "{issue}");
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp"]
fn slow_ggmls_own_test_program_runs_the_line() {
    let sandbox = beside_the_rig();
    let server = format!("rig/llama.cpp-1.0/bin/llama-server -c 512 --no-warmup {F32}");
    let cell = cell_of(&mut with_a_kernel(&sandbox, "trace", "backend=CPU,weight=blk.2.ffn_down", &server), 1);
    let wrong = &fault(&cell, 0)["wrong_result"];
    sandbox.write("op.txt", format!("{}\n", wrong["test_line"].as_str().unwrap()));
    let script = "source=rig/llama.cpp-1.0-source/llama.cpp libraries=$PWD/rig/llama.cpp-1.0/bin
        c++ -std=c++17 -w -I$source/ggml/include -I$source/ggml/src $source/tests/test-backend-ops.cpp -o test-backend-ops \
            -L$libraries -Wl,-rpath,$libraries -lggml -lggml-base &&
        GGML_BACKEND_PATH=$libraries/libggml-cpu.so ./test-backend-ops test -b CPU --test-file op.txt";
    let ran = Ran::of(Command::new("/bin/sh").args(["-c", script]).current_dir(sandbox.path(""))).exits(0);
    ran.says("MUL_MAT").says("1536,576,1,1").says("1/1 tests passed");
}
