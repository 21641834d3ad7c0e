//! The fault itself: verdicts, causes and exit statuses.

use ndarray::s;
use serde_json::{Value, json};

use crate::support::checkpoint::Tiny;
use crate::support::{SMOLVLM, Sandbox, named, number, read_json};

fn is_finite_throughout(image: &Value, lane: &str) -> bool {
    image["lanes"][lane]["stages"]
        .as_array()
        .unwrap()
        .iter()
        .all(|stage| stage["non_finite"] == 0 && stage["max_abs"].is_f64())
}

/// The `--scale` that takes a GEMM's largest output to `share` of the ceiling for `a.png`.
fn scale_to(sandbox: &Sandbox, gemm: &str, share: f64) -> String {
    let image = sandbox.measure("a.png --model qwen --compute f32", 0);
    format!("--scale {gemm}={}", share * 65_504.0 / number(&named(&image["lanes"]["f32"]["gemms"], gemm)["output_max"]))
}

#[test]
#[ignore = "needs the SmolVLM weights"]
fn slow_a_shifted_layer_of_real_smolvlm_overflows_for_some_images_only() {
    let sandbox = Sandbox::online();
    let line =
        format!("page.png red-circle.png checks.png --model {SMOLVLM} --no-split --scale blocks.11.mlp.down=128");
    sandbox
        .run(&format!("activations {line} -o out"))
        .exits(1)
        .says("OVERFLOWS (WHAT-IF)")
        .says("Largest absolute values at blocks.11.mlp,");
    let result = read_json(sandbox.path("out/result.json"));
    for (image, overflows) in result["images"].as_array().unwrap().iter().zip([true, false, false]) {
        assert_eq!(image["verdict"], if overflows { "overflows" } else { "marginal" });
        assert_eq!(is_finite_throughout(image, "f16"), !overflows);
        assert!(is_finite_throughout(image, "bf16") && is_finite_throughout(image, "f32"));
    }
    let first = &result["images"][0]["first_overflow"];
    assert_eq!(
        [&first["gemm"], &first["cause"], &first["every_order"]],
        [&json!("blocks.11.mlp.down"), &json!("output"), &json!(true)]
    );
}

#[test]
#[ignore = "needs the SmolVLM weights"]
fn slow_in_real_smolvlm_a_partial_sum_can_overflow_alone() {
    let image = Sandbox::online()
        .measure(&format!("page.png --model {SMOLVLM} --no-split --scale blocks.10.attn.out=30000"), 1);
    let first = &image["first_overflow"];
    assert!(first["gemm"] == "blocks.10.attn.out" && first["cause"] == "partial-sum", "{first}");
    assert!(
        image["lanes"]["f32"]["stages"].as_array().unwrap().iter().all(|stage| number(&stage["max_abs"]) < 65_504.0)
    );
}

#[test]
fn an_output_past_the_ceiling_overflows_in_f16_alone() {
    let sandbox = Sandbox::new();
    let line = format!("a.png --model qwen {}", scale_to(&sandbox, "blocks.1.mlp.down", 1.5));
    let image = sandbox.measure(&line, 1);
    let first = &image["first_overflow"];
    assert!(image["verdict"] == "overflows" && first["gemm"] == "blocks.1.mlp.down" && first["cause"] == "output");
    assert!(first["every_order"] == true && (number(&first["size"]) / 65_504.0 - 1.5).abs() < 0.02);
    assert_eq!(first["at"], named(&image["lanes"]["f32"]["stages"], "blocks.1.mlp")["at"]);
    let f16 = |stage| &named(&image["lanes"]["f16"]["stages"], stage)["max_abs"];
    assert!(f16("blocks.1.attn").is_f64() && f16("blocks.1.mlp") == "inf" && f16("output") == "nan");
    assert!(is_finite_throughout(&image, "bf16") && is_finite_throughout(&image, "f32"));

    let ran = sandbox
        .run(&format!("activations {line}"))
        .exits(1)
        .says("WHAT-IF: The weights of blocks.1.mlp.down are multiplied");
    ran.says("f16 first goes non-finite in blocks.1.mlp.down")
        .says("No summation order avoids it")
        .says("COMPUTE_TYPE=bf16");
}

/// Hidden units 0 and `twin` of block 2 are equal, and reach the output with huge weights of opposite sign.
fn with_cancelling_units(twin: usize) -> Tiny {
    let mut tiny = Tiny::qwen();
    for layer in ["gate_proj", "up_proj"] {
        for unit in [0, twin] {
            tiny.matrix(&format!("visual.blocks.2.mlp.{layer}.weight")).row_mut(unit).fill(0.0);
            tiny.tensor(&format!("visual.blocks.2.mlp.{layer}.bias"))[unit] = 32.0;
        }
    }
    let mut down = tiny.matrix("visual.blocks.2.mlp.down_proj.weight");
    down.slice_mut(s![.., 0..=twin;twin]).fill(0.0);
    (down[[5, 0]], down[[5, twin]]) = (80.0, -80.0);
    tiny
}

#[test]
fn a_partial_sum_overflows_where_hooks_see_nothing() {
    let sandbox = Sandbox::new();
    with_cancelling_units(40).save(&sandbox, "far");
    for lanes in ["f16,bf16,f32", "f16", "f32"] {
        let image = sandbox.measure(&format!("a.png --model far --compute {lanes}"), 1);
        let first = &image["first_overflow"];
        assert!(
            first["gemm"] == "blocks.2.mlp.down" && first["cause"] == "partial-sum" && first["every_order"] == false
        );
        assert!(
            first["at"]["channel"] == 5 && number(&first["result"]) < 100.0 && number(&first["size"]) > 81_900.0,
            "{first}"
        );
    }
    let image = sandbox.measure("a.png --model far", 1);
    assert!(image["lanes"]["f32"]["stages"].as_array().unwrap().iter().all(|stage| number(&stage["max_abs"]) < 100.0));
    assert!(!is_finite_throughout(&image, "f16"));
    sandbox.run("activations a.png --model far").says("would fit. Hooks on a module's output cannot see this");
}

