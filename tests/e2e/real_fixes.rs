//! From the planted overflow to a healed server, on the real things.

use serde_json::json;

use crate::support::server::patterns;
use crate::support::{Sandbox, oracle, root, text};

const TOWER: &str = "--engine llama.cpp-b9222 --emulate x86";

/// A sandbox in which `rig` is matrices/rig, with the shipped matrix `name` as `m.toml`.
fn beside_the_rig(name: &str, changes: &[(&str, &str)]) -> Sandbox {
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
fn a_hunted_trigger_poisons_llama_server_and_each_repair_heals_it() {
    let sandbox = beside_the_rig(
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
    let sandbox = beside_the_rig("ollama.toml", &only_the_old);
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
