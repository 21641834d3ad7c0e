//! Where each engine, lane and stored type rounds, shown with faults planted in a tiny tower.

use serde_json::Value;

use crate::support::checkpoint::Tiny;
use crate::support::gguf::{BF16, F32, Gguf, Q8_0};
use crate::support::{Sandbox, named, number, oracle, text};

/// The verdict, and the place and cause of any overflow. The f32 lane alone must say the same as `lane`.
#[track_caller]
fn judged(sandbox: &Sandbox, line: &str) -> String {
    let [whole, alone] = ["", "--compute f32"].map(|lanes| {
        let lanes = if line.contains("--compute") { "" } else { lanes };
        let image = &sandbox.run(&format!("activations a.png {line} {lanes} --json")).json()["images"][0];
        let overflow =
            [&image["first_overflow"], &image["contained"]].into_iter().find(|overflow| overflow.is_object());
        let words =
            [&image["verdict"]].into_iter().chain(overflow.into_iter().flat_map(|at| [&at["gemm"], &at["cause"]]));
        Vec::from_iter(words.map(|word| word.as_str().unwrap())).join(" ")
    });
    assert_eq!(whole, alone, "{line}");
    whole
}

/// A GEMM's result passes the ceiling.
fn large_output(block: usize) -> Tiny {
    Tiny::scaled(&[(&format!("visual.blocks.{block}.mlp.down_proj.weight"), 32768.0)])
}

/// A GEMM's input does, although each of its two factors fits.
fn large_input() -> Tiny {
    Tiny::scaled(&[
        ("visual.blocks.1.mlp.up_proj", 256.0),
        ("visual.blocks.1.mlp.gate_proj", 256.0),
        ("visual.blocks.1.mlp.down_proj.weight", 1.0 / 256.0),
    ])
}

/// Only the residual stream does, as the sum of two biases.
fn large_stream() -> Tiny {
    let mut tiny = Tiny::qwen();
    ["attn.proj", "mlp.down_proj"]
        .iter()
        .for_each(|gemm| tiny.tensor(&format!("visual.blocks.1.{gemm}.bias"))[[3]] = 40960.0);
    tiny
}

#[test]
fn each_engine_overflows_where_it_rounds() {
    let sandbox = Sandbox::new();
    // The sample image is too small for the sizes of Ollama's own engine.
    sandbox.write("old.toml", "based_on = 'ollama-0.24'\npixels.rounding = 'mtmd'");
    let models = [large_output(1), large_output(2), large_input(), large_stream()];
    ["output", "last", "input", "stream"].iter().zip(models).for_each(|(name, tiny)| tiny.save(&sandbox, name));
    for (line, expected) in [
        ("-m output -e llama.cpp", "overflows blocks.1.mlp.down output"),
        ("-m output -e llama.cpp --emulate volta", "safe"),
        ("-m output -e old.toml --emulate volta", "overflows blocks.1.mlp.down output"),
        ("-m output -e llama.cpp --emulate x86", "safe"),
        ("-m output --emulate x86", "safe"),
        ("-m output -e transformers", "overflows blocks.1.mlp.down output"),
        ("-m output -e vllm", "overflows blocks.1.mlp.down output"),
        ("-m last -e transformers", "overflows blocks.2.mlp.down output"),
        ("-m last -e vllm", "overflows blocks.2.mlp.down output"),
        ("-m input -e llama.cpp --emulate x86", "safe"),
        ("-m input -e llama.cpp-0.6 --emulate x86", "overflows blocks.1.mlp.down input"),
        ("-m input -e llama.cpp --emulate volta", "overflows blocks.1.mlp.down input"),
        ("-m input -e transformers", "overflows blocks.1.mlp.down input"),
        ("-m stream -e llama.cpp", "safe"),
        ("-m stream -e transformers", "overflows blocks.1.mlp.residual stored"),
        ("-m stream -e vllm", "overflows blocks.1.mlp.residual stored"),
        ("-m qwen --emulate x86 --scale projector.1=1e6", "overflows projector.1 weight"),
        ("-m output --compute f16-acc32", "safe"),
        ("-m output -e transformers --compute f16-acc32", "overflows blocks.1.mlp.down output"),
        ("-m input --compute f16-acc32,tf32", "overflows blocks.1.mlp.down input"),
    ] {
        assert_eq!(judged(&sandbox, line), expected, "{line}");
    }
    sandbox.run("activations a.png -m last -e vllm").exits(1).says("overflows f16, but the engine clamps the result");
    let clamped = sandbox.measure("a.png -m last -e vllm", 1);
    assert_eq!(named(&clamped["lanes"]["f16"]["stages"], "blocks.2")["max_abs"], 64_504.0);
    sandbox
        .run("activations a.png -m stream -e vllm")
        .exits(1)
        .says("this engine keeps it in f16")
        .says("--dtype bfloat16");
}

