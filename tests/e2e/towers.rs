//! The f32 lane against transformers.

use std::path::Path;

use serde_json::Value;
use vdiag_checkpoint::Hub;
use vdiag_image::ImageFile;
use vdiag_record::Architecture;
use vdiag_tower::{Backend, Compute, Cpu, Model, Options};

use crate::support::{
    FAMILIES, Ran, SMOLVLM, Sandbox, assert_cases_match, assert_peaks_match, fixture, named, number, oracle, text,
};

const TOLERANCE: f64 = 1e-3;

/// Every value must be within the tolerance of the output's root mean square.
#[track_caller]
fn assert_output_matches(model: &str, image: &Path, expected: &Value) {
    let tower = Model::find(model, &Hub::from_env()).unwrap().load(&mut |_, _| {}).unwrap();
    let (cpu, mut options) = (Cpu::new(Architecture::Ampere, false), Options::default());
    options.lanes = vec![Compute::F32];
    let run = tower.run(&cpu, &ImageFile::read(image).unwrap().decode().unwrap(), &options, &mut |_| {}).unwrap();
    let got = cpu.download(&run.outputs[0].1).unwrap();
    let want: Vec<f64> = expected["output"].as_array().unwrap().iter().map(number).collect();
    assert_eq!(got.len(), want.len());
    let typical = (want.iter().map(|x| x * x).sum::<f64>() / want.len() as f64).sqrt();
    let errors: Vec<f64> = got.iter().zip(&want).map(|(&got, want)| (f64::from(got) - want).abs() / typical).collect();
    let worst = errors.iter().copied().max_by(f64::total_cmp).unwrap();
    assert!(errors.iter().all(|&error| error < TOLERANCE), "an output is off by {worst:e}");
    println!("{} outputs, the worst off by {worst:.1e}", want.len());
}

fn assert_tiny_towers_match(folder: &Path) {
    let sandbox = Sandbox::new();
    for model in FAMILIES.map(|family| folder.join(family)) {
        let cases = assert_cases_match(&sandbox, &model, text(&model));
        let case = cases.iter().find(|case| case["output"].is_array()).unwrap();
        sandbox.run(&format!("pattern enlarge a.png --size {} -o case.png", case["size"].as_str().unwrap())).exits(0);
        assert_output_matches(text(&model), &sandbox.path("case.png"), case);
    }
}

#[test]
fn tiny_towers_match_transformers() {
    assert_tiny_towers_match(&fixture("tiny"));
}

#[test]
#[ignore = "needs Python with transformers"]
fn freshly_made_tiny_towers_match_transformers() {
    let folder = tempfile::tempdir().unwrap();
    oracle("tiny.py", &[text(&fixture("pillow/rgb.png")), text(folder.path()), "--seed", "1"]);
    assert_tiny_towers_match(folder.path());
}

fn hooks(model: &str, image: &Path, flag: &str) -> Value {
    serde_json::from_str(&oracle("hooks.py", &[model, text(image), flag])).unwrap()
}

#[test]
#[ignore = "needs the SmolVLM weights and Python with transformers"]
fn slow_real_smolvlm_matches_transformers() {
    let sandbox = Sandbox::online();
    let one_tile = sandbox.measure(&format!("page.png --model {SMOLVLM} --no-split --compute f32"), 0);
    assert_peaks_match(&one_tile, &hooks(SMOLVLM, &sandbox.path("page.png"), "--no-split"));

    sandbox.run("pattern tile page.png --size 1301x300 -o strip.jpg").exits(0);
    let expected = hooks(SMOLVLM, &sandbox.path("strip.jpg"), "--output");
    let tiled = sandbox.measure(&format!("strip.jpg --model {SMOLVLM} --compute f32"), 0);
    assert_eq!(tiled["tiles"], 5);
    assert_peaks_match(&tiled, &expected);
    assert_output_matches(SMOLVLM, &sandbox.path("strip.jpg"), &expected);
}

#[test]
#[ignore = "needs Python with transformers, and writes 1.4 GB"]
fn slow_qwen_3b_in_its_published_layout_matches_transformers() {
    let sandbox = Sandbox::new();
    let model = sandbox.path("3b");
    oracle("qwen_3b.py", &[text(&model)]);
    sandbox.run("pattern enlarge a.png --size 294x182 -o case.png").exits(0);
    let expected = hooks(text(&model), &sandbox.path("case.png"), "--output");
    let image = sandbox.measure("case.png --model 3b", 0);
    assert_eq!(
        named(&image["lanes"]["f16"]["gemms"], "blocks.31.mlp.down")["shape"],
        serde_json::json!([240, 3420, 1280])
    );
    assert_peaks_match(&image, &expected);
    assert_output_matches(text(&model), &sandbox.path("case.png"), &expected);
}

#[test]
fn every_gemm_is_metered_in_every_lane() {
    let sandbox = Sandbox::new();
    for (model, mlp, projector) in [("qwen", &["gate", "up", "down"][..], 2), ("smol", &["up", "down"], 1)] {
        let mut names = vec!["patch_embed".to_owned()];
        for block in 0..3 {
            names.extend(["q", "k", "v", "out"].map(|gemm| format!("blocks.{block}.attn.{gemm}")));
            names.extend(mlp.iter().map(|gemm| format!("blocks.{block}.mlp.{gemm}")));
        }
        names.extend((0..projector).map(|index| format!("projector.{index}")));

        let image = sandbox.measure(&format!("a.png --model {model}"), 0);
        for (lane, least_error, most_error) in [("f16", 1e-4, 2e-2), ("bf16", 1e-3, 5e-2), ("f32", 0.0, 0.0)] {
            let gemms = image["lanes"][lane]["gemms"].as_array().unwrap();
            assert_eq!(gemms.iter().map(|gemm| gemm["name"].as_str().unwrap()).collect::<Vec<_>>(), names);
            for gemm in gemms {
                assert!(gemm["compute"] == lane && number(&gemm["input_max"]) > 0.0);
                assert!(lane == "bf16" || number(&gemm["in_f16"]["bound"]) > number(&gemm["output_max"]), "{gemm}");
                assert!(
                    lane != "f16" || number(&gemm["in_f16"]["partial_max"]) >= number(&gemm["output_max"]),
                    "{gemm}"
                );
            }
            let error = named(&image["lanes"][lane]["stages"], "output")["error"].as_f64().unwrap_or(0.0);
            assert!((least_error..=most_error).contains(&error), "the {lane} lane is off by {error}");
        }
    }
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let sandbox = Sandbox::new();
    let [one, five] = ["1", "5"].map(|threads| {
        let mut command = sandbox.command("activations page.png --model qwen --json");
        let mut image = Ran::of(command.env("RAYON_NUM_THREADS", threads)).exits(0).json()["images"][0].take();
        image["lanes"].as_object_mut().unwrap().values_mut().for_each(|lane| lane["seconds"] = Value::Null);
        image
    });
    assert!(one == five);
}

#[cfg(target_os = "linux")]
#[test]
fn full_attention_never_holds_the_square_of_the_patches() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("activations checks.png --model qwen --max-pixels 3000000 --compute f32 -o out");
    let mut child = command.env("RAYON_NUM_THREADS", "2").stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut peak_kilobytes = 0;
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak_kilobytes = peak.unwrap_or(peak_kilobytes);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert_eq!(crate::support::read_json(sandbox.path("out/result.json"))["images"][0]["patches"], 12_288);
    // One head's scores would take 604 MB.
    assert!((50_000..300_000).contains(&peak_kilobytes), "{peak_kilobytes} kB");
}
