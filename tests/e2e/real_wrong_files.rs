//! Where `compare` places a converter's mistake on a real llama-server: against a sound run, and against the original.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::traced::{SERVER, assert_has, beside_the_rig, quantize};
use crate::support::{FAMILIES, Ran, SMOLVLM, Sandbox, fixture, number, oracle, rig, text};

const SOUND: &str = "rig/model/text-f32.gguf";
const EPSILON: &str = "llama.attention.layer_norm_rms_epsilon";
const CLIPS_MEAN: &str = "clip.vision.image_mean=0.481,0.458,0.408 clip.vision.image_std=0.269,0.261,0.276";

fn miswrite(sandbox: &Sandbox, from: &str, to: &str, mistakes: &str) {
    let paths = [from, to].map(|name| sandbox.path(name));
    oracle("miswrite.py", &Vec::from_iter(paths.iter().map(|path| text(path)).chain(mistakes.split_whitespace())));
}

/// Gives the one reference.
fn compare(sandbox: &Sandbox, options: &[&str], server: &str) -> Value {
    let mut command = sandbox.command("compare --json -o out --max-tokens 2");
    command.args(options).arg("--").args(server.split_whitespace()).env("GGML_VK_VISIBLE_DEVICES", "");
    if server.starts_with(SERVER) {
        command.env("MTMD_BACKEND_DEVICE", "BLAS");
    }
    Ran::of(&mut command).json()["references"][0].take()
}

fn against_a_sound_run(sandbox: &Sandbox, arguments: &str) -> Value {
    compare(sandbox, &["--against-command", &format!("{SERVER} -m {SOUND}")], &format!("{SERVER} {arguments}"))
}

/// Each as its kind and its name, the gravest first.
fn departures(reference: &Value) -> Vec<String> {
    let in_words =
        |one: &Value| Vec::from_iter([&one["kind"], &one["name"]].into_iter().flat_map(Value::as_str)).join(" ");
    reference["departures"].as_array().unwrap().iter().map(in_words).collect()
}

#[test]
#[ignore = "needs matrices/rig/prepare, SmolVLM from the hub, and the gguf package in VDIAG_TEST_PYTHON"]
fn every_mistake_in_both_files_is_placed_against_the_original() {
    let sandbox = beside_the_rig();
    let in_tensors = "swapped:blk.7.ffn_gate:blk.7.ffn_up transposed:blk.7.attn_output unpermuted:blk.7.attn_q damaged:blk.7.ffn_down";
    miswrite(&sandbox, SOUND, "text.gguf", &format!("{in_tensors} {EPSILON}=1e-6"));
    let in_settings = format!("clip.use_gelu=0 clip.vision.attention.layer_norm_epsilon=1e-5 {CLIPS_MEAN}");
    miswrite(&sandbox, "rig/model-512/mmproj-f32.gguf", "mmproj.gguf", &in_settings);

    let server = format!("{SERVER} -m text.gguf --mmproj mmproj.gguf");
    let reference = compare(&sandbox, &["--prompt", "Hello", "--against-model", SMOLVLM], &server);
    let expected = [
        "normalisation",
        "setting activation",
        "setting norm epsilon",
        &format!("setting {EPSILON}"),
        "weights blk.7.attn_q.weight",
        "weights blk.7.attn_output.weight",
        "weights blk.7.ffn_gate.weight",
        "weights blk.7.ffn_up.weight",
        "weights blk.7.ffn_down.weight",
        "computation v.blk.0.ffn_down.weight",
        "filter",
        "size",
    ];
    assert_eq!(departures(&reference), expected);
    assert_has(&reference, json!({"kind": "model", "verdict": "differs", "grounds": "inside"}));
    assert_eq!(reference["first_divergence"]["stage"], "pixels");
    assert!(
        String::from_utf8(sandbox.read("out/report.html")).unwrap().contains("The error by block in the vision graph")
    );
    sandbox.run("report out --format markdown --redact").says("is quick GELU in the file, and GELU in the original");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_rope_base_and_a_template_are_placed_against_a_sound_run() {
    let sandbox = beside_the_rig();
    let reference = against_a_sound_run(&sandbox, &format!("-m {SOUND} --rope-freq-base 10000"));
    let expected =
        json!({"stage": "parameters", "part": "language", "name": "RoPE base", "values": ["10000", "100000"]});
    assert_has(&reference["first_divergence"], expected);
    let reference = against_a_sound_run(&sandbox, &format!("-m {SOUND} --chat-template chatml"));
    assert_has(&reference["first_divergence"], json!({"stage": "tokens", "name": "2", "values": null}));
}

#[test]
#[ignore = "needs matrices/rig/prepare, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_two_runs_part_at_each_wrong_tensor_and_nowhere_for_a_quantization() {
    let sandbox = beside_the_rig();
    let at_the_output_of = |weight: &str| json!({"stage": "output", "weight": format!("blk.7.{weight}.weight")});
    for (mistake, expected) in [
        ("swapped:blk.7.ffn_gate:blk.7.ffn_up", at_the_output_of("ffn_gate")),
        ("transposed:blk.7.attn_output", at_the_output_of("attn_output")),
        ("unpermuted:blk.7.attn_q", at_the_output_of("attn_q")),
        ("damaged:blk.7.ffn_down", at_the_output_of("ffn_down")),
        (&format!("{EPSILON}=1e-6"), json!({"stage": "parameters", "name": "norm epsilon"})),
    ] {
        miswrite(&sandbox, SOUND, "text.gguf", mistake);
        let reference = against_a_sound_run(&sandbox, "-m text.gguf");
        assert_has(&reference["first_divergence"], expected);
        assert_eq!(reference["verdict"], "differs", "{mistake}");
    }
    quantize(&sandbox, SOUND, "q4.gguf", "Q4_K_M");
    let reference = against_a_sound_run(&sandbox, "-m q4.gguf");
    assert!(
        reference["first_divergence"].is_null() && reference["verdict"] != "differs",
        "{}",
        reference["first_divergence"]
    );
    assert_eq!(reference["by_block"][0]["errors"].as_array().unwrap().len(), 32);
}