#[test]
#[ignore = "needs Python with transformers"]
fn slow_the_f16_lane_goes_non_finite_where_pytorch_does() {
    let sandbox = Sandbox::new();
    let mut spoilt = 0;
    for tiny in [Tiny::qwen(), large_output(2), large_input(), large_stream()] {
        tiny.save(&sandbox, "model");
        let paths = [sandbox.path("model"), sandbox.path("a.png")];
        let real = oracle("hooks.py", &[text(&paths[0]), text(&paths[1]), "--dtype", "float16"]);
        let real: Value = serde_json::from_str(&real).unwrap();
        let image = sandbox.run("activations a.png -m model -e transformers --json").json()["images"][0].take();
        for (name, peak) in real["stages"].as_object().unwrap() {
            let ours = named(&image["lanes"]["f16"]["stages"], name)["max_abs"].as_f64();
            assert_eq!(ours.is_some(), peak.is_number(), "{name}");
            assert!(ours.is_none_or(|ours| (ours / number(peak) - 1.0).abs() < 0.01), "{name}");
        }
        spoilt += usize::from(image["verdict"] == "overflows");
    }
    assert_eq!(spoilt, 3);
}

#[test]
fn the_stored_type_decides_the_default_path() {
    const DOWN: &str = "v.blk.1.ffn_down.weight";
    let (sandbox, f16) = (Sandbox::new(), Gguf::mmproj(&large_output(1)));
    for (name, file) in
        [("f32", f16.clone().storing(DOWN, F32)), ("bf16", f16.clone().storing(DOWN, BF16)), ("f16", f16)]
    {
        sandbox.write(&format!("{name}.gguf"), file.bytes());
    }
    for (line, expected) in [
        ("-m f16.gguf", "overflows blocks.1.mlp.down output"),
        ("-m f32.gguf", "safe"),
        ("-m bf16.gguf -e ollama-0.24", "safe"),
        ("-m f32.gguf --compute f16-forced,f32", "overflows blocks.1.mlp.down output"),
        ("-m f32.gguf -e transformers", "overflows blocks.1.mlp.down output"),
    ] {
        assert_eq!(judged(&sandbox, line), expected, "{line}");
    }
    for (line, arithmetic) in [("f32.gguf", "tf32"), ("f32.gguf --emulate turing", "f32"), ("bf16.gguf", "bf16")] {
        let image = sandbox.measure(&format!("a.png -m {line}"), 0);
        assert_eq!(named(&image["lanes"]["f16"]["gemms"], "blocks.1.mlp.down")["compute"], arithmetic);
        assert_eq!(named(&image["headroom"], "blocks.1.mlp.down")["status"], "wide");
    }
    let both = sandbox.run("activations a.png -m f32.gguf --compute f16,f16-forced").exits(0);
    both.says("This verdict is for the f16 lane alone. The f16-forced lane is non-finite from blocks.1.mlp on");
}

#[test]
fn newer_builds_run_an_f32_patch_kernel_in_f16() {
    let (sandbox, large) = (Sandbox::new(), Gguf::mmproj(&Tiny::scaled(&[("patch_embed", 65536.0)])));
    for (stored, name) in [(F32, "f32.gguf"), (BF16, "bf16.gguf")] {
        sandbox.write(
            name,
            large.clone().storing("v.patch_embd.weight", stored).storing("v.patch_embd.weight.1", stored).bytes(),
        );
    }
    assert_eq!(judged(&sandbox, "-m f32.gguf -e llama.cpp-b9222"), "safe");
    assert_eq!(judged(&sandbox, "-m f32.gguf -e llama.cpp"), "overflows patch_embed output");
    assert_eq!(judged(&sandbox, "-m bf16.gguf -e llama.cpp"), "safe");
}

#[test]
fn flash_attention_holds_keys_and_values_in_f16_whatever_the_weights() {
    let sandbox = Sandbox::new();
    let line = "-m qwen --emulate x86 --scale blocks.1.attn.v=40000 --scale blocks.1.attn.out=0.001";
    assert_eq!(judged(&sandbox, &format!("{line} -e llama.cpp")), "overflows blocks.1.attn.inputs stored");
    sandbox.run(&format!("activations a.png {line} -e llama.cpp")).exits(1).says("Turn flash attention off");

    // Only a GPU rounds the queries too.
    let mut tiny = Tiny::qwen();
    tiny.tensor("visual.blocks.1.attn.qkv.bias")[[0]] = 1e6;
    tiny.save(&sandbox, "query");
    assert_eq!(judged(&sandbox, "-m query -e llama.cpp"), "overflows blocks.1.attn.inputs stored");
    assert_eq!(judged(&sandbox, "-m query -e llama.cpp --emulate x86"), "safe");
}

