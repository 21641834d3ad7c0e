//! `vdiag repair --from`, on saved scans and traces. real_fixes.rs has real servers.

use ndarray::ArrayD;
use serde_json::{Value, json};

use crate::support::checkpoint::Tiny;
use crate::support::gguf::{F16, F32, Gguf, Q8_0};
use crate::support::traced::clamped_run;
use crate::support::{Sandbox, fixture, read_json};

const WEIGHT: &str = "blk.1.ffn_down.weight";

#[test]
fn a_scan_gives_its_worst_images_and_its_settings() {
    let sandbox = Sandbox::new();
    let tiny = Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 32768.0)]);
    sandbox.write("old.gguf", Gguf::mmproj(&tiny).bytes());
    tiny.save(&sandbox, "old");
    for seed in 0..12 {
        sandbox.run(&format!("pattern noise --seed {seed} --size 200x100 -o n.png")).exits(0);
        sandbox.write(&format!("pages/{seed}.png"), sandbox.read("n.png"));
    }
    let scan = "scan pages -m old.gguf -e llama.cpp-b9222 --emulate hopper --max-pixels=9000 -o scan --json";
    let scan = sandbox.run(scan).exits(1).json();
    let result = sandbox.run("repair --from scan -o new.gguf --json").exits(0).json();
    let before = &result["before"];
    assert!(before["engine"] == "llama.cpp-b9222" && before["device"]["emulates"] == "hopper", "{before:#}");
    assert_eq!(before["images"].as_array().unwrap().len(), 8);
    assert_eq!(
        before["images"][0]["path"],
        crate::support::native("pages/") + scan["worst"][0]["path"].as_str().unwrap()
    );
    assert!(before["images"][0]["patches"].as_u64().unwrap() * 14 * 14 <= 9000);

    sandbox.run("scan pages -m old -o folder").exits(1);
    sandbox.run("repair --from folder -o new --tolerance 0.01").exits(0).says("residual stream");
    sandbox.run("scan pages -m new").exits(0);
    sandbox.run("scan pages -m qwen --scale blocks.1.mlp.down=32768 -o what-if").exits(1);
    sandbox.run("repair --from what-if -o other").fails(2, "what-if");
    std::fs::rename(sandbox.path("pages"), sandbox.path("moved")).unwrap();
    sandbox.run("repair --from scan -o new.gguf").fails(2, "the scan's image is not there");
}

fn language_model(stored: u32) -> Gguf {
    let values = ArrayD::from_shape_fn(vec![2, 32], |at| if at[1] == 0 { 127.0 } else { at[1] as f32 });
    let tensors =
        ["blk.0.ffn_down.weight", WEIGHT, "output.weight"].map(|name| (name.into(), (stored, values.clone())));
    Gguf { metadata: json!({"general.architecture": "llama"}), tensors: tensors.into() }
}

/// Saves a trace that blames `weight` as the run `trace`.
pub fn save_trace(sandbox: &Sandbox, weight: &str, server: &str) -> Value {
    let mut run: Value =
        serde_json::from_str(&clamped_run(sandbox, "X").to_string().replace("v.blk.1.X", weight)).unwrap();
    let words = |line: String| json!(line.split(' ').collect::<Vec<_>>());
    run["command"] = words(format!("vdiag trace a.png --promote other -- {server}"));
    run["cells"][0]["server"]["command"] = words(server.into());
    sandbox.write("trace/result.json", run.to_string());
    run
}

#[test]
fn a_trace_has_its_weight_promoted_in_the_file_that_holds_it() {
    let sandbox = Sandbox::new();
    let mut unknown_family = Gguf::mmproj(&Tiny::qwen());
    unknown_family.metadata["clip.projector_type"] = json!("of_next_year");
    sandbox.write("eye.gguf", unknown_family.bytes());
    let server = "llama-server -m text.gguf --mmproj=eye.gguf";
    for stored in [F16, Q8_0] {
        sandbox.write("text.gguf", language_model(stored).bytes());
        save_trace(&sandbox, WEIGHT, server);
        sandbox.run("report trace --format markdown").says("`vdiag repair --from RUN -o fixed.gguf`");
        let ran = sandbox.run("repair --from trace -o new.gguf --force").exits(125).says("It has not been run yet");
        let quote = if cfg!(windows) { "'" } else { "" };
        ran.says(&format!("vdiag trace a.png -- llama-server -m new.gguf {quote}--mmproj=eye.gguf{quote}"));
        assert!(sandbox.read("new.gguf") == language_model(stored).storing(WEIGHT, F32).bytes());
    }

    save_trace(&sandbox, "v.blk.1.ffn_down.weight", server);
    sandbox.run("repair --from trace -o new.gguf").fails(2, "--force");
    sandbox.run("repair --from trace -o eye.gguf --force").fails(2, "overwrite an input");
    sandbox.run("repair --from trace -o new-eye.gguf --out repair").exits(125).says("--mmproj=new-eye.gguf");
    sandbox.run("report repair --format junit").says("errors=\"1\"");
    assert!(sandbox.read("new-eye.gguf") == unknown_family.storing("v.blk.1.ffn_down.weight", F32).bytes());
    for format in ["markdown", "junit", "markdown --redact"] {
        let report = sandbox.run(&format!("report trace repair --format {format}")).exits(0).stdout;
        assert!(!report.contains("is safe") && !report.contains("The tower ran"), "{report}");
    }
}

