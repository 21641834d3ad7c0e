//! From the planted overflow to a healed server, on the real things.

use serde_json::{Value, json};

use crate::support::server::patterns;
use crate::support::traced::{
    SERVER, assert_has, assert_the_language_model_overflows, beside_the_rig, cell_of, fault, product, trace,
    with_ollamas_models,
};
use crate::support::{Ran, Sandbox, oracle, root, text};

const TOWER: &str = "--engine llama.cpp-b9222 --emulate x86";

/// A sandbox in which `rig` is matrices/rig, with the shipped matrix `name` as `m.toml`.
fn with_the_matrix(name: &str, changes: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::online();
    std::os::unix::fs::symlink(root().join("matrices/rig"), sandbox.path("rig")).unwrap();
    let mut matrix = std::fs::read_to_string(root().join("matrices").join(name)).unwrap();
    for (old, new) in changes {
        assert!(matrix.contains(old), "{old}");
        matrix = matrix.replace(old, new);
    }
    sandbox.write("m.toml", matrix);
    sandbox
}

#[test]
#[ignore = "needs matrices/rig/prepare and the gguf package"]
fn slow_a_hunted_trigger_poisons_llama_server_and_each_repair_heals_it() {
    let sandbox = with_the_matrix(
        "llama-server.toml",
        &[
            ("rig/built/model/checkerboard.png", "hunt/trigger.png"),
            ("rig/built/model/mmproj-{projector}.gguf", "{projector}.gguf"),
            (r#"["f16", "f32"]"#, r#"["rig/built/model/mmproj-f16", "fixed", "rescaled"]"#),
            (r#"["on", "off"]"#, r#"["off"]"#),
        ],
    );
    let model = "rig/built/model/mmproj-f16.gguf";
    sandbox.run(&format!("hunt -m {model} {TOWER} -o hunt")).exits(1);
    let repair =
        sandbox.run(&format!("repair hunt/trigger.png -m {model} {TOWER} -o fixed.gguf --json")).exits(0).json();
    assert_eq!(repair["promote"], json!(["projector.0"]));
    let differences = oracle("gguf_differences.py", &[text(&sandbox.path(model)), text(&sandbox.path("fixed.gguf"))]);
    assert_eq!(differences.trim(), "mm.model.fc.weight: F16 to F32, same values");
    sandbox.run(&format!("repair hunt/trigger.png -m {model} {TOWER} -o rescaled.gguf --method rescale")).exits(0);
    let differences =
        oracle("gguf_differences.py", &[text(&sandbox.path(model)), text(&sandbox.path("rescaled.gguf"))]);
    let mut changed = Vec::from_iter(differences.lines().filter_map(|line| line.split(':').next()));
    changed.sort();
    assert_eq!(changed, ["mm.model.fc.weight", "v.post_ln.bias", "v.post_ln.weight"]);
    assert_eq!(patterns(&sandbox.run("matrix m.toml --json").exits(1).json()), ["HXX", "HHH", "HHH"]);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_ollama_is_healed_by_the_line_that_repair_prints() {
    let only_the_old = [
        ("[[rows]]\nname = \"0.24.0\"\nrelease = \"0.24.0\"\nno_cloud = 1\nexpect = \"HXH\"", ""),
        (", OLLAMA_NO_CLOUD = \"{no_cloud}\"", ""),
        ("rig/built/ollama-store", "store"),
    ];
    let sandbox = with_the_matrix("ollama.toml", &only_the_old);
    assert_eq!(patterns(&sandbox.run("matrix m.toml --json").exits(0).json()), ["HXX"]);
    let line = "repair rig/built/model/checkerboard.png -m ollama:planted --engine ollama-0.7 --emulate x86 -o fixed.gguf --json";
    let create = sandbox.run(line).exits(0).json()["ollama_create"].take();
    assert_eq!(create, json!(["ollama", "create", "planted-repaired:latest", "-f", "fixed.gguf.Modelfile"]));

    let matrix = String::from_utf8(sandbox.read("m.toml")).unwrap().replace("\"planted\"", &create[2].to_string());
    sandbox.write(
        "m.toml",
        matrix.replace("\"rig/built/model/Modelfile.f16\"", &create[4].to_string()).replace("HXX", "HHH"),
    );
    assert_eq!(patterns(&sandbox.run("matrix m.toml --json").exits(0).json()), ["HHH"]);
}

/// Traces page.png with the projector whose stream is too large, and then with the file that `repair` makes of it.
fn before_and_after_a_repair(options: &str, repair: &str, variables: &[(&str, &str)]) -> [Value; 2] {
    let (sandbox, old) = (beside_the_rig(), "rig/planted/mmproj-output.gguf");
    let run = |projector: &str, status| {
        let server =
            format!("{SERVER} -m rig/model/text-f32.gguf --mmproj {projector} -fa off -ngl 0 --no-op-offload -fit off");
        let mut command = trace(&sandbox, &format!("page.png --max-tokens 16 {options}"), &server);
        cell_of(command.envs(variables.iter().copied()), status)
    };
    let before = run(old, 1);
    sandbox.run(&format!("repair {} -o new.gguf", repair.replace("OLD", old))).exits(0);
    [before, run("new.gguf", 0)]
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_under_emulation_rescaling_heals_the_server_and_so_does_a_repair_from_the_trace() {
    for repair in ["page.png -m OLD -e llama.cpp-b9222 --method rescale", "--from out"] {
        let [before, after] = before_and_after_a_repair("--emulate ampere", repair, &[]);
        assert!(before["pattern"] == "HXX" && after["pattern"] == "HHH", "{repair}");
        assert_eq!(after["steps"][1]["reply"]["text"].as_str().map(str::is_empty), Some(false));
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare and Mesa's lavapipe"]
fn slow_vulkan_stops_clamping_with_a_rescaled_tower() {
    let on_vulkan = [("GGML_VK_VISIBLE_DEVICES", "0"), ("MTMD_BACKEND_DEVICE", "Vulkan0")];
    let repair = "page.png -m OLD -e llama.cpp-b9222 --emulate vulkan --method rescale";
    let [before, after] = before_and_after_a_repair("--sequence once", repair, &on_vulkan);
    let weight = "v.blk.11.ffn_down.weight";
    assert_has(fault(&before, 0), json!({"kind": "clamped", "evidence": "measured", "weight": weight}));
    assert_has(product(&after, 0, weight), json!({"backends": ["Vulkan0"], "clamped": false}));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_repair_from_a_trace_heals_the_language_model() {
    let sandbox = beside_the_rig();
    let run = |model: &str, status| cell_of(&mut trace(&sandbox, "QUESTION", &format!("{SERVER} -m {model}")), status);
    assert_the_language_model_overflows(&run("rig/planted/text-input.gguf", 1));
    sandbox
        .run("repair --from out -o new.gguf")
        .exits(0)
        .says("blk.11.ffn_down.weight stored as F32")
        .says("Traced again with it, the server has no fault");
    assert_eq!(run("new.gguf", 0)["steps"][0]["reply"]["text"], " Paris.");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_repair_from_a_trace_of_ollama_is_checked_there_and_its_store_stays_as_it_is() {
    let sandbox = with_ollamas_models(&["language"]);
    // Not `ls -l`, whose count of blocks may change when the system writes a new file out.
    let listing = || {
        let mut find = std::process::Command::new("find");
        Ran::of(find.arg(sandbox.path("store")).args(["-printf", "%P %M %n %s %T+\\n"])).exits(0).stdout
    };
    let before = listing();
    cell_of(&mut trace(&sandbox, "QUESTION", "rig/ollama-0.9.6/bin/ollama serve"), 1);
    sandbox.run("repair --from out -o new.gguf").exits(0).says("Traced again with it, the server has no fault");
    assert_eq!(listing(), before);
}
