//! `vdiag tokens`, and with it each engine's sizes.

use serde_json::{Value, json};

use crate::support::{FAMILIES, Sandbox, fixture, text};

/// Folders with the published settings and no weights.
fn configured() -> Sandbox {
    let sandbox = Sandbox::new();
    for (folder, family, settings) in [
        ("2.5", "qwen2_5_vl", json!({"min_pixels": 3136, "max_pixels": 12845056})),
        ("bare", "qwen2_5_vl", json!({})),
        ("3", "qwen3_vl", json!({"size": {"shortest_edge": 65536, "longest_edge": 16777216}, "patch_size": 16})),
    ] {
        sandbox.write(&format!("{folder}/config.json"), json!({"model_type": family}).to_string());
        sandbox.write(&format!("{folder}/preprocessor_config.json"), settings.to_string());
    }
    sandbox
}

fn sized(sandbox: &Sandbox, size: &str) -> String {
    let file = format!("{size}.png");
    if !sandbox.path(&file).exists() {
        sandbox.run(&format!("pattern checker --size {size} -o {file}")).exits(0);
    }
    file
}

#[test]
fn every_worked_size_is_reproduced() {
    const PYTORCH: &str = "reference,transformers,vllm";
    const MTMD: &str = "llama.cpp-0.6,llama.cpp-b10488,llama.cpp-b9222";
    const OLLAMA: &str = "ollama-0.34,ollama-0.33,ollama-0.30";
    let all_but_ollama = &format!("{PYTORCH},{MTMD},ollama-0.24,ollama-0.7");
    let sandbox = configured();
    for (size, model, engines, canvas, content, patches, tokens) in [
        ("1350x1800", "2.5", &*format!("{PYTORCH},{MTMD},{OLLAMA}"), [1344, 1792], None, 12_288, 3072),
        ("1350x1800", "2.5", "ollama-0.24", [1232, 1652], None, 10_384, 2596),
        ("1350x1800", "2.5", "ollama-0.7", [840, 1148], None, 4920, 1230),
        ("1350x1800", "bare", "transformers", [840, 1148], None, 4920, 1230),
        ("1350x1800", "3", &format!("{PYTORCH},{MTMD}"), [1344, 1792], None, 9408, 2352),
        ("756x1008", "2.5", all_but_ollama, [756, 1008], None, 3888, 972),
        ("756x1008", "2.5", OLLAMA, [784, 1036], Some([777, 1036]), 4144, 1036),
        ("1288x616", "2.5", all_but_ollama, [1288, 616], None, 4048, 1012),
        ("1288x616", "2.5", OLLAMA, [1316, 644], Some([1316, 630]), 4324, 1081),
        ("1176x644", "2.5", "ollama-0.7", [1176, 644], None, 3864, 966),
        ("1176x644", "2.5", OLLAMA, [1232, 672], Some([1228, 672]), 4224, 1056),
        ("4032x3024", "2.5", "transformers", [4032, 3024], None, 62_208, 15_552),
        ("4032x3024", "2.5", "llama.cpp-0.6", [2044, 1540], Some([2044, 1533]), 16_060, 4015),
        ("350x350", "2.5", "llama.cpp-0.6", [364, 364], None, 676, 169),
        ("350x350", "2.5", "llama.cpp-1.0", [336, 336], None, 576, 144),
        ("1022x1022", "2.5", PYTORCH, [1008, 1008], None, 5184, 1296),
        ("1022x1022", "2.5", MTMD, [1036, 1036], None, 5476, 1369),
    ] {
        let result =
            sandbox.run(&format!("tokens {} -m {model} -e {engines} --json", sized(&sandbox, size))).exits(0).json();
        assert_eq!(result["images"].as_array().unwrap().len(), engines.split(',').count());
        for image in result["images"].as_array().unwrap() {
            let got = ["resized", "content", "patches", "tokens"].map(|key| &image[key]);
            assert_eq!(json!(got), json!([canvas, content, patches, tokens]), "{size} under {}", image["engine"]);
        }
    }
}

#[test]
fn the_counts_are_those_of_a_run() {
    let sandbox = Sandbox::new();
    for model in FAMILIES.map(|family| fixture("tiny").join(family)) {
        let [counted, run] = ["tokens", "activations --compute f32"].map(|command| {
            let mut command = sandbox.command(&format!(
                "{command} red-circle.png --max-pixels 50000 -e reference,llama.cpp,ollama-0.30 --json -m"
            ));
            crate::support::Ran::of(command.arg(text(&model))).exits(0).json()["images"].take()
        });
        for (index, counted) in counted.as_array().unwrap().iter().enumerate() {
            counted
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(key, value): (_, &Value)| assert_eq!(&run[index][key], value));
        }
    }
}

#[test]
fn the_table_shows_bars_and_nothing_is_saved() {
    let sandbox = configured();
    let ran = sandbox.run(&format!("tokens {} -m 2.5 -e ollama-0.34,vllm", sized(&sandbox, "756x1008"))).exits(0);
    ran.says("756x1008.png ollama-0.34 756x1008 784x1036 777x1036 1 4,144 1,036");
    assert!(!sandbox.path("reports").exists());
}

#[test]
fn each_engine_refuses_what_the_real_one_does() {
    let sandbox = configured();
    let (thin, low) = (sized(&sandbox, "6030x30"), sized(&sandbox, "300x20"));
    sandbox.run(&format!("tokens {thin} -m 2.5 -e vllm")).fails(2, "too thin");
    sandbox.run(&format!("tokens {low} -m 2.5 -e ollama-0.24")).fails(2, "under 28 px, which this engine refuses");
    sandbox.run(&format!("tokens {thin} {low} -m 2.5 -e llama.cpp")).exits(0);
    sandbox.run("tokens a.png").fails(125, "Qwen2.5-VL-3B-Instruct");
    sandbox.run("tokens page.png -m 3 -e ollama-0.7").fails(2, "ollama-0.7 cannot run this model");
    sandbox.run(&format!("tokens {} -m 2.5 -e llama.cpp", sized(&sandbox, "10x10"))).exits(0).says("84x84 1 36 9");
}

#[test]
fn a_limit_below_the_engines_least_area_holds() {
    let sandbox = configured();
    let line = format!("tokens {} page.png -m 2.5 -e ollama --max-pixels 200000 --json", sized(&sandbox, "300x200"));
    let images = sandbox.run(&line).exits(0).json()["images"].take();
    assert_eq!(json!([images[0]["resized"], images[1]["resized"]]), json!([[308, 196], [364, 504]]));
}