#[test]
fn on_a_cpu_ggml_rounds_the_input_of_quick_gelu() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::of("qwen2_vl"));
    tiny.tensor("visual.blocks.1.mlp.fc1.bias")[[0]] = -1e5;
    tiny.save(&sandbox, "2");
    assert_eq!(judged(&sandbox, "-m 2 -e llama.cpp"), "safe");
    assert_eq!(judged(&sandbox, "-m 2 -e llama.cpp-0.6 --emulate x86"), "overflows blocks.1.mlp.activation stored");
    sandbox.run("activations a.png -m 2 -e llama.cpp-0.6 --emulate x86").exits(1).says("Run the tower on a GPU");
}

#[test]
fn a_large_input_of_a_quantized_gemm_is_never_called_safe() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::qwen());
    tiny.tensor("visual.blocks.1.attn.qkv.bias")[[70]] = 4096.0;
    sandbox.write("q8.gguf", Gguf::mmproj(&tiny).storing("v.blk.1.attn_out.weight", Q8_0).bytes());
    sandbox
        .run("activations a.png -m q8.gguf")
        .exits(0)
        .says("MARGINAL")
        .says("32 inputs in f16, which is not modelled");
}

#[test]
fn the_advice_names_only_variables_that_the_engine_has() {
    let sandbox = Sandbox::new();
    [("output", large_output(1)), ("input", large_input())].iter().for_each(|(name, tiny)| tiny.save(&sandbox, name));
    for (line, variables) in [
        ("output -e llama.cpp", &["GGML_CUDA_CUBLAS_COMPUTE_TYPE=bf16"][..]),
        ("output -e llama.cpp-b9222", &["GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F=1"]),
        ("input -e llama.cpp-b9222", &[]),
        ("output -e ollama-0.24", &[]),
    ] {
        let ran = sandbox.run(&format!("activations page.png --max-pixels 9000 -m {line}")).exits(1);
        assert_eq!(Vec::from_iter(ran.stdout.split('`').filter(|word| word.starts_with("GGML"))), variables, "{line}");
    }
}

#[test]
fn only_the_forced_lane_keeps_attention_scores_in_f16() {
    let sandbox = Sandbox::new();
    let line = "-m qwen --scale blocks.1.attn.q=200 --scale blocks.1.attn.k=200";
    assert_eq!(judged(&sandbox, line), "safe");
    assert_eq!(judged(&sandbox, &format!("{line} --compute f16-forced,f32")), "overflows blocks.1.attn.scores output");
    sandbox.run("activations a.png -m qwen --emulate x86 --compute f16-forced").fails(2, "x86 has no f16 accumulator");
}

#[test]
fn each_lane_is_as_precise_as_its_types() {
    let sandbox = Sandbox::new();
    let errors = |engine: &str| {
        let image =
            sandbox.measure(&format!("a.png -m qwen -e {engine} --compute f32,TF32,f16-acc32,f16,f16_forced,bf16"), 0);
        let error = |lane| number(&named(&image["lanes"][lane]["stages"], "output")["error"]);
        ["tf32", "f16-acc32", "f16", "f16-forced", "bf16"].map(error)
    };
    let ([tf32, acc32, f16, forced, bf16], in_pytorch) = (errors("reference"), errors("transformers"));
    assert!(
        1e-5 < tf32 && (acc32 / tf32 - 1.0).abs() < 0.1 && acc32 < f16 && f16 < bf16,
        "{tf32} {acc32} {f16} {bf16}"
    );
    assert!(forced != f16 && forced < bf16 && in_pytorch[2] > acc32 && in_pytorch[4] > bf16, "{forced} {in_pytorch:?}");
}

#[test]
fn an_overflow_in_a_deepstack_merger_spoils_the_answer_although_the_output_is_finite() {
    let sandbox = Sandbox::new();
    Tiny::of("qwen3_vl").save(&sandbox, "3");
    let line = "-m 3 --scale blocks.0.deepstack.down=40000";
    assert_eq!(judged(&sandbox, line), "overflows blocks.0.deepstack.down output");
    assert_eq!(
        named(&sandbox.measure(&format!("a.png {line}"), 1)["lanes"]["f16"]["stages"], "output")["non_finite"],
        0
    );
}

#[test]
fn older_ggml_rounds_the_result_of_a_bf16_gemm_on_a_gpu() {
    let sandbox = Sandbox::new();
    for (options, is_rounded) in [
        ("-e ollama-0.24", true),
        ("-e ollama-0.24 --emulate x86", false),
        ("-e llama.cpp-1.0", false),
        ("-e llama.cpp-1.0 --emulate rocm", true),
    ] {
        let result = sandbox.run(&format!("activations red-circle.png -m qwen --compute bf16 --json {options}")).json();
        let fits_bf16 =
            |gemm: &serde_json::Value| (number(&gemm["output_max"]) as f32).to_bits().is_multiple_of(1 << 16);
        let gemms = result["images"][0]["lanes"]["bf16"]["gemms"].as_array().unwrap();
        assert_eq!(gemms.iter().all(fits_bf16), is_rounded, "{options}");
    }
}