#[test]
#[ignore = "needs matrices/rig/prepare, SmolVLM from the hub, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_damage_shows_under_a_quantization_and_in_any_part_and_a_draft_model_is_left_alone() {
    let sandbox = beside_the_rig();
    quantize(&sandbox, SOUND, "q4.gguf", "Q4_K_M");
    miswrite(&sandbox, "q4.gguf", "damaged.gguf", "damaged:blk.7.ffn_down");
    let against_the_original = |files| compare(&sandbox, &["--against-model", SMOLVLM], &format!("{SERVER} {files}"));
    assert_has(&against_the_original("-md damaged.gguf -m q4.gguf"), json!({"verdict": "same", "departures": []}));
    let mut split = Command::new(rig("llama.cpp/bin/llama-gguf-split"));
    Ran::of(split.args(["--split-max-tensors", "40", "damaged.gguf", "part"]).current_dir(sandbox.path(""))).exits(0);
    assert_eq!(departures(&against_the_original("-m part-00001-of-00007.gguf")), ["weights blk.7.ffn_down.weight"]);
}

#[test]
#[ignore = "needs matrices/rig/prepare, SmolVLM from the hub, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_the_bars_and_the_filter_of_b9222_are_sized_and_a_wrong_mean_ranks_above_them() {
    let sandbox = beside_the_rig();
    // Tiles of 512 under a longest edge of 1,024 keep the server's work small.
    miswrite(
        &sandbox,
        "rig/model-512/mmproj-f32.gguf",
        "mmproj.gguf",
        &format!("{CLIPS_MEAN} clip.vision.preproc_image_size=1024"),
    );
    sandbox.run("pattern enlarge page.png --size 640x244 -o wide.png").exits(0);
    let server = format!("{SERVER} -m {SOUND} --mmproj mmproj.gguf");
    let reference = compare(&sandbox, &["wide.png", "--against-model", SMOLVLM], &server);
    assert_eq!(departures(&reference), ["normalisation", "fit", "filter", "size"]);
    let [bars, filter] = [1, 2].map(|index| &reference["departures"][index]);
    assert_eq!(bars["values"], json!(["bars", "stretching"]));
    assert!(number(&bars["effect"]) > number(&filter["effect"]) && number(&filter["effect"]) > 0.01, "{bars} {filter}");
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp, and the gguf package in VDIAG_TEST_PYTHON"]
fn slow_each_familys_encoder_agrees_with_its_original_block_by_block() {
    let sandbox = beside_the_rig();
    sandbox.run("pattern enlarge a.png --size 130x100 -o small.png").exits(0);
    for family in FAMILIES {
        let original = fixture("tiny").join(family);
        oracle("to_gguf.py", &[text(&original), text(&sandbox.path(family))]);
        let server = format!(
            "rig/llama.cpp-1.0/bin/llama-server -c 4096 -m {family}/text.gguf --mmproj {family}/mmproj.gguf --no-jinja --chat-template vicuna"
        );
        let reference = compare(&sandbox, &["small.png", "--against-model", text(&original)], &server);
        // The language model has random weights.
        let is_a_fault = |one: &&Value| {
            one["part"] == "vision" && !["fit", "filter", "size"].contains(&one["kind"].as_str().unwrap())
        };
        let faults = Vec::from_iter(reference["departures"].as_array().unwrap().iter().filter(is_a_fault));
        let errors =
            Vec::from_iter(reference["by_block"][0]["errors"].as_array().into_iter().flatten().flat_map(Value::as_f64));
        println!("{family}: {errors:?} {faults:?}");
        if family == "llava" {
            // llama.cpp puts the class token after the patches, and so gives each the wrong position.
            assert!(faults.len() == 1 && faults[0]["kind"] == "computation");
        } else {
            assert!(faults.is_empty() && !errors.is_empty() && errors.iter().all(|&error| error < 0.01));
        }
    }
}