#[test]
fn a_traced_scan_counts_as_a_trace() {
    let sandbox = Sandbox::new();
    sandbox.write("text.gguf", language_model(F16).bytes());
    let trace = save_trace(&sandbox, WEIGHT, "llama-server -m text.gguf");
    let mut scan = read_json(fixture("schema-1/scan.json"));
    (scan["server"], scan["tracing"]) = (trace["cells"][0]["server"].clone(), json!({"promote": []}));
    scan["worst"] =
        json!(["norm-3", WEIGHT].map(|gemm| json!({"path": "a.png", "verdict": "overflows", "gemm": gemm})));
    sandbox.write("scan/result.json", scan.to_string());
    sandbox.run("repair --from scan -o new.gguf").exits(125);
    assert!(sandbox.read("new.gguf") == language_model(F16).storing(WEIGHT, F32).bytes());
}

#[test]
fn ollama_gets_a_modelfile_in_which_the_language_model_is_replaced() {
    let sandbox = Sandbox::new();
    let projector = Gguf::mmproj(&Tiny::qwen());
    projector.install(&sandbox, "registry.ollama.ai/library/eye/3b", "projector");
    sandbox.write("store/blobs/sha256-0", language_model(F16).bytes());
    let mut run = save_trace(&sandbox, WEIGHT, "ollama serve");
    run["cells"][0]["server"]["dialect"] = json!("ollama");
    run["cells"][0]["server"]["model"] = json!("eye:3b");
    sandbox.write("trace/result.json", run.to_string());
    sandbox.write("new.gguf.Modelfile", "FROM mine");
    sandbox.run("repair --from trace -o new.gguf").fails(2, "new.gguf.Modelfile: something else is there");
    sandbox.run("repair --from trace -o new.gguf --force").exits(125).says("ollama create eye-repaired:3b");
    sandbox.run("repair --from trace -o new.gguf").exits(125).says("--served-model eye-repaired:3b");
    let modelfile = String::from_utf8(sandbox.read("new.gguf.Modelfile")).unwrap();
    let files =
        Vec::from_iter(modelfile.lines().map(|line| std::fs::read(line.strip_prefix("FROM ").unwrap()).unwrap()));
    assert!(files == [language_model(F16).storing(WEIGHT, F32).bytes(), projector.bytes()]);
}

#[test]
fn a_run_that_cannot_be_used_says_why_and_is_not_advised() {
    let sandbox = Sandbox::new();
    sandbox.write("text.gguf", language_model(F16).bytes());
    let mut run = save_trace(&sandbox, WEIGHT, "./serve.sh");
    sandbox.run("report trace --format markdown").says("--from RUN --model FILE");
    sandbox.run("repair --from trace -o new.gguf").fails(2, "name the GGUF file that holds it with --model");
    sandbox.run("repair --from trace -m qwen -o new.gguf").fails(2, "which is not in qwen");
    sandbox.run("repair --from trace -m text.gguf -o new.gguf --method rescale").fails(2, "can only be promoted");
    sandbox.run("repair --from trace -m text.gguf -o new.gguf").exits(125);
    sandbox.run("repair --from trace -m new.gguf -o newer.gguf").fails(2, "in a wide type already");

    run["cells"][0]["steps"][1]["trace"]["products"][2]["stored"] = json!("f32");
    sandbox.write("trace/result.json", run.to_string());
    assert!(!sandbox.run("report trace --format markdown").stdout.contains("vdiag repair"));
    sandbox.run("repair --from trace -m text.gguf -o newer.gguf").fails(2, "blames no weight");
    sandbox.run("activations a.png -m qwen -o tower").exits(0);
    sandbox.run("repair --from tower -o newer.gguf").fails(2, "neither a scan nor a trace");
}

#[test]
fn the_tower_checks_what_a_trace_blames_and_finds_what_it_could_not_see() {
    let sandbox = Sandbox::new();
    let large =
        ["visual.blocks.1.mlp.down_proj.weight", "visual.blocks.2.mlp.down_proj.weight"].map(|name| (name, 32768.0));
    sandbox.write("eye.gguf", Gguf::mmproj(&Tiny::scaled(&large)).bytes());
    let mut run = save_trace(&sandbox, "v.blk.1.ffn_down.weight", "/usr/bin/touch ran eye.gguf");
    run["cells"][0]["steps"][1]["request"] = json!({"image": "a.png", "prompt": "", "max_tokens": 1, "options": {}});
    sandbox.write("trace/result.json", run.to_string());
    let result = sandbox.run("repair --from trace -m eye.gguf -o new.gguf --json").exits(0).json();
    assert_eq!(result["promote"], json!(["blocks.1.mlp.down", "blocks.2.mlp.down"]));
    assert_eq!(result["after"]["images"][0]["path"], "a.png");
    sandbox.measure("a.png -m new.gguf --fail-on marginal", 0);
    assert!(!sandbox.path("ran").exists(), "the command of a run from elsewhere is never run");

    sandbox.write("eye.gguf", Gguf::mmproj(&Tiny::qwen()).bytes());
    sandbox.run("repair --from trace -m eye.gguf -o other.gguf").exits(125).says("It is not confirmed");
}
