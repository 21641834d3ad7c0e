//! A real llama-server for Windows, as tests/windows/build-llama.cpp makes it, on the rig's models.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::diagnose::{issue, result};
use crate::support::guarded::{Answer, Guarded, send, wait_until};
use crate::support::server::copy_to;
use crate::support::traced::{QUESTION, assert_has, assert_near, fault, product};
use crate::support::{Ran, Sandbox, rig, root, text};

fn named_by(variable: &str) -> PathBuf {
    std::path::absolute(std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"))).unwrap()
}

fn file(name: &str) -> String {
    text(&std::path::absolute(rig(name)).unwrap()).into()
}

/// Under Wine, starting a second thread for each node takes far longer than the node.
fn llama_server(model: &str, projector: Option<&str>) -> Vec<String> {
    let mut words = vec![text(&named_by("VDIAG_TEST_LLAMA_SERVER")).into(), "-m".into(), file(model)];
    words.extend(projector.into_iter().flat_map(|projector| ["--mmproj".into(), file(projector)]));
    words.extend("-c 1024 -np 1 -t 1 --no-warmup".split(' ').map(String::from));
    words
}

fn smolvlm() -> Vec<String> {
    llama_server("model/text.gguf", Some("model/mmproj-f16.gguf"))
}

fn with_images() -> Sandbox {
    let sandbox = Sandbox::online();
    sandbox.write("клетки.png", std::fs::read(rig("model/checkerboard.png")).unwrap());
    sandbox
}

#[test]
#[ignore = "needs VDIAG_TEST_LLAMA_SERVER and the rig"]
fn one_overflow_is_predicted_and_another_is_measured_and_mended() {
    let sandbox = with_images();
    let mut activations = sandbox.command("activations клетки.png --json -m");
    let predicted = Ran::of(activations.arg(file("model/mmproj-f16.gguf"))).exits(1).json();
    assert_eq!(predicted["images"][0]["verdict"], "overflows");

    // ggml could not open a library in such a folder.
    sandbox.write("временная/.keep", "");
    let mut diagnose = sandbox.command("diagnose клетки.png --max-tokens 12 --budget 1800 -o out --");
    // This release keeps a product's input in f32 on the CPU, but not the sum of a quantized block.
    let server = llama_server("for-windows/text.gguf", Some("for-windows/tower.gguf"));
    Ran::of(diagnose.args(server).env("TMP", sandbox.path("временная"))).exits(1).says("and the fix is confirmed");
    assert_has(
        &result(&sandbox)["cause"],
        json!({"kind": "f16-overflow", "evidence": "measured", "weight": "blk.0.ffn_down.weight"}),
    );
    let issue = issue(&sandbox);
    assert!(
        issue.contains("llama-server.exe -m text.gguf") && !issue.contains(r":\") && !issue.contains("draft"),
        "{issue}"
    );
}

#[test]
#[ignore = "needs VDIAG_TEST_LLAMA_SERVER and the rig"]
fn a_runner_whose_backend_variable_is_taken_is_traced_and_emulated() {
    let sandbox = with_images();
    let mut trace = sandbox.command("trace --sequence once --max-tokens 2 --emulate ampere -o out --prompt");
    // For a few tokens, ggml's CUDA kernels sum in f32.
    trace.args([QUESTION, "--"]);
    trace.arg(copy_to(&sandbox, "ollama")).arg("serve").args(llama_server("planted/text-output.gguf", None));
    Ran::of(trace.args(["--port", "{port}"]).env("SCRIPTED", "runner=1")).exits(1);
    let cell = &result(&sandbox)["cells"][0];
    assert_has(fault(cell, 0), json!({"weight": "blk.11.ffn_down.weight", "cause": "output", "evidence": "emulated"}));
    assert_eq!(product(cell, 0, "blk.0.attn_q.weight")["backends"], json!(["CPU"]));
}

#[test]
#[ignore = "needs VDIAG_TEST_LLAMA_SERVER and the rig"]
fn a_wrong_setting_is_placed_against_another_command() {
    let sandbox = with_images();
    let sound = llama_server("model/text.gguf", Some("model/mmproj-f32.gguf"));
    let line = Vec::from_iter(sound.iter().map(|word| format!("\"{word}\""))).join(" ");
    let mut compare = sandbox.command("compare клетки.png --max-tokens 8 -o out --against-command");
    Ran::of(compare.args([&line, "--"]).args(&sound).args(["--rope-freq-base", "1000"])).exits(1);
    assert_has(
        &result(&sandbox)["references"][0]["first_divergence"],
        json!({"name": "RoPE base", "values": ["1000", "100000"]}),
    );
}

#[test]
#[ignore = "needs VDIAG_TEST_LLAMA_SERVER and the rig"]
fn a_running_server_is_found_by_its_process_and_guarded() {
    let sandbox = with_images();
    let (words, port) = (smolvlm(), vdiag_process::free_port().unwrap());
    let arguments = [&words[1..], &["--port".into(), port.to_string()]].concat();
    let mut command = Command::new(&words[0]);
    command.stderr(std::process::Stdio::null());
    let _server = vdiag_system::Family::start(command, &arguments, None, &[]).unwrap();
    let url: vdiag_probe::BaseUrl = format!("127.0.0.1:{port}").parse().unwrap();
    wait_until(|| url.is_listening());
    sandbox.run("diagnose").exits(2).notes(&format!("vdiag diagnose --url 127.0.0.1:{port} # llama-server"));
    let predicted = sandbox.run(&format!("activations клетки.png --compute f16 --for-server {url}"));
    assert!(
        predicted.stdout.contains("mmproj-f16.gguf") || predicted.stderr.contains("mmproj-f16.gguf"),
        "{predicted:?}"
    );
    predicted.notes("it has no GPU open");

    let guard = Guarded::start(&sandbox, &format!("--url {url}"));
    let status_of = |(image, bias): (&str, f32)| {
        let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, std::fs::read(rig(image)).unwrap());
        let image = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{encoded}")}});
        let content = json!([image, {"type": "text", "text": "Describe the image."}]);
        let messages = json!([{"role": "user", "content": content}]);
        let body = json!({"messages": messages, "max_tokens": 40, "temperature": 0, "logit_bias": [["?", bias]]});
        Answer::of(send(&guard.address, "/v1/chat/completions", "", &body.to_string())).status
    };
    // No image overflows this release on the CPU, so the bias garbles the second reply.
    let requests = [("model/red-circle.png", 0.0), ("model/checkerboard.png", 100.0), ("model/blue-square.png", 0.0)];
    assert_eq!(requests.map(status_of), [200, 422, 200]);
    assert_has(&guard.stop()["incidents"][0], json!({"is_trigger": true}));
}

#[test]
#[ignore = "needs VDIAG_TEST_WINDOWS_PYTHON, a Python with PyTorch"]
fn a_script_is_traced_and_looked_into() {
    let sandbox = Sandbox::online();
    let mut trace = sandbox.command("trace -o out --");
    trace
        .arg(named_by("VDIAG_TEST_WINDOWS_PYTHON"))
        .arg(root().join("tests/oracle/traced_programs.py"))
        .arg("gate-times-up");
    Ran::of(&mut trace).exits(1);
    let cell = &result(&sandbox)["cells"][0];
    assert_has(fault(cell, 0), json!({"op": "aten.mul", "node": "layers.1"}));
    assert_near(&fault(cell, 0)["true_result"], 90_000.0);
}
