//! `vdiag trace` inside real servers, on overflows that were planted and on one that was not.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::server::patterns;
use crate::support::traced::{
    SERVER, assert_has, assert_near, assert_the_language_model_overflows, beside_the_rig, cell_of, fault, product,
    trace, with_ollamas_models,
};
use crate::support::{FAMILIES, Ran, Sandbox, fixture, named, number, oracle, root, text};

const COMPLETION: &str = "rig/llama.cpp/bin/llama-completion --temp 0 -no-cnv";
const IMAGES: &str = "rig/model/checkerboard.png --good rig/model/red-circle.png --max-tokens 16";

#[track_caller]
fn assert_unchanged_by_tracing(cell: &Value) {
    assert_has(&cell["tracing"]["untraced"], json!({"pattern": cell["pattern"], "same_replies": true}));
    assert_eq!(cell["warnings"], json!([]));
}

#[track_caller]
fn assert_the_projector_overflows(cell: &Value) {
    assert_eq!(fault(cell, 0), &Value::Null);
    let expected = json!({"kind": "non-finite", "evidence": "measured", "part": "vision", "op": "MUL_MAT",
                          "weight": "mm.model.fc.weight", "cause": "input", "backend": "CPU", "promotion_helps": false});
    assert_has(fault(cell, 1), expected);
    assert!(number(&product(cell, 1, "mm.model.fc.weight")["input_max"]) > 65_520.0);
    assert!(number(&product(cell, 0, "mm.model.fc.weight")["input_max"]) < 65_504.0);
    assert_unchanged_by_tracing(cell);
}

