//! `--for-server`, and what is said about a prediction's assumptions. Real servers are in `real_for_server`.

use serde_json::{Value, json};

use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::routes::Routes;
use crate::support::{Sandbox, read_json};

/// `hot.gguf` overflows wherever sums are in f16.
fn with_weights() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("hot.gguf", Gguf::mmproj(&Tiny::scaled(&[("blocks.2.mlp.down_proj.weight", 30_000.0)])).bytes());
    // Ollama's own engine refuses an image as small as the usual one.
    sandbox.run("pattern enlarge a.png --size 84x56 -o b.png").exits(0);
    ["a.png", "pages/a.png"].iter().for_each(|name| sandbox.write(name, sandbox.read("b.png")));
    sandbox
}

fn ollama(sandbox: &Sandbox, version: &str, file: &str, on_gpu: u32) -> Routes {
    let modelfile = format!(
        "# Modelfile\n\nFROM /no/text/model\nFROM {}\nTEMPLATE \"\nFROM /etc/passwd\"",
        sandbox.path(file).display()
    );
    Routes::fixed(json!({
        "/api/version": {"version": version},
        "/api/tags": {"models": [{"name": "eye:latest"}, {"name": "other:latest"}]},
        "/api/ps": {"models": [{"name": "eye:latest", "size": 100, "size_vram": on_gpu}]},
        "/api/show": {"modelfile": modelfile, "capabilities": ["completion", "vision"]},
    }))
}

fn chosen(result: &Value) -> [&str; 2] {
    [&result["engine"], &result["device"]["emulates"]].map(|name| name.as_str().unwrap())
}

#[test]
fn the_server_gives_the_defaults_and_is_sent_no_image() {
    let sandbox = with_weights();
    let server = ollama(&sandbox, "0.9.6", "hot.gguf", 0);
    let run = |flags: &str| sandbox.run(&format!("activations a.png --for-server {} {flags} --json", server.url));
    let result = run("").exits(0).notes("ollama 0.9.6").notes("Predicting for ollama-0.7 on x86.").json();
    assert_eq!(chosen(&result), ["ollama-0.7", "x86"]);
    assert!(result["model"]["name"].as_str().unwrap().ends_with("hot.gguf"));
    assert!(server.requests().iter().all(|(path, _)| !path.contains("chat") && !path.contains("generate")));

    let repeated: Vec<String> = serde_json::from_value(result["command"].clone()).unwrap();
    assert!(!repeated.contains(&"--for-server".into()));
    assert_eq!(chosen(&sandbox.run(&format!("{} --json", repeated[1..].join(" "))).exits(0).json()), chosen(&result));
    assert_eq!(chosen(&run("--emulate rtx4090 -e ollama-0.24.0").exits(1).json()), ["ollama-0.24", "ada"]);
    assert_eq!(run("--model qwen").exits(0).json()["model"]["name"], "qwen");
}

#[test]
fn every_command_that_predicts_takes_it() {
    let sandbox = with_weights();
    let server = ollama(&sandbox, "0.24.0", "hot.gguf", 0);
    let flags = format!("--for-server {} --served-model eye --max-pixels 9000 --json", server.url);
    for command in [
        "tokens a.png",
        "scan pages",
        "hunt --tries 1",
        "repair a.png -o fixed.gguf",
        "bisect layers a.png",
        "bisect region a.png",
    ] {
        let ran = sandbox.run(&format!("{command} {flags}")).notes("Predicting for ollama-0.24");
        assert!(ran.status != Some(2) && ran.stdout.contains("ollama-0.24"), "{ran:?}");
    }
    sandbox.write(
        "matrix.toml",
        format!("images.suspect = 'a.png'\nsequence = 'once'\n[tower]\nfor_server = '{}'", server.url),
    );
    let tower = &sandbox.run("matrix matrix.toml --json").exits(0).json()["cells"][0]["tower"];
    assert!(tower["engine"]["name"] == "ollama-0.24" && tower["device"]["emulates"] == "x86", "{tower}");
}

