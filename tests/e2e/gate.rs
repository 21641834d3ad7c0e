//! The stress set, every engine, several kinds of hardware, a baseline, and JUnit.

use serde_json::{Value, json};
use vdiag_tower::Engine;

use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::{Sandbox, fixture, named, number, oracle, text};

fn with_a_fine_tune(factor: f32) -> Sandbox {
    let sandbox = Sandbox::new();
    Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", factor)]).save(&sandbox, "tuned");
    sandbox
}

fn images(result: &Value) -> &Vec<Value> {
    result["images"].as_array().unwrap()
}

#[test]
fn the_stress_set_needs_no_image_and_can_be_drawn_from_its_names() {
    let sandbox = with_a_fine_tune(32768.0);
    let ran = sandbox.run("activations --stress -m qwen --max-pixels 20000 -o out").exits(0);
    ran.says("fits in f16 on 10 images").says("evidence, not proof");
    let result = sandbox.run("report out --json").json();
    for image in images(&result) {
        sandbox.run(&format!("pattern {} -o drawn.png", image["path"].as_str().unwrap())).exits(0);
        assert_eq!(sandbox.run("tokens drawn.png -m qwen --json").json()["images"][0]["size"], image["size"]);
        assert_eq!(vdiag_image::ImageFile::read(&sandbox.path("drawn.png")).unwrap().sha256(), image["sha256"]);
    }

    assert_eq!(result["engine"], "strict-f16");
    sandbox.run("activations --stress -m tuned --max-pixels 20000").exits(1).says("overflows f16: blocks.1.mlp.down");
    sandbox.run("repair -m tuned -o fixed --max-pixels 20000 --tolerance 0.01").exits(0);
    sandbox.run("activations --stress -m fixed --max-pixels 20000 --fail-on marginal").exits(0);
}

#[test]
fn the_repair_that_a_gate_prints_clears_it() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::of("gemma4"));
    // ggml minds only the first, and PyTorch the second too.
    for (ending, factor) in [("1.mlp.up_proj.linear.weight", 131072.0), ("2.post_feedforward_layernorm.weight", 4096.0)]
    {
        *tiny.tensors.iter_mut().find(|(name, _)| name.ends_with(ending)).unwrap().1 *= factor;
    }
    tiny.save(&sandbox, "old");
    let gate = "activations a.png --max-pixels 20000 -e llama.cpp,transformers --emulate x86,ampere --fail-on marginal";
    let advice = sandbox.run(&format!("{gate} -m old")).exits(1).stdout;
    sandbox
        .run(
            advice
                .replace('\'', "")
                .lines()
                .find_map(|line| line.trim().strip_prefix("vdiag ").filter(|line| line.starts_with("repair")))
                .unwrap(),
        )
        .exits(0);
    sandbox.run(&format!("{gate} -m rescaled")).exits(0);
}

#[test]
fn a_clamped_overflow_fails_and_is_named_in_every_form() {
    let sandbox = Sandbox::new();
    Tiny::scaled(&[("visual.blocks.2.mlp.down_proj.weight", 32768.0)]).save(&sandbox, "old");
    sandbox.run("activations a.png -m old -e vllm --emulate t4,a100 -o out").exits(1).says("overflows (clamped)");
    sandbox.run("report out --format junit").says("failures=\"2\"");
    sandbox.write("pages/a.png", sandbox.read("a.png"));
    sandbox.run("scan pages -m old -e vllm -o scan").exits(1).says("1 overflow");
    sandbox.run("report scan --format junit").says("failures=\"2\"");
    // As a release saved it.
    let journal = String::from_utf8(sandbox.read("scan/images.jsonl")).unwrap();
    assert!(journal.contains("\"overflows\""));
    sandbox.write("scan/images.jsonl", journal.replace("\"overflows\"", "\"marginal\""));
    sandbox.run("scan pages -m old -e vllm --resume scan").exits(1).says("1 overflow");
    for format in ["markdown", "junit"] {
        sandbox
            .run(&format!("report out --format {format}"))
            .says("finite but wrong values")
            .says("evidence, not proof");
    }
}

#[test]
fn a_pass_that_is_reused_equals_the_pass_run_alone() {
    let sandbox = with_a_fine_tune(16384.0);
    sandbox.write("tuned.gguf", Gguf::mmproj(&Tiny::scaled(&[("1.mlp.down_proj.weight", 16384.0)])).bytes());
    for model in ["tuned", "tuned.gguf"] {
        let common = format!("red-circle.png -m {model} --compute f16,f32 --max-pixels 9000 --json");
        let hardware = ["turing", "ampere", "hopper", "x86", "vulkan"];
        let result = sandbox.run(&format!("activations {common} -e all --emulate {}", hardware.join(","))).json();
        let engines = Vec::from_iter(Engine::names());
        assert_eq!(images(&result).len(), hardware.len() * engines.len());
        let reused = images(&result).iter().filter(|image| image["same_as"].is_u64()).count();
        assert!(2 * reused > images(&result).len(), "{reused}");

        for (kind, passes) in hardware.into_iter().zip(images(&result).chunks(engines.len())) {
            let alone = sandbox.run(&format!("activations {common} -e {} --emulate {kind}", engines.join(","))).json();
            for (pass, alone) in passes.iter().zip(images(&alone)) {
                for field in ["engine", "verdict", "headroom", "first_overflow", "contained", "resized", "hottest"] {
                    assert!(
                        pass[field] == alone[field] && pass["hardware"] == kind,
                        "{field} of {} on {kind}",
                        alone["engine"]
                    );
                }
            }
        }
    }
}