#[test]
fn the_architecture_decides_which_terms_cancel_in_time() {
    let sandbox = Sandbox::new();
    with_cancelling_units(6).save(&sandbox, "6");
    with_cancelling_units(12).save(&sandbox, "12");
    for (gpu, block) in [("volta", 4), ("turing", 8), ("ampere", 8), ("ada", 8), ("hopper", 16), ("blackwell", 16)] {
        for twin in [6, 12] {
            let image = sandbox.measure(&format!("a.png --model {twin} --emulate {gpu}"), i32::from(twin >= block));
            let status = &named(&image["headroom"], "blocks.2.mlp.down")["status"];
            let want = if twin >= block { ["overflows", "overflows"] } else { ["marginal", "depends-on-order"] };
            assert_eq!([&image["verdict"], status], want, "{gpu}, {twin}");
        }
    }
}

#[test]
fn an_input_or_a_weight_can_be_what_does_not_fit() {
    let sandbox = Sandbox::new();
    let line = "a.png --model qwen --scale blocks.0.mlp.gate=500 --scale blocks.0.mlp.up=500";
    let first = sandbox.measure(line, 1)["first_overflow"].take();
    assert!(first["gemm"] == "blocks.0.mlp.down" && first["cause"] == "input" && first["every_order"] == true);
    let advice = sandbox.run(&format!("activations {line}")).stdout;
    assert!(!advice.contains("x86"), "a CPU rounds its inputs to f16 too");
    assert_eq!(sandbox.measure("a.png --model smol --scale projector.0=1e7", 1)["first_overflow"]["cause"], "weight");
}

#[test]
fn the_f32_lane_lists_the_overflows_that_the_first_one_hides() {
    let sandbox = Sandbox::new();
    let image = sandbox.measure("a.png --model qwen --scale blocks.0.attn.out=4e4 --scale projector.1=1e5", 1);
    let headroom = image["headroom"].as_array().unwrap();
    let overflowing: Vec<_> =
        headroom.iter().filter(|gemm| gemm["status"] == "overflows").map(|gemm| &gemm["gemm"]).collect();
    assert_eq!(overflowing, ["blocks.0.attn.out", "projector.1"]);
    assert_eq!(image["first_overflow"]["gemm"], "blocks.0.attn.out");
}

#[test]
fn the_margin_and_fail_on_decide_the_verdict_and_status() {
    let sandbox = Sandbox::new();
    let line = format!("a.png --model qwen {}", scale_to(&sandbox, "blocks.2.mlp.down", 0.3));
    for lanes in ["f16,bf16,f32", "f16", "f32"] {
        let verdict = |flags: &str, status| {
            sandbox.measure(&format!("{line} --compute {lanes} {flags}"), status)["verdict"].take()
        };
        assert_eq!(verdict("--fail-on marginal", 0), "safe");
        assert_eq!(verdict("--margin 0.25", 0), "marginal");
        assert_eq!(verdict("--margin 0.25 --fail-on marginal", 1), "marginal");
    }
}

#[test]
fn what_was_not_judged_in_f16_is_not_healthy() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.measure("a.png --model qwen --compute bf16", 125)["verdict"], Value::Null);
    sandbox
        .run("activations a.png --model qwen --compute bf16")
        .exits(125)
        .says("NO VERDICT: Nothing was judged in f16");
}

#[test]
fn exact_emulates_every_row_and_the_default_only_those_at_risk() {
    let sandbox = Sandbox::new();
    let line = format!("a.png --model qwen {}", scale_to(&sandbox, "blocks.2.mlp.down", 0.9));
    let exact_rows = |flags: &str| -> Vec<(String, bool)> {
        let image = sandbox.measure(&format!("{line} {flags}"), 0);
        let gemms =
            image["lanes"]["f16"]["gemms"].as_array().unwrap().iter().filter(|gemm| gemm["in_f16"]["exact_rows"] != 0);
        gemms
            .map(|gemm| (gemm["name"].as_str().unwrap().into(), gemm["in_f16"]["exact_rows"] == gemm["shape"][0]))
            .collect()
    };
    assert_eq!(exact_rows("").iter().map(|gemm| gemm.0.as_str()).collect::<Vec<_>>(), ["blocks.2.mlp.down"]);
    assert_eq!(exact_rows("--exact").iter().filter(|gemm| gemm.1).count(), 24);
}

#[test]
fn the_hottest_patch_lies_where_the_image_differs() {
    let sandbox = Sandbox::new();
    let mut pixels = vdiag_image::RgbImage::from_pixel(528, 352, [128; 3].into());
    (400..412).flat_map(|x| (292..304).map(move |y| (x, y))).for_each(|at| pixels[at] = [255, 0, 255].into());
    pixels.save(sandbox.path("spot.png")).unwrap();
    for model in ["qwen", "smol"] {
        let image = sandbox.measure(&format!("spot.png --model {model} --scale patch_embed=1000"), 0);
        assert_eq!(image["hottest"]["gemm"], "patch_embed");
        let [x, y, width, height] =
            ["x", "y", "width", "height"].map(|key| number(&image["hottest"]["patches"][0][key]));
        assert!(width < 30.0 && x < 412.0 && x + width > 400.0 && y < 304.0 && y + height > 292.0, "{model}: {x}, {y}");
    }
}
