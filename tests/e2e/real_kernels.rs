//! Sums that a kernel keeps in f16 and never writes out, and the scores that a trace leaves unread, on a real server.

use serde_json::{Value, json};

use crate::support::traced::{
    SERVER, assert_has, assert_near, beside_the_rig, cell_of, fault, plant, product, trace, with_and_without_shortcuts,
    with_large_scores,
};
use crate::support::{Sandbox, number, oracle, text};

const WEIGHT: &str = "blk.0.ffn_down.weight";

fn diagnose(sandbox: &Sandbox, server: &str) -> Value {
    sandbox
        .run(&format!("diagnose checks.png -o diagnosis --json -- {SERVER} --mmproj plain.gguf {server}"))
        .exits(1)
        .json()
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn a_block_sum_of_a_quantized_product_is_named_and_repaired() {
    let sandbox = beside_the_rig();
    plant(&sandbox, "");
    let cell = cell_of(&mut trace(&sandbox, "--prompt Hi", &format!("{SERVER} -m text-block-sum.gguf")), 1);
    assert_has(fault(&cell, 0), json!({"weight": WEIGHT, "cause": "block-sum", "promotion_helps": false}));
    assert_near(&fault(&cell, 0)["partial_sum"], 32.0 * number(&fault(&cell, 0)["input_max"]));
    sandbox.run("repair --from out -o new.gguf").exits(0).says("the server has no fault");
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_flash_attentions_sum_is_named_and_turning_that_off_is_confirmed() {
    let sandbox = beside_the_rig();
    plant(&sandbox, "");
    let server = "-m text-attention-sum.gguf -fa on";
    let cell = cell_of(&mut trace(&sandbox, "--prompt Hi", &format!("{SERVER} {server}")), 1);
    assert_has(fault(&cell, 0), json!({"op": "FLASH_ATTN_EXT", "cause": "attention-sum", "weight": null}));
    // The first row that fails has two keys.
    assert_near(&fault(&cell, 0)["partial_sum"], 2.0 * 40_000.0);
    sandbox.run("report out --format markdown").says("weighted sum of values").says("`-fa off`");

    let result = diagnose(&sandbox, server);
    assert_has(&result["cause"], json!({"kind": "f16-overflow", "fault": "f16-attention", "evidence": "measured"}));
    assert_has(&result["fix"], json!({"remedy": "no-flash-attention", "confirmed": true}));
    let result = diagnose(&sandbox, "-m text-block-sum.gguf");
    assert_has(&result["cause"], json!({"kind": "f16-overflow", "weight": WEIGHT}));
    assert_has(&result["fix"], json!({"remedy": "promote", "confirmed": true}));
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_the_vector_kernel_overflows_on_one_token_even_on_volta() {
    let sandbox = beside_the_rig();
    plant(&sandbox, "");
    let run = |model: &str, options: &str, status| {
        cell_of(&mut trace(&sandbox, &format!("--prompt Hi {options}"), &format!("{SERVER} -m {model}.gguf")), status)
    };
    for gpu in ["volta", "hopper"] {
        let cell = run("text-partial-sum", &format!("--emulate {gpu}"), 1);
        assert_has(fault(&cell, 0), json!({"weight": WEIGHT, "cause": "partial-sum", "evidence": "emulated"}));
        assert_near(&fault(&cell, 0)["partial_sum"], 32.0 * number(&fault(&cell, 0)["input_max"]));
        assert!(cell["pattern"] == "X" && cell["tracing"]["untraced"]["pattern"] == "H");
    }
    let advice = sandbox.run("report out --format markdown").says("vdiag repair --from").stdout;
    assert!(!advice.contains("CUBLAS"), "this kernel reads no variable: {advice}");
    run("text-partial-sum", &format!("--emulate hopper --promote {WEIGHT}"), 0);
    let healthy = run("text", "--emulate hopper", 0);
    assert!(product(&healthy, 0, WEIGHT)["emulated"] == true && healthy["warnings"] == json!([]), "{healthy:#}");
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_unread_scores_hide_no_fault() {
    let sandbox = beside_the_rig();
    plant(&sandbox, &with_large_scores("scores.gguf", 1e20));
    oracle("tiny_text_models.py", &[text(&sandbox.path(""))]);
    sandbox.run("pattern checker --cell 56 --size 1120 -o large.png").exits(0);
    let run = |request: &str, model: &str| {
        with_and_without_shortcuts(&mut trace(&sandbox, request, &format!("{SERVER} -c 2048 -fa off -m {model}")))
    };
    for (tower, expected) in [
        ("plain", Value::Null),
        ("partial-sum", json!(["MUL_MAT", "v.blk.1.ffn_down.weight"])),
        ("scores", json!(["MUL_MAT", null])),
    ] {
        let (cell, share) =
            run("large.png --sequence once --emulate ampere", &format!("text.gguf --mmproj {tower}.gguf"));
        let found = fault(&cell, 0).as_object().map(|fault| [&fault["op"], &fault["weight"]]);
        assert_eq!(json!(found), expected, "{tower}");
        assert!(share < if tower == "scores" { 0.5 } else { 0.3 }, "{tower} read {share} of the bytes");
    }
    let (cell, _) = run(&format!("--prompt {} --max-tokens 2", "x".repeat(400)), "softmax.gguf --chat-template chatml");
    // A fault that is found late has no operands left to read.
    assert_has(fault(&cell, 0), json!({"op": "SOFT_MAX", "input_max": null}));
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_a_quantized_cache_has_block_sums_too() {
    let sandbox = beside_the_rig();
    plant(&sandbox, "planted.write_text('queries.gguf', 'cache-sum')");
    let server = "rig/llama.cpp-1.0/bin/llama-server -c 2048 --no-warmup --cache-ram 0";
    let options = format!("--prompt {} --max-tokens 2", "x".repeat(1100));
    let mut command = trace(&sandbox, &options, &format!("{server} -np 1 -m queries.gguf -fa off -ctk q4_1"));
    let (cell, _) = with_and_without_shortcuts(command.env_remove("MTMD_BACKEND_DEVICE"));
    assert_has(fault(&cell, 0), json!({"node": "kq-0", "cause": "block-sum", "weight": null}));
    sandbox.run("report out --format markdown").says("The KV cache is quantized").says("-ctk f16");
}
