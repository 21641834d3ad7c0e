//! The shipped matrices, on the real things.

use serde_json::Value;

use crate::support::server::patterns;
use crate::support::{Ran, Sandbox, root};

fn run(name: &str, status: i32) -> Value {
    Ran::of(Sandbox::online().command("matrix --json").arg(root().join("matrices").join(name))).exits(status).json()
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_llama_server_recovers_only_with_flash_attention_and_f32_heals_it() {
    let result = run("llama-server.toml", 1);
    assert_eq!(patterns(&result), ["HXH", "HXX", "HHH", "HHH"]);
    for cell in &result["cells"].as_array().unwrap()[..2] {
        assert!(cell["steps"][1]["nan_confirmed"] == true && cell["steps"][1]["image_tokens"] == 21, "{cell:#}");
        assert!(
            cell["server"]["dialect"] == "llama-server"
                && cell["server"]["tower"] == "cpu"
                && cell["warnings"] == serde_json::json!([])
        );
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_an_old_ollama_stays_poisoned_and_a_new_one_recovers() {
    let result = run("ollama.toml", 0);
    assert_eq!(patterns(&result), ["HXX", "HXH"]);
    for cell in result["cells"].as_array().unwrap() {
        assert!(cell["server"]["version"] == cell["axes"]["release"] && cell["server"]["gpu_share"] == 0.0, "{cell:#}");
        assert!(
            cell["server"]["tower_evidence"] == "CLIP using CPU backend" && cell["warnings"] == serde_json::json!([]),
            "{cell:#}"
        );
    }
    let suspect = &result["cells"][1]["steps"][1];
    assert!(suspect["nan_confirmed"] == true && suspect["image_tokens"] == 20, "{suspect:#}");
}

#[test]
#[ignore = "needs the SmolVLM weights"]
fn slow_the_tower_matrix_runs_with_no_server() {
    assert_eq!(patterns(&run("tower.toml", 1)), ["HXH", "HHH", "HHH"]);
}
