//! Ordinary variations of a checkpoint folder give the same result.

use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::checkpoint::Tiny;

fn outcome(sandbox: &Sandbox, model: &str) -> (Value, Value) {
    let mut result =
        sandbox.run(&format!("activations page.png --max-pixels 40000 --model {model} --json")).exits(0).json();
    (result["images"][0]["lanes"]["f16"]["stages"].take(), result["model"]["sha256"].take())
}

#[test]
fn the_stored_type_does_not_matter() {
    let sandbox = Sandbox::new();
    let mut tiny = Tiny::qwen();
    // Below this size a bf16 value may not fit in f16.
    tiny.tensors.values_mut().flatten().filter(|x| x.abs() < 1e-4).for_each(|x| *x = 0.0);
    let [bf16, f16, f32] = [Dtype::BF16, Dtype::F16, Dtype::F32].map(|stored_as| {
        Tiny { stored_as, ..tiny.clone() }.save(&sandbox, "model");
        outcome(&sandbox, "model")
    });
    assert!(bf16.0 == f16.0 && bf16.0 == f32.0);
    assert!(bf16.1 != f16.1 && bf16.1 != f32.1, "the hash tells the files apart");
}

#[test]
fn shards_prefixes_and_older_keys_do_not_matter() {
    let sandbox = Sandbox::new();
    Tiny { sharded: true, ..Tiny::qwen() }.save(&sandbox, "sharded");
    std::fs::remove_file(sandbox.path("sharded/text.safetensors")).unwrap();

    let mut prefixed = Tiny::qwen();
    prefixed.tensors =
        prefixed.tensors.into_iter().map(|(name, x)| (name.replace("visual.", "model.visual."), x)).collect();
    prefixed.save(&sandbox, "prefixed");

    let mut older = Tiny::qwen();
    older.config = json!({"model_type": "qwen2_5_vl", "hidden_size": 24, "rope_theta": 1e6, "vision_config": {
        "depth": 3, "hidden_size": 32, "intermediate_size": 68, "num_heads": 2, "in_chans": 3, "out_hidden_size": 24,
        "spatial_patch_size": 14, "fullatt_block_indexes": [1]}});
    older.preprocessor =
        json!({"min_pixels": 3136, "max_pixels": 12845056, "image_processor_type": "Qwen2_5_VLImageProcessor"});
    older.save(&sandbox, "older");
    sandbox.write("older/config.json", format!("\u{FEFF}{:#}", older.config).replace('\n', "\r\n"));

    Tiny::qwen().save(&sandbox, "nested");
    std::fs::remove_file(sandbox.path("nested/preprocessor_config.json")).unwrap();
    sandbox.write("nested/processor_config.json", json!({"image_processor": Tiny::qwen().preprocessor}).to_string());

    let plain = outcome(&sandbox, "qwen");
    for model in ["sharded", "prefixed", "older", "nested", "qwen/", "qwen/model.safetensors", "qwen/config.json"] {
        assert!(outcome(&sandbox, model) == plain, "{model}");
    }
}

#[test]
fn smolvlm_is_idefics3_by_another_name() {
    let sandbox = Sandbox::new();
    let mut tiny = Tiny::of("idefics3");
    tiny.config["model_type"] = json!("smolvlm");
    tiny.save(&sandbox, "renamed");
    assert!(outcome(&sandbox, "renamed") == outcome(&sandbox, "smol"));
}