#[test]
fn every_engine_leaves_out_those_that_cannot_run_the_model() {
    let sandbox = Sandbox::new();
    let model = fixture("tiny/gemma4_unified");
    let ran = sandbox.run(&format!("activations a.png -m {} -e all -o out", text(&model))).exits(0);
    ran.says("These cannot run the model: ollama-0.12 (it is older than this family)");
    sandbox.run("report out --format junit").exits(0).says(r#"<skipped message="it cannot run this model"#);
    sandbox.run(&format!("tokens a.png -m {} -e all", text(&model))).exits(0).notes("ollama-0.24 is left out");
    sandbox.run(&format!("activations --stress -m {} -e ollama-0.24", text(&model))).fails(2, "cannot run this model");
}

#[test]
fn a_baseline_shows_which_products_have_grown() {
    let sandbox = with_a_fine_tune(1024.0);
    let result = sandbox.run("activations a.png -m tuned --baseline qwen -o out --json").exits(0).json();
    let growth = |gemm| {
        let shift = named(&result["gate"]["baseline"]["shifts"], gemm);
        number(&shift["in_model"]) / number(&shift["in_baseline"])
    };
    assert_eq!([growth("blocks.0.mlp.down"), growth("blocks.1.mlp.up")], [1.0; 2]);
    assert!(growth("blocks.1.mlp.down") > 500.0);
    let card = sandbox.run("report out --format markdown").says("## Compared with qwen").says("evidence, not proof");
    assert!(
        card.stdout.lines().count() < 50 && card.stdout.contains("---: |\n| blocks.1.mlp.down |"),
        "{}",
        card.stdout
    );
    assert_eq!(
        result["command"],
        json!("vdiag activations a.png --model tuned --baseline qwen --emulate ampere".split(' ').collect::<Vec<_>>())
    );

    sandbox.write("qwen.gguf", Gguf::mmproj(&Tiny::qwen()).bytes());
    sandbox.run("activations a.png -m qwen.gguf --baseline qwen").exits(0).says("None of 27 products");
    sandbox.run("activations a.png -m tuned --baseline smol").fails(2, "is of the family idefics3");
}

/// The counts of tests, failures and errors in a run's only suite.
fn counts(sandbox: &Sandbox, run: &str) -> [usize; 3] {
    let xml = sandbox.run(&format!("report {run} --format junit")).exits(0).stdout;
    let counts = ["<testcase ", "<failure ", "<error "].map(|element| xml.matches(element).count());
    assert!(
        xml.contains(&format!(r#"tests="{}" failures="{}" errors="{}""#, counts[0], counts[1], counts[2])),
        "{xml}"
    );
    counts
}

#[test]
fn junit_fails_where_the_run_did_and_never_passes_what_was_not_measured() {
    let sandbox = with_a_fine_tune(32768.0);
    for (flags, status, expected) in [
        ("-m tuned --emulate ampere,x86", 1, [2, 1, 0]),
        ("-m qwen --margin 0.00001", 0, [1, 0, 0]),
        ("-m qwen --margin 0.00001 --fail-on marginal", 1, [1, 1, 0]),
        ("-m qwen --compute bf16 --emulate turing,ampere", 125, [2, 0, 2]),
    ] {
        sandbox.run(&format!("activations a.png {flags} -o out")).exits(status);
        assert_eq!(counts(&sandbox, "out"), expected, "{flags}");
    }

    let mut stopped = sandbox.run("activations a.png -m qwen --emulate ampere,x86 --json").exits(0).json();
    stopped["images"].as_array_mut().unwrap().pop();
    stopped["not_measured"] = json!(["a.png under reference on x86"]);
    sandbox.write("stopped/result.json", stopped.to_string());
    assert_eq!(counts(&sandbox, "stopped"), [2, 0, 1]);
    sandbox.run("report stopped --format markdown").says("did not finish");
    for kind in ["matrix", "bisect", "hunt", "scan"] {
        assert!(counts(&sandbox, text(&fixture(&format!("schema-1/{kind}.json"))))[1] > 0, "{kind}");
    }
}

#[test]
#[ignore = "needs Python"]
fn an_xml_parser_reads_any_name_back_as_text() {
    let sandbox = Sandbox::new();
    let mut result = sandbox.run("activations a.png -m qwen --json").json();
    result["images"][0]["path"] = json!("a\"/><b &amp; ]]>\u{1}\u{FFFF}猫.png");
    sandbox.write("run/result.json", result.to_string());
    sandbox.run("report run --format junit -o run").exits(0);
    let names = oracle("junit_names.py", &[text(&sandbox.path("run/report.xml"))]);
    assert_eq!(names, "a\"/><b &amp; ]]>\\u{1}\u{FFFD}猫.png\n");
}
