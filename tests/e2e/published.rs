//! Checkpoints as they are published: with an adapter, quantized, in MLX's layout, or split.

use std::process::Command;

use ndarray::{ArrayD, Ix2};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::{FAMILIES, Sandbox, fixture, number, oracle, rig, text};

/// Every stage's peak must be the same but for the order of f32 sums.
#[track_caller]
fn assert_same_tower(sandbox: &Sandbox, model: &str, plain: &str) {
    let [found, wanted] = [model, plain].map(|model| {
        let result =
            sandbox.run(&format!("activations a.png -m {model} -e reference --compute f32 --json")).exits(0).json();
        assert_eq!(result["model"]["unused_tensors"], json!([]), "{model}");
        let stages = result["images"][0]["lanes"]["f32"]["stages"].as_array().unwrap();
        stages.iter().map(|stage| number(&stage["max_abs"])).collect::<Vec<_>>()
    });
    assert_eq!(found.len(), wanted.len());
    assert!(
        found.iter().zip(&wanted).all(|(found, wanted)| (found / wanted - 1.0).abs() < 1e-4),
        "{model}: {found:?} {wanted:?}"
    );
}

#[test]
#[ignore = "needs Python with peft, compressed-tensors and mlx-vlm"]
fn slow_what_peft_compressed_tensors_and_mlx_write_is_read_as_they_read_it() {
    let sandbox = Sandbox::new();
    // mlx-vlm cannot build so small a Gemma 3.
    let others: Vec<&str> = FAMILIES.into_iter().filter(|family| !["qwen2_5_vl", "gemma3"].contains(family)).collect();
    let families = [&["qwen2_5_vl"], &others[..]].concat();
    let folders: Vec<_> =
        [sandbox.path("")].into_iter().chain(families.iter().map(|family| fixture("tiny").join(family))).collect();
    oracle("published.py", &folders.iter().map(|folder| text(folder)).collect::<Vec<_>>());

    let kinds = ["lora", "rslora", "dora", "fp8-tensor", "fp8-channel", "fp8-block", "int8"];
    let in_mlx = families.iter().flat_map(|family| [format!("{family}/mlx"), format!("{family}/mlx-3bit")]);
    for model in kinds.map(|kind| format!("qwen2_5_vl/{kind}")).into_iter().chain(in_mlx) {
        assert_same_tower(&sandbox, &model, &format!("{model}.plain"));
    }
}

const ADAPTED: &str = "base_model.model.model.visual.blocks.2.mlp.down_proj";

fn save_adapter(sandbox: &Sandbox, config: Value, [down, up]: [ArrayD<f32>; 2]) {
    let tensors = [(format!("{ADAPTED}.lora_A.weight"), down), (format!("{ADAPTED}.lora_B.weight"), up)].into();
    let files = Tiny { tensors, stored_as: Dtype::F32, ..Tiny::qwen() }.files();
    sandbox.write("adapter/adapter_model.safetensors", &files["model.safetensors"]);
    sandbox.write("adapter/adapter_config.json", config.to_string());
}

#[test]
fn an_adapter_is_merged_into_its_base_and_can_make_it_overflow() {
    let sandbox = Sandbox::new();
    let parts = [[2, 68], [32, 2]]
        .map(|shape| ArrayD::from_shape_fn(&shape[..], |at| ((at[0] * 7 + at[1] * 3) % 5) as f32 - 2.0));
    let config = |alpha: f32, base: &str| json!({"peft_type": "LORA", "r": 2, "lora_alpha": alpha, "base_model_name_or_path": base});
    let mut merged = Tiny { stored_as: Dtype::F32, ..Tiny::qwen() };
    let [down, up] = parts.clone().map(|part| part.into_dimensionality::<Ix2>().unwrap());
    merged.matrix("visual.blocks.2.mlp.down_proj.weight").scaled_add(3.0 / 2.0, &up.dot(&down));
    merged.save(&sandbox, "merged");

    save_adapter(&sandbox, config(3.0, "qwen"), parts.clone());
    assert_same_tower(&sandbox, "adapter", "merged");
    save_adapter(&sandbox, config(3.0, "/elsewhere/base"), parts.clone());
    sandbox.run("activations a.png -m adapter").fails(2, "BASE+");
    assert_same_tower(&sandbox, "qwen+adapter", "merged");
    save_adapter(&sandbox, config(30_000.0, "qwen"), parts.clone());
    assert_eq!(sandbox.measure("a.png -m adapter", 1)["first_overflow"]["gemm"], "blocks.2.mlp.down");

    save_adapter(&sandbox, json!({"peft_type": "IA3"}), parts.clone());
    sandbox.run("activations a.png -m qwen+adapter").fails(2, "IA3");
    save_adapter(&sandbox, config(3.0, "qwen"), [parts[0].clone(), ArrayD::zeros(vec![31, 2])]);
    sandbox.run("activations a.png -m adapter").fails(2, "lora_B.weight");
}

#[test]
fn a_quantized_language_model_does_not_matter_and_a_tower_in_another_method_is_refused_by_name() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::qwen());
    tiny.config["quantization_config"] =
        json!({"quant_method": "awq", "bits": 4, "modules_to_not_convert": ["visual"]});
    tiny.tensors.insert("model.layers.0.mlp.up_proj.qweight".into(), ArrayD::zeros(vec![24, 1]));
    tiny.save(&sandbox, "awq");
    assert_same_tower(&sandbox, "awq", "qwen");

    tiny.tensors.insert("visual.blocks.0.mlp.up_proj.qweight".into(), ArrayD::zeros(vec![32, 1]));
    tiny.save(&sandbox, "awq");
    sandbox.run("activations a.png -m awq").fails(2, "AWQ or GPTQ");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_file_that_llama_cpp_has_split_is_read_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("whole.gguf", Gguf::mmproj(&Tiny::qwen()).bytes());
    let mut split = Command::new(rig("llama.cpp/bin/llama-gguf-split"));
    let output =
        split.args(["--split-max-tensors", "20", "whole.gguf", "part"]).current_dir(sandbox.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    for part in ["part-00001-of-00003.gguf", "part-00003-of-00003.gguf"] {
        assert_same_tower(&sandbox, part, "whole.gguf");
    }
    sandbox.run("repair a.png -m part-00001-of-00003.gguf -o fixed.gguf").fails(2, "llama-gguf-split --merge");
    std::fs::remove_file(sandbox.path("part-00002-of-00003.gguf")).unwrap();
    sandbox.run("activations a.png -m part-00001-of-00003.gguf").fails(2, "part-00002-of-00003.gguf");
}