#[test]
fn what_the_server_does_not_tell_is_said_before_the_work() {
    let sandbox = with_weights();
    let server = ollama(&sandbox, "0.99.1", "elsewhere.gguf", 60);
    let line = format!("activations a.png --for-server {}", server.url);
    sandbox.run(&line).fails(2, "give it a copy with --model");
    let ran = sandbox.run(&format!("{line} -m hot.gguf --max-pixels 9000 -o out")).exits(1);
    let ran = ran.notes("Name that with --emulate").notes("Only 60% of the model").notes("on ampere (assumed)");
    let ran = ran.notes("Name your server's with --emulate.");
    ran.notes("ollama-0.99.1 is newer than").notes("vdiag trace").says("is newer than");
    assert_eq!(read_json(sandbox.path("out/result.json"))["engines"][0]["basis"], "read");

    sandbox.run("activations a.png --for-server 127.0.0.1:1").fails(125, "no server answers");
    let ran = sandbox.run("scan pages -m hot.gguf").exits(1);
    ran.notes("Predicting for llama.cpp-1.0 (assumed) on ampere (assumed).").notes("--for-server");
}

#[test]
fn other_servers_name_their_engines_and_weights() {
    let sandbox = with_weights();
    sandbox.write("gguf/mmproj-f16.gguf", sandbox.read("hot.gguf"));
    let listing = |owner: &str| json!({"data": [{"id": "eye", "owned_by": owner, "root": sandbox.path("qwen")}]});
    let props = |build: &str, modalities: Value| {
        let props = json!({"total_slots": 1, "build_info": build, "model_path": sandbox.path("gguf/text.gguf"), "modalities": modalities});
        json!({"/v1/models": listing("llamacpp"), "/props": props})
    };
    let in_mlx = json!({"data": [{"id": "eye", "compatibility_type": "mlx"}]});
    for (answers, engine, words) in [
        (json!({"/v1/models": listing("vllm"), "/version": {"version": "0.35.1"}}), "vllm-0.35", "float16"),
        (
            json!({"/v1/models": listing("sglang"), "/server_info": {"model_path": "a/b", "version": "1.0.1", "dtype": "bfloat16"}}),
            "sglang-1.0",
            "in bfloat16",
        ),
        (json!({"/v1/models": listing("organization_owner"), "/api/v0/models": in_mlx}), "lm-studio-mlx", "metal"),
        (json!({"/v1/models": listing("someone")}), "reference", "no profile for this kind of server"),
        (props("b10200-abc", json!({"vision": true, "video": true})), "llama.cpp-b10488", "beside its model"),
        (props("b1-abc", json!({"vision": true})), "llama.cpp-b9222", "beside its model"),
        (props("b0-unknown", json!({"vision": true, "video": true})), "llama.cpp-1.0", "does not show how old it is"),
    ] {
        let server = Routes::fixed(answers);
        let result =
            sandbox.run(&format!("tokens a.png --for-server {} --json", server.url)).exits(0).notes(words).json();
        assert_eq!(result["engine"], engine);
    }
}

#[test]
fn a_scan_is_resumed_under_the_profile_that_it_began_with() {
    let sandbox = with_weights();
    sandbox.run("scan pages -m hot.gguf -e llama.cpp-0.6 --emulate cpu -o run").exits(0);
    for flags in ["", "-e llama.cpp"] {
        let result =
            sandbox.run(&format!("scan pages -m hot.gguf {flags} --emulate cpu --resume run --json")).exits(0).json();
        assert_eq!(result["tower"]["engine"]["name"], "llama.cpp-0.6");
    }
    sandbox.run("scan pages -m hot.gguf -e llama.cpp-1.0 --emulate cpu --resume run").fails(2, "other settings");
}

#[test]
fn safe_says_what_it_covers() {
    let sandbox = with_weights();
    for (command, images) in [("activations a.png", "this image"), ("scan pages", "these images")] {
        let ran = sandbox.run(&format!("{command} -m hot.gguf --emulate cpu")).exits(0);
        ran.says(&format!(
            "only the vision tower, on {images}, under llama.cpp-1.0 on x86. The language model was not run"
        ));
    }
}
