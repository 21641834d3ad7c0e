//! Predictions for running servers, against what those servers then answer.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::server::patterns;
use crate::support::{Ran, Sandbox, rig};

pub struct Server {
    pub url: String,
    child: Child,
}

impl Server {
    pub fn start(command: impl FnOnce(u16) -> Command) -> Self {
        let port = vdiag_process::free_port().unwrap();
        let child = command(port).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let server = Self { url: format!("127.0.0.1:{port}"), child };
        let url: vdiag_probe::BaseUrl = server.url.parse().unwrap();
        let mut tries = (0..600).inspect(|_| std::thread::sleep(std::time::Duration::from_millis(100)));
        assert!(tries.any(|_| url.is_listening()));
        server
    }

    /// With paths that only its own folder explains.
    fn llama(program: PathBuf, flags: &[&str]) -> Self {
        Self::start(|port| {
            let mut command = Command::new(program);
            command.args([
                "-m",
                "text-f32.gguf",
                "--mmproj",
                "mmproj-f16.gguf",
                "--no-warmup",
                "--port",
                &port.to_string(),
            ]);
            command.args(flags).current_dir(rig("model"));
            command
        })
    }
}

impl Drop for Server {
    /// Ollama ends its runner only on a polite signal.
    fn drop(&mut self) {
        Command::new("kill").arg(self.child.id().to_string()).status().unwrap();
        self.child.wait().unwrap();
    }
}

pub fn with_the_trigger() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("trigger.png", std::fs::read(rig("model/checkerboard.png")).unwrap());
    sandbox
}

/// The prediction, and the letter that the server earns.
fn predicted_and_observed(sandbox: &Sandbox, server: &Server) -> (Value, String) {
    let predicted =
        sandbox.run(&format!("activations trigger.png --compute f16 --for-server {} --json", server.url)).json();
    let observed =
        sandbox.run(&format!("probe trigger.png --sequence once --max-tokens 16 --url {} --json", server.url)).json();
    assert!(
        predicted["device"]["emulates"] == "x86" && predicted["engines"][0]["warning"].is_null(),
        "{}",
        predicted["engines"]
    );
    (predicted, patterns(&observed).concat())
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_llama_server_gives_its_build_projector_and_settings() {
    let server = Server::llama(rig("llama.cpp/bin/llama-server"), &["-fa", "off"]);
    let (predicted, letter) = predicted_and_observed(&with_the_trigger(), &server);
    assert!(
        predicted["engine"] == "llama.cpp-b9222" && predicted["images"][0]["verdict"] == "overflows" && letter == "X"
    );
    assert!(predicted["model"]["name"].as_str().unwrap().ends_with("model/mmproj-f16.gguf"));
    assert!(predicted["engines"][0]["profile"].as_str().unwrap().contains("flash_attention = false"));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_llama_server_that_wants_a_key_is_not_guessed_at() {
    let server = Server::llama(rig("llama.cpp/bin/llama-server"), &["--api-key", "sesame"]);
    let (sandbox, line) = (with_the_trigger(), format!("tokens trigger.png --for-server {} --json", server.url));
    sandbox.run(&line).fails(125, "set VDIAG_API_KEY");
    let with_the_key = Ran::of(sandbox.command(&line).env("VDIAG_API_KEY", "sesame"));
    assert_eq!(with_the_key.exits(0).json()["engine"], "llama.cpp-b9222");
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp"]
fn slow_llama_server_1_0_answers_the_same_image_well_as_predicted() {
    let (sandbox, program) = (with_the_trigger(), rig("llama.cpp-1.0/bin/llama-server"));
    let (predicted, letter) = predicted_and_observed(&sandbox, &Server::llama(program.clone(), &[]));
    assert!(predicted["engine"] == "llama.cpp-1.0" && predicted["images"][0]["verdict"] == "safe" && letter == "H");

    let mut probe = sandbox.command("probe trigger.png --sequence once --max-tokens 4 --json --");
    probe.arg(program).arg("-m").arg(rig("model/text-f32.gguf")).arg("--mmproj").arg(rig("model/mmproj-f16.gguf"));
    let server = &Ran::of(probe.args(["-lv", "4"])).json()["cells"][0]["server"];
    assert!(server["tower_evidence"].as_str().unwrap().starts_with("mtmd_backends: using CPU"), "{server}");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn ollama_gives_its_release_and_the_blob_in_a_store_that_vdiag_was_not_told_of() {
    let (sandbox, program) = (with_the_trigger(), rig("ollama-0.9.6/bin/ollama"));
    let ollama = |address: &str| {
        let mut command = Command::new(&program);
        command.env("OLLAMA_HOST", address).env("OLLAMA_MODELS", sandbox.path("its-own")).env("HOME", sandbox.path(""));
        command
    };
    let server = Server::start(|port| {
        let mut command = ollama(&format!("127.0.0.1:{port}"));
        command.arg("serve");
        command
    });
    let created = ollama(&server.url).args(["create", "eye", "-f"]).arg(rig("model/Modelfile.f16")).output().unwrap();
    assert!(created.status.success(), "{created:?}");
    let (predicted, letter) = predicted_and_observed(&sandbox, &server);
    assert!(predicted["engine"] == "ollama-0.7" && predicted["images"][0]["verdict"] == "overflows" && letter == "X");
    assert!(predicted["model"]["name"].as_str().unwrap().contains("its-own/blobs/sha256-"));
}
