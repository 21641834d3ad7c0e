//! Hardware other than NVIDIA's, and the places where the newer families overflow.

use serde_json::{Value, json};

use crate::support::checkpoint::Tiny;
use crate::support::gguf::{BF16, F32, Gguf};
use crate::support::{Sandbox, named, number, oracle, text};

const DOWN: &str = "v.blk.2.ffn_down.weight";

#[test]
fn each_backend_overflows_where_it_holds_f16() {
    let sandbox = Sandbox::new();
    let output = Gguf::mmproj(&Tiny::scaled(&[("blocks.2.mlp.down_proj.weight", 30_000.0)]));
    let input = Gguf::mmproj(&Tiny::scaled(&[
        ("blocks.2.mlp.up_proj", 300.0),
        ("blocks.2.mlp.gate_proj", 300.0),
        ("blocks.2.mlp.down_proj.weight", 1e-4),
    ]));
    // A letter for each of these: safe, marginal or overflows.
    let hardware = ["cpu", "p40", "t4", "vulkan", "metal", "rx7900xtx", "mi300x"];
    for (file, verdicts) in [
        (output.clone(), "ssoosos"),
        (output.storing(DOWN, F32), "sssssss"),
        (input.clone(), "ssooooo"),
        (input.clone().storing(DOWN, F32), "sssooss"),
        (input.storing(DOWN, BF16), "sssssss"),
    ] {
        sandbox.write("model.gguf", file.bytes());
        let verdict = |hardware| {
            sandbox.run(&format!("activations a.png -m model.gguf --emulate {hardware} --json")).json()["images"][0]["verdict"].as_str().unwrap()[..1].to_owned()
        };
        assert_eq!(hardware.map(verdict).concat(), verdicts);
    }
}

#[test]
fn vulkan_clamps_a_sum_and_gets_its_own_advice() {
    let sandbox = Sandbox::new();
    sandbox.write("hot.gguf", Gguf::mmproj(&Tiny::scaled(&[("blocks.2.mlp.down_proj.weight", 30_000.0)])).bytes());
    for lanes in ["f16,f32", "f32"] {
        let image = sandbox.measure(&format!("a.png -m hot.gguf --emulate vulkan --compute {lanes}"), 1);
        assert!(image["clamped"] == true && image["contained"]["gemm"] == "blocks.2.mlp.down", "{lanes}");
    }
    let ran = sandbox.run("activations a.png -m hot.gguf --emulate vulkan").exits(1);
    assert!(!ran.says("the clamped values are wrong").says("GGML_VK_DISABLE_F16").stdout.contains("CUDA"));
    let basis = |flags: &str| {
        sandbox.run(&format!("activations a.png -m hot.gguf {flags} --json")).json()["engines"][0]["basis"].take()
    };
    let cases = ["--emulate cpu", "--emulate metal", "--emulate vulkan -e llama.cpp-b9222", "-e reference"];
    assert_eq!(cases.map(basis), [json!("run"), json!("read"), json!("run"), Value::Null]);
    sandbox.run("trace --emulate metal -- true").fails(2, "vdiag activations --emulate metal");
}

/// Its last block writes values that fit in f16, and that no longer do once the pooler has enlarged them.
fn gemma4_with_a_hot_pooler(is_standardised: bool) -> Tiny {
    let mut tiny = Tiny::of("gemma4");
    let name = |ending: &str| Tiny::of("gemma4").tensors.into_keys().find(|name| name.ends_with(ending)).unwrap();
    *tiny.tensor(&name("vision_tower.encoder.layers.2.post_feedforward_layernorm.weight")) *= 8192.0;
    *tiny.tensor(&name("std_scale")) /= 4096.0;
    if !is_standardised {
        tiny.config["vision_config"]["standardize"] = json!(false);
        tiny.tensors.retain(|name, _| !name.contains(".std_"));
    }
    tiny
}

#[test]
fn gemma_4_overflows_in_its_pooler_where_that_runs_in_f16() {
    let sandbox = Sandbox::new();
    gemma4_with_a_hot_pooler(true).save(&sandbox, "standardised");
    gemma4_with_a_hot_pooler(false).save(&sandbox, "plain");
    for (model, engine, place) in [
        ("standardised", "transformers-5.5", json!("projector.pooled")),
        ("standardised", "mlx", json!("projector.pooled")),
        ("standardised", "transformers", Value::Null),
        ("plain", "transformers", json!("projector.input")),
        ("plain", "llama.cpp", Value::Null),
    ] {
        let image = sandbox.measure(&format!("a.png -m {model} -e {engine}"), i32::from(!place.is_null()));
        assert_eq!(image["first_overflow"]["gemm"], place, "{model} {engine}");
        assert!(number(&named(&image["lanes"]["f32"]["stages"], "projector.pooled")["max_abs"]) > 65_504.0);
    }
}

#[test]
#[ignore = "needs Python with transformers"]
fn slow_transformers_agrees_on_the_pooler() {
    let sandbox = Sandbox::new();
    for is_standardised in [true, false] {
        gemma4_with_a_hot_pooler(is_standardised).save(&sandbox, "model");
        let printed =
            oracle("hooks.py", &[text(&sandbox.path("model")), text(&sandbox.path("a.png")), "--dtype", "float16"]);
        let stages = &serde_json::from_str::<Value>(&printed).unwrap()["stages"];
        assert!(stages["blocks.2"].is_number() && stages["output"].is_number() == is_standardised, "{stages}");
    }
}

#[test]
fn a_clipped_linear_contains_its_own_overflow() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::of("gemma4"));
    let name = tiny
        .tensors
        .keys()
        .find(|name| name.ends_with("vision_tower.encoder.layers.1.mlp.down_proj.linear.weight"))
        .unwrap()
        .clone();
    *tiny.tensor(&name) *= 32_768.0;
    tiny.save(&sandbox, "clipped");
    let image = sandbox.measure("a.png -m clipped", 0);
    assert!(
        image["verdict"] == "marginal" && image["clamped"] == true && image["contained"]["gemm"] == "blocks.1.mlp.down"
    );

    tiny.tensor(&name.replace("linear.weight", "output_max")).fill(f32::INFINITY);
    tiny.save(&sandbox, "open");
    assert_eq!(sandbox.measure("a.png -m open", 1)["first_overflow"]["gemm"], "blocks.1.mlp.down");
    tiny.tensor(&name.replace("linear.weight", "input_min")).fill(9.0);
    tiny.save(&sandbox, "crossed");
    sandbox.run("activations a.png -m crossed").fails(2, "a lower limit of blocks.1.mlp.down");
}

#[test]
fn unscaled_attention_is_the_same_in_the_forced_lane() {
    let sandbox = Sandbox::new();
    Tiny::of("gemma4").save(&sandbox, "model");
    let image = sandbox.measure("a.png -m model --compute f16-forced,f32", 0);
    assert!(number(&named(&image["lanes"]["f16-forced"]["stages"], "blocks.0.attn")["error"]) < 0.02);
}

#[test]
fn a_tower_without_blocks_has_its_report() {
    let sandbox = Sandbox::new();
    Tiny::of("gemma4_unified").save(&sandbox, "model");
    sandbox
        .run("activations a.png page.png -m model --scale patch_embed=1e5")
        .exits(1)
        .says("first goes non-finite in patch_embed");
    sandbox.run("activations a.png -m model --scale blocks.0.mlp.down=2").fails(2, "it has patch_embed, projector.0");
}