/// The stale cells must lie within what the suspect and its reply filled.
#[track_caller]
fn assert_the_last_request_reads_the_suspects_cells(cell: &Value) {
    let stale = fault(cell, 2);
    assert_has(stale, json!({"kind": "stale-cache", "part": "language", "cause": null, "weight": null}));
    let reply = &cell["steps"][1]["reply"];
    let filled = number(&reply["prompt_tokens"]) + number(&reply["pieces"]);
    let [first, last] = [0, 1].map(|end| number(&stale["cells"][end]));
    assert!(stale["tensor"].as_str().unwrap().starts_with("cache_k_l"), "{stale:#}");
    assert!(0.0 < first && first <= last && last <= filled, "{stale:#} of {filled}");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn llama_server_overflows_in_the_projector_and_then_reads_its_stale_cache() {
    let sandbox = beside_the_rig();
    let server = format!("{SERVER} -m rig/model/text-f32.gguf --mmproj rig/model/mmproj-f16.gguf -fa off");
    let cell = cell_of(&mut trace(&sandbox, IMAGES, &server), 1);
    assert_eq!(cell["pattern"], "HXX");
    assert_the_projector_overflows(&cell);
    assert_the_last_request_reads_the_suspects_cells(&cell);
    assert_eq!(cell["server"]["tower"], "cpu");
    sandbox.run("report out --format markdown").says("`--promote` is useless here").says(r"of cache\_k\_l0");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_an_input_overflow_in_the_language_model_is_found_and_promoting_it_is_called_useless() {
    let sandbox = beside_the_rig();
    let options = "QUESTION --promote blk.11.ffn_down,blk.11.fn_down";
    let cell = cell_of(&mut trace(&sandbox, options, &format!("{SERVER} -m rig/planted/text-input.gguf")), 1);
    assert_the_language_model_overflows(&cell);
    let [useless, unknown] = [0, 1].map(|index| cell["warnings"][index].as_str().unwrap());
    assert!(useless.contains("useless here: ggml's CPU code ignores the flag"), "{useless}");
    assert!(unknown.contains("did nothing") && unknown.ends_with("\"blk.11.ffn_down.weight\"?"), "{unknown}");
}

fn on_ollama(sandbox: &Sandbox, release: &str, options: &str) -> Command {
    let mut command = trace(sandbox, options, &format!("rig/ollama-{release}/bin/ollama serve"));
    command.env("OLLAMA_NO_CLOUD", "1");
    command
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_ollama_overflows_in_the_projector_and_in_the_language_model() {
    let sandbox = with_ollamas_models(&["projector", "language"]);
    let cell = cell_of(&mut on_ollama(&sandbox, "0.9.6", &format!("{IMAGES} -m projector")), 1);
    assert_eq!(cell["pattern"], "HXX");
    assert_the_projector_overflows(&cell);
    assert_the_last_request_reads_the_suspects_cells(&cell);
    assert_the_language_model_overflows(&cell_of(&mut on_ollama(&sandbox, "0.9.6", "QUESTION -m language"), 1));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_other_releases_of_ollama_and_its_own_engine_blame_the_same_weights() {
    let sandbox = with_ollamas_models(&["projector", "language"]);
    for release in ["0.7.1", "0.24.0"] {
        assert_the_projector_overflows(&cell_of(
            &mut on_ollama(&sandbox, release, &format!("{IMAGES} -m projector")),
            1,
        ));
    }
    for (release, has_own_engine) in [("0.24.0", "0"), ("0.24.0", "1"), ("0.9.6", "1")] {
        let mut command = on_ollama(&sandbox, release, "QUESTION -m language");
        let cell = cell_of(command.env("OLLAMA_NEW_ENGINE", has_own_engine), 1);
        assert_the_language_model_overflows(&cell);
        assert_unchanged_by_tracing(&cell);
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_the_shipped_matrix_garbles_only_as_ampere_and_promoting_heals_it() {
    let result =
        Ran::of(Sandbox::online().command("matrix --json").arg(root().join("matrices/trace.toml"))).exits(0).json();
    assert_eq!(patterns(&result), ["HHH", "HXX", "HHH"]);
    let [off, ampere, promoted] = [0, 1, 2].map(|index| &result["cells"][index]);
    let weight = "v.blk.11.ffn_down.weight";
    let expected =
        json!({"kind": "non-finite", "evidence": "emulated", "part": "vision", "weight": weight, "cause": "output"});
    assert_has(fault(ampere, 1), expected);
    assert_the_last_request_reads_the_suspects_cells(ampere);
    let in_f32 = number(&product(off, 1, weight)["output_max"]);
    assert_near(&fault(ampere, 1)["true_result"], in_f32);
    assert_near(&product(promoted, 1, weight)["output_max"], in_f32);
    assert!((0..3).all(|step| fault(off, step).is_null() && fault(promoted, step).is_null()));
    assert!(off["evidence"] == "observed" && ampere["evidence"] == "emulated");
    assert_eq!(ampere["tracing"]["untraced"]["pattern"], "HHH");
    assert_unchanged_by_tracing(off);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_partial_sum_overflows_only_where_the_gpu_sums_in_f16() {
    let sandbox = beside_the_rig();
    let server = format!("{SERVER} -m rig/model/text-f32.gguf --mmproj rig/planted/mmproj-partial-sum.gguf");
    let on = |gpu: &str, status| {
        let options = format!("red-circle.png --sequence once --max-tokens 12 --emulate {gpu}");
        cell_of(&mut trace(&sandbox, &options, &server), status)
    };
    let hopper = on("hopper", 1);
    assert_has(fault(&hopper, 0), json!({"weight": "v.blk.9.ffn_down.weight", "cause": "partial-sum"}));
    assert_near(&fault(&hopper, 0)["partial_sum"], 256.0 * 512.0);
    assert!(hopper["pattern"] == "X" && hopper["tracing"]["untraced"]["pattern"] == "H");
    assert_eq!(on("volta", 0)["pattern"], "H");
}

#[test]
#[ignore = "needs matrices/rig/prepare and Mesa's lavapipe"]
fn slow_vulkan_really_clamps_and_promoting_heals_it_and_the_emulation_blames_the_same_weight() {
    let sandbox = beside_the_rig();
    let weight = "blk.11.ffn_down.weight";
    let server = format!("{SERVER} -m rig/planted/text-output.gguf -fa off -ngl 0 --no-op-offload -fit off");
    let on_vulkan = |options: &str, status| {
        let mut command = trace(&sandbox, options, &format!(r"{server} -ot blk\.11\.ffn_down=Vulkan0"));
        cell_of(command.env("GGML_VK_VISIBLE_DEVICES", "0"), status)
    };
    let clamped = on_vulkan("QUESTION", 1);
    let expected = json!({"kind": "clamped", "evidence": "measured", "weight": weight, "cause": "output",
                          "backend": "Vulkan0", "output_max": 65504.0, "promotion_helps": true});
    assert_has(fault(&clamped, 0), expected);
    assert_eq!(clamped["pattern"], "H");
    assert_unchanged_by_tracing(&clamped);

    let promoted = on_vulkan(&format!("QUESTION --promote {weight}"), 0);
    assert_near(&product(&promoted, 0, weight)["output_max"], number(&fault(&clamped, 0)["true_result"]));
    assert!(promoted["steps"][0]["reply"]["text"] == " Paris." && promoted["warnings"] == json!([]), "{promoted:#}");

    let emulated = cell_of(&mut trace(&sandbox, "QUESTION --emulate ampere", &server), 1);
    assert_has(fault(&emulated, 0), json!({"evidence": "emulated", "weight": weight, "cause": "output"}));
    assert_near(&fault(&emulated, 0)["true_result"], number(&fault(&clamped, 0)["true_result"]));
}

#[test]
#[ignore = "needs matrices/rig/prepare, and transformers in VDIAG_TEST_PYTHON"]
fn slow_flan_t5_overflows_with_nothing_planted_in_a_command_that_is_no_server() {
    let sandbox = beside_the_rig();
    let prompt = "Translate to German: My name is Arthur, and I live in a small house by the sea.";
    let run = |options: &str, status| {
        let mut command = trace(&sandbox, options, &format!("{COMPLETION} -m rig/planted/flan-t5-small.gguf -n 16 -p"));
        cell_of(command.arg(prompt), status)
    };
    let weight = "enc.blk.6.ffn_down.weight";
    let in_transformers: f64 = oracle("flan_t5.py", &[prompt]).trim().parse().unwrap();
    assert!(in_transformers > 65_520.0, "{in_transformers}");

    let on_the_cpu = run("", 0);
    assert_near(&product(&on_the_cpu, 0, weight)["output_max"], in_transformers);
    assert_unchanged_by_tracing(&on_the_cpu);
    sandbox.run("report out --format markdown").says("kept in a wider type").says("vdiag trace --emulate ampere --");
    let emulated = run("--emulate turing", 1);
    assert_has(fault(&emulated, 0), json!({"part": "language", "weight": weight, "cause": "output"}));
    assert_eq!(emulated["pattern"], "X");
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn a_recurrent_state_that_keeps_nan_is_named() {
    let sandbox = beside_the_rig();
    oracle("tiny_text_models.py", &[text(&sandbox.path(""))]);
    sandbox.write("steps.toml", "steps = [{ prompt = 'a' }, { prompt = '#' }, { prompt = 'b' }]");
    let server = format!("{SERVER} -m mamba.gguf --chat-template chatml");
    let cell = cell_of(&mut trace(&sandbox, "--sequence steps.toml --max-tokens 2", &server), 1);
    assert_eq!(fault(&cell, 0), &Value::Null);
    assert_has(fault(&cell, 1), json!({"op": "GET_ROWS", "cause": "weight", "tensor": "token_embd.weight"}));
    // The first block's convolution has forgotten that token by then, and its scan never does.
    assert_has(fault(&cell, 2), json!({"kind": "stale-cache", "tensor": "cache_s_l0", "cells": [0, 0]}));
}

#[test]
#[ignore = "needs matrices/rig/prepare, Mesa's lavapipe, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_a_model_that_is_wholly_on_vulkan_gives_the_peaks_and_the_stale_state_of_the_cpu() {
    let sandbox = beside_the_rig();
    oracle("tiny_text_models.py", &[text(&sandbox.path(""))]);
    sandbox.write("steps.toml", "steps = [{ prompt = 'a' }, { prompt = '#' }, { prompt = 'b' }]");
    let run = |model: &str, layers: u32| {
        let server = format!("{SERVER} -m {model}.gguf --chat-template chatml -ngl {layers} -fa off --no-op-offload");
        let mut command = trace(&sandbox, "--sequence steps.toml --max-tokens 2", &server);
        command.env("GGML_VK_VISIBLE_DEVICES", "0").env("GGML_VK_DISABLE_F16", "1");
        Ran::of(&mut command).json()["cells"][0].take()
    };
    for model in ["mamba", "experts"] {
        let [on_the_cpu, on_vulkan] = [0, 99].map(|layers| run(model, layers));
        for expected in on_the_cpu["steps"][0]["trace"]["products"].as_array().unwrap() {
            let found = product(&on_vulkan, 0, expected["weight"].as_str().unwrap());
            assert_eq!(found["backends"], json!(["Vulkan0"]));
            assert_near(&found["input_max"], number(&expected["input_max"]));
            assert_near(&found["output_max"], number(&expected["output_max"]));
        }
        for field in ["kind", "tensor", "cells"] {
            assert_eq!(fault(&on_vulkan, 2)[field], fault(&on_the_cpu, 2)[field], "{model}");
        }
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn the_experts_of_a_mixture_are_emulated_in_a_long_batch() {
    let sandbox = beside_the_rig();
    oracle("tiny_text_models.py", &[text(&sandbox.path(""))]);
    let prompt = "Pack-my-box-with-five-dozen-liquor-jugs,".repeat(5);
    let run = |options: &str, status| {
        let options = format!("--prompt {prompt} --max-tokens 2 {options}");
        cell_of(&mut trace(&sandbox, &options, &format!("{SERVER} -m experts.gguf --chat-template chatml")), status)
    };
    let weight = "blk.1.ffn_up_exps.weight";
    let on_the_cpu = run("", 0);
    let emulated = run("--emulate ampere", 1);
    assert_has(fault(&emulated, 0), json!({"op": "MUL_MAT_ID", "weight": weight, "cause": "output"}));
    assert_near(&fault(&emulated, 0)["true_result"], number(&product(&on_the_cpu, 0, weight)["output_max"]));
    // Rows that went back to the wrong tokens would change what follows.
    let promoted = run(&format!("--emulate ampere --promote {weight}"), 0);
    assert_eq!(product(&promoted, 0, "blk.0.ffn_gate_exps.weight")["emulated"], true);
    for later in ["blk.0.ffn_down_exps.weight", "blk.1.ffn_down_exps.weight", "output.weight"] {
        assert_near(&product(&promoted, 0, later)["output_max"], number(&product(&on_the_cpu, 0, later)["output_max"]));
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_server_that_fails_only_untraced_is_not_called_clean() {
    let sandbox = beside_the_rig();
    let script = format!("[ -n \"$VDIAG_TRACE_SOCKET\" ] && {COMPLETION} -m rig/planted/flan-t5-small.gguf -n 2 -p Hi");
    let cell = cell_of(trace(&sandbox, "", "/bin/sh -c").arg(script), 1);
    assert!(cell["pattern"] == "H" && cell["warnings"][0].as_str().unwrap().contains("gave X and not H"), "{cell:#}");
    let report = sandbox.run("report out --format markdown").says("rules nothing out");
    assert!(!report.stdout.contains("no overflow") && !report.stdout.contains("1 healthy"), "{}", report.stdout);
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn a_value_that_overflows_as_it_is_cached_is_found_again_in_its_cell() {
    let sandbox = beside_the_rig();
    oracle("tiny_text_models.py", &[text(&sandbox.path(""))]);
    sandbox.write("steps.toml", format!("steps = [{{ prompt = '{}#' }}, {{ prompt = 'b' }}]", "x".repeat(60)));
    let server = format!("{SERVER} -m experts.gguf --chat-template chatml -fa off");
    let cell = cell_of(&mut trace(&sandbox, "--sequence steps.toml --max-tokens 1", &server), 1);
    assert_has(fault(&cell, 0), json!({"kind": "non-finite", "op": "SET_ROWS", "cause": "stored"}));
    // The template puts so many bytes after the prompt.
    let place = cell["steps"][0]["reply"]["prompt_tokens"].as_u64().unwrap()
        - "#<|im_end|>\n<|im_start|>assistant\n".len() as u64;
    assert_has(fault(&cell, 1), json!({"kind": "stale-cache", "tensor": "cache_v_l0", "cells": [place, place]}));
}

/// Qwen2.5-VL masks its windows with the lowest f32, which flash attention turns into -inf in f16.
#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_no_familys_masks_raise_an_alarm() {
    let sandbox = beside_the_rig();
    // That one has no attention, and is newer than the rig's build.
    for family in FAMILIES.into_iter().filter(|&family| family != "gemma4_unified") {
        oracle("to_gguf.py", &[text(&fixture("tiny").join(family)), text(&sandbox.path(family))]);
        for flash in ["on", "off"] {
            let command = format!(
                "rig/llama.cpp/bin/llama-mtmd-cli -m {family}/text.gguf --mmproj {family}/mmproj.gguf -fa {flash} \
                 --image red-circle.png -p hi -n 1 --chat-template vicuna"
            );
            let cell =
                Ran::of(trace(&sandbox, "", &command).env_remove("MTMD_BACKEND_DEVICE")).json()["cells"][0].take();
            assert_eq!(fault(&cell, 0), &Value::Null, "{family} with -fa {flash}");
            let products = cell["steps"][0]["trace"]["products"].as_array().unwrap();
            let is_in_the_tower = |product: &&Value| {
                ["v.", "mm."].iter().any(|start| product["weight"].as_str().unwrap().starts_with(start))
            };
            assert!(products.iter().filter(is_in_the_tower).count() > 6, "{family}: {cell:#}");
            assert!(
                products.iter().all(|product| is_in_the_tower(&product) == (product["part"] == "vision")),
                "{family}"
            );
        }
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_healthy_model_raises_no_alarm_with_flash_attention_and_a_quantized_cache() {
    let sandbox = beside_the_rig();
    let server = format!("{SERVER} -m rig/model/text-f32.gguf --mmproj rig/planted/mmproj-f16.gguf -fa on -ctk q8_0");
    let cell = cell_of(&mut trace(&sandbox, "page.png --max-tokens 6", &server), 0);
    assert_eq!(cell["pattern"], "HHH");
    assert_unchanged_by_tracing(&cell);
    let parts: Vec<&Value> = ["v.patch_embd.weight", "mm.model.fc.weight", "blk.0.attn_q.weight"]
        .map(|weight| &product(&cell, 1, weight)["part"])
        .into();
    assert_eq!(parts, ["vision", "vision", "language"]);
    sandbox.run("report out --format markdown").says("No node went non-finite and no product was clamped");
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_memory_stays_flat_over_ten_thousand_tokens() {
    let sandbox = beside_the_rig();
    oracle("tiny_text_models.py", &[text(&sandbox.path(""))]);
    // The peak resident sizes of the program and of vdiag, which is the shell's parent, in kB.
    let peaks = |tokens: u32| {
        let script = format!(
            "/usr/bin/time -f %M -o program.txt {COMPLETION} -m mamba.gguf -p a -t 1 --ignore-eos -n {tokens} >/dev/null
             [ -z \"$VDIAG_TRACE_SOCKET\" ] || {{ cat program.txt; grep VmHWM /proc/$PPID/status; }} >peaks.txt"
        );
        let cell = cell_of(trace(&sandbox, "", "/bin/sh -c").arg(script), 0);
        assert!(number(&cell["steps"][0]["trace"]["graphs"]) >= f64::from(tokens));
        let text = String::from_utf8(sandbox.read("peaks.txt")).unwrap();
        <[f64; 2]>::try_from(text.split_whitespace().flat_map(str::parse).collect::<Vec<_>>()).unwrap()
    };
    for (short, long) in peaks(500).into_iter().zip(peaks(10_000)) {
        println!("{short} kB after 500 tokens, and {long} kB after 10,000");
        assert!(long < short + 3000.0, "{short} kB grew to {long} kB");
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_traced_peaks_agree_with_activations_on_twenty_images() {
    let sandbox = beside_the_rig();
    let mut images = ["page.png", "red-circle.png", "checks.png", "a.png"].map(String::from).to_vec();
    for (kind, cell) in
        ["checker", "stripes", "rings", "noise"].iter().flat_map(|kind| [5, 14, 40, 90].map(|cell| (kind, cell)))
    {
        images.push(format!("{kind}-{cell}.png"));
        sandbox
            .run(&format!("pattern {kind} --cell {cell} --size {}x400 -o {kind}-{cell}.png", 300 + 3 * cell))
            .exits(0);
    }
    let mmproj = "rig/planted/mmproj-f16.gguf";
    let start: Vec<String> = format!("{SERVER} -m rig/model/text-f32.gguf --mmproj {mmproj} -fa off --port {{port}}")
        .split(' ')
        .map(Into::into)
        .collect();
    let names: String = images.iter().map(|name| format!("{name:?} = {name:?}\n")).collect();
    let matrix = format!(
        "sequence = {images:?}\nrequest.max_tokens = 1\n[images]\n{names}[server]\nstart = {start:?}
         url = '127.0.0.1:{{port}}'\nenv.MTMD_BACKEND_DEVICE = 'BLAS'\ntrace = true"
    );
    sandbox.write("m.toml", matrix);
    let traced = cell_of(&mut sandbox.command("matrix m.toml --json"), 0);
    let line =
        format!("activations {} -m {mmproj} --engine llama.cpp-b9222 --emulate x86 --compute f32", images.join(" "));
    let predicted = sandbox.run(&format!("{line} --json")).exits(0).json();

    let in_a_block = [
        ("attn_q", "attn.q"),
        ("attn_k", "attn.k"),
        ("attn_v", "attn.v"),
        ("attn_out", "attn.out"),
        ("ffn_up", "mlp.up"),
        ("ffn_down", "mlp.down"),
    ];
    let mut pairs = vec![
        ("v.patch_embd.weight".to_owned(), "patch_embed".to_owned()),
        ("mm.model.fc.weight".into(), "projector.0".into()),
    ];
    for block in 0..12 {
        pairs.extend(
            in_a_block
                .map(|(weight, gemm)| (format!("v.blk.{block}.{weight}.weight"), format!("blocks.{block}.{gemm}"))),
        );
    }
    let mut worst = 0f64;
    for (index, image) in images.iter().enumerate() {
        for (weight, gemm) in &pairs {
            let ours = named(&predicted["images"][index]["lanes"]["f32"]["gemms"], gemm);
            for peak in ["input_max", "output_max"] {
                let error = (number(&product(&traced, index, weight)[peak]) / number(&ours[peak]) - 1.0).abs();
                assert!(error < 0.01, "{peak} of {weight} is off by {error} for {image}");
                worst = worst.max(error);
            }
        }
    }
    println!("{} peaks, the worst off by {worst:.1e}", 2 * images.len() * pairs.len());
}
