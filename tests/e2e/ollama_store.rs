//! Finding models in Ollama's store.

use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::{Ran, Sandbox};

fn stocked() -> Sandbox {
    let sandbox = Sandbox::new();
    Gguf::combined(&Tiny::qwen()).install(&sandbox, "ollama.test/library/qwen2.5vl/3b", "model");
    Gguf::mmproj(&Tiny::qwen()).install(&sandbox, "ollama.test/library/split/latest", "projector");
    Gguf::mmproj(&Tiny::qwen()).install(&sandbox, "hub.test/Someone/Fine-Tune/Q4_K_M", "projector");
    sandbox
}

#[test]
fn a_model_is_found_by_any_form_of_its_name() {
    let sandbox = stocked();
    for name in ["qwen2.5vl:3b", "library/Qwen2.5VL:3B", "split", "split:latest", "hub.test/someone/fine-tune:q4_k_m"] {
        let result =
            sandbox.run(&format!("activations a.png --model ollama:{name} --max-pixels 9000 --json")).exits(0).json();
        assert!(result["engine"] == "ollama-0.40" && result["images"][0]["verdict"] == "safe", "{name}");
        assert!(result["command"].to_string().contains(&format!(r#""ollama:{name}","--engine","ollama-0.40""#)));
    }
}

#[test]
fn the_usual_store_is_in_the_home_folder() {
    let sandbox = stocked();
    sandbox.write(".ollama/keep", "");
    std::fs::rename(sandbox.path("store"), sandbox.path(".ollama/models")).unwrap();
    let mut command = sandbox.command("tokens a.png --model ollama:split");
    Ran::of(
        command
            .env_remove("OLLAMA_MODELS")
            .env(crate::support::HOME, sandbox.path(""))
            .env("USERPROFILE", sandbox.path("")),
    )
    .exits(0);
}

#[test]
fn an_old_ollama_hands_a_projector_file_to_llama_cpp() {
    let sandbox = stocked();
    for (name, tokens) in [("qwen2.5vl:3b", 2596), ("split", 3072)] {
        let result = sandbox.run(&format!("tokens checks.png -m ollama:{name} -e ollama-0.24 --json")).exits(0).json();
        assert_eq!(result["images"][0]["tokens"], tokens);
    }
}

#[test]
fn a_missing_model_lists_those_that_are_there() {
    Sandbox::new().run("tokens a.png --model ollama:split").fails(2, "set OLLAMA_MODELS");
    let sandbox = stocked();
    for name in ["qwen2.5vl", "fine-tune:q4_k_m", "../library/split", ""] {
        let ran = sandbox.run(&format!("tokens a.png --model ollama:{name}")).fails(2, "it has ");
        ran.notes("hub.test/Someone/Fine-Tune:Q4_K_M").notes("qwen2.5vl:3b").notes("split:latest");
    }
    sandbox.run("tokens a.png --model ollama:splat").fails(2, "it has split:latest, ");
}

#[test]
fn a_manifest_that_leads_nowhere_is_explained() {
    let sandbox = stocked();
    let layer = |kind: &str, digest: &str| {
        format!(r#"{{"layers": [{{"mediaType": "application/vnd.ollama.image.{kind}", "digest": "{digest}"}}]}}"#)
    };
    for (manifest, words) in [
        (layer("tensor", "sha256:00"), "tensor by tensor"),
        (layer("model", "sha256:../../a.png"), "digest is no SHA-256"),
        (layer("model", "sha256:00"), "cannot read"),
        (r#"{"layers": null}"#.into(), "has no weights on this machine"),
        ("{".into(), "not JSON"),
    ] {
        sandbox.write("store/manifests/ollama.test/library/odd/latest", manifest);
        sandbox.run("tokens a.png --model ollama:odd").fails(2, words);
    }
}

#[test]
fn the_newer_layout_comes_first_and_a_list_gives_the_manifest_for_llama_cpp() {
    let sandbox = stocked();
    let hash_of = |name: &str| {
        sandbox.run(&format!("activations a.png -m {name} --max-pixels 9000 --json")).json()["model"]["sha256"].take()
    };
    Gguf::mmproj(&Tiny::scaled(&[("mlp.down_proj.weight", 2.0)])).install(
        &sandbox,
        "ollama.test/library/converted/latest",
        "projector",
    );
    let [converted, legacy] = ["converted/latest", "qwen2.5vl/3b"]
        .map(|name| sandbox.read(&format!("store/manifests/ollama.test/library/{name}")));
    let wanted = hash_of("ollama:converted");
    assert!(wanted.is_string() && wanted != hash_of("ollama:qwen2.5vl:3b"));

    sandbox.write("store/manifests-v2/ollama.com/library/created/latest", &converted);
    assert_eq!(hash_of("ollama:created"), wanted);
    let child = |digit: &str, runner: &str, manifest: Option<&[u8]>| {
        manifest.inspect(|manifest| sandbox.write(&format!("store/blobs/sha256-{}", digit.repeat(64)), manifest));
        serde_json::json!({"digest": format!("sha256:{}", digit.repeat(64)), "runner": runner})
    };
    let children =
        [child("a", "mlx", None), child("b", "ggml", Some(&legacy)), child("c", "llamacpp", Some(&converted))];
    let list = serde_json::json!({"mediaType": "application/vnd.ollama.manifest.list.v2+json", "manifests": children});
    sandbox.write("store/manifests-v2/ollama.com/library/qwen2.5vl/3b", list.to_string());
    assert_eq!(hash_of("ollama:qwen2.5vl:3b"), wanted);
    std::fs::remove_dir_all(sandbox.path("store/manifests")).unwrap();
    assert_eq!(hash_of("ollama:qwen2.5vl:3b"), wanted);
}
