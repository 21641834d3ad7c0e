//! Servers that an app has started, so that their users know neither their address nor their command. They are mocks.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use vdiag_report::command_line;

use crate::diagnose::{issue, result};
use crate::support::server::{Scripted, copy_to, running};
use crate::support::{HOME, Ran, Sandbox, text};

const RUNTIME: &str = "home/.lmstudio/extensions/backends/llama.cpp-any-2.1.0";

fn start(sandbox: &Sandbox, program: &Path, settings: &str, set_up: impl FnOnce(&mut Command, u16)) -> Scripted {
    let (mut command, port) = (Command::new(program), vdiag_process::free_port().unwrap());
    command.env("SCRIPTED", format!("port={port} suspect=page.png fault=glyphs {settings}"));
    set_up(&mut command, port);
    Scripted::of(sandbox, &mut command)
}

fn at_home(sandbox: &Sandbox, line: &str) -> Ran {
    Ran::of(sandbox.command(line).env(HOME, sandbox.path("home")).env("LOCALAPPDATA", sandbox.path("home")))
}

fn diagnose(sandbox: &Sandbox, server: &Scripted) -> Ran {
    at_home(sandbox, &format!("diagnose page.png -o out --url {}", server.address)).exits(1)
}

/// With this system's separators, as vdiag prints it.
fn whole(sandbox: &Sandbox, name: &str) -> String {
    text(&name.split('/').fold(sandbox.path(""), |path, part| path.join(part))).into()
}

fn line(words: &[&str]) -> String {
    command_line(&Vec::from_iter(words.iter().map(|&word| word.into())))
}

fn ollama(sandbox: &Sandbox, program: &Path) -> Scripted {
    start(sandbox, program, "kind=ollama", |command, port| {
        command.arg("serve").env("OLLAMA_HOST", format!("0.0.0.0:{port}")).env("OLLAMA_CONTEXT_LENGTH", "8192");
    })
}

#[test]
fn without_a_server_those_that_run_here_are_listed_and_none_is_sent_anything() {
    let sandbox = Sandbox::new();
    let on_its_port = |command: &mut Command, port: u16| _ = command.args(["--port", &port.to_string()]);
    let own = start(&sandbox, &copy_to(&sandbox, "llama-server"), "", on_its_port);
    let ollama = ollama(&sandbox, &copy_to(&sandbox, "ollama"));
    let runners = ["lib/ollama", RUNTIME]
        .map(|folder| start(&sandbox, &copy_to(&sandbox, &format!("{folder}/llama-server")), "", on_its_port));
    let lm_studio = start(&sandbox, &copy_to(&sandbox, "LM Studio"), "", |_, port| {
        sandbox.write("home/.lmstudio/.internal/http-server-config.json", json!({"port": port}).to_string());
    });
    for job in ["diagnose page.png", "probe", "compare --prompt Hello", "guard"] {
        let mut ran = at_home(&sandbox, job).fails(2, "These are running on this machine");
        for (server, kind) in [(&own, "llama-server"), (&ollama, "ollama"), (&lm_studio, "lm-studio")] {
            ran = ran.notes(&format!("vdiag {job} --url {} # {kind}", server.address));
        }
        assert!(!runners.iter().any(|runner| ran.stderr.contains(&format!("{} ", runner.address))), "{}", ran.stderr);
    }
    assert!(!sandbox.path("requests.jsonl").exists());
    assert!(!sandbox.run("activations").exits(2).stderr.contains("running"));
}

#[test]
fn ollama_is_started_anew_from_its_own_program_with_the_settings_of_its_app() {
    let sandbox = Sandbox::new();
    let program = copy_to(&sandbox, "Program Files/ollama");
    let server = ollama(&sandbox, &program);
    let ran = diagnose(&sandbox, &server).says("ollama stop eye:latest");
    let command = &result(&sandbox)["setup"]["command"];
    let found = command[0].as_str().unwrap();
    assert_eq!(Path::new(found).canonicalize().unwrap(), program.canonicalize().unwrap());
    ran.says(&line(&[
        "OLLAMA_CONTEXT_LENGTH=8192",
        "vdiag",
        "diagnose",
        "page.png",
        "--served-model",
        "eye:latest",
        "--",
        found,
        "serve",
    ]));
    assert!(!issue(&sandbox).contains("Program Files") && (cfg!(windows) || running(&sandbox).len() == 1));
    at_home(&sandbox, &format!("probe a.png --url {}", server.address)).exits(0);
}

#[test]
fn the_log_of_ollamas_app_serves_where_its_process_is_not_seen() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "kind=ollama");
    let log = format!(
        "msg=\"server config\" env=\"map[OLLAMA_HOST:http://{} OLLAMA_KV_CACHE_TYPE:q8_0]\"\nmsg=\"starting runner\" cmd=\"/apps/ollama runner --port 1\"\n",
        server.address
    );
    sandbox.write(if cfg!(windows) { "home/Ollama/server.log" } else { "home/.ollama/logs/server.log" }, log);
    diagnose(&sandbox, &server).says("OLLAMA_KV_CACHE_TYPE").says("--served-model eye:latest -- /apps/ollama serve");
}

#[test]
fn lm_studio_is_replaced_by_its_own_llama_server_on_its_own_files() {
    let sandbox = Sandbox::new();
    let program = copy_to(&sandbox, &format!("{RUNTIME}/llama-server"));
    let chosen = json!([{"model_format": "gguf", "name": "llama.cpp-any", "version": "2.1.0"}]);
    sandbox.write("home/.lmstudio/.internal/backend-preferences-v1.json", chosen.to_string());
    sandbox.write("home/.lmstudio/settings.json", json!({"downloadsFolder": whole(&sandbox, "models")}).to_string());
    let [model, projector, _] = ["Eye-GGUF/Eye-Q4_K_M", "Eye-GGUF/mmproj-Eye-F16", "Ear-GGUF/Ear-Q4_K_M"].map(|name| {
        let name = format!("models/acme/{name}.gguf");
        sandbox.write(&name, crate::support::gguf::Gguf::mmproj(&crate::support::checkpoint::Tiny::qwen()).bytes());
        whole(&sandbox, &name)
    });
    let app = Scripted::start(&sandbox, "kind=lm-studio");
    diagnose(&sandbox, &app)
        .says("lms unload --all")
        .says(&line(&["-m", &model, "--mmproj", &projector]))
        .says("llama.cpp-any-2.1.0");
    assert!(issue(&sandbox).contains("its command line is not known"));

    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    let _runner = start(&sandbox, &program, "", |command, port| {
        command.args([
            "--model",
            &model,
            "--mmproj",
            &projector,
            "--api-key",
            "swordfish",
            "--port",
            &port.to_string(),
            "-ub",
            "77",
        ]);
    });
    let ran = diagnose(&sandbox, &app).says(&line(&["--model", &model, "--mmproj", &projector, "-ub", "77"]));
    assert!(!ran.stdout.contains("swordfish") && !result(&sandbox).to_string().contains("swordfish"));
}

#[cfg(unix)]
#[test]
fn a_runtime_of_lm_studio_gets_its_vendors_libraries() {
    let sandbox = Sandbox::new();
    sandbox
        .write(&format!("{RUNTIME}/backend-manifest.json"), json!({"vendor_lib_package_names": ["cuda"]}).to_string());
    ["cuda", "rocm"].iter().for_each(|name| sandbox.write(&format!("{RUNTIME}/../vendor/{name}/library"), ""));
    vdiag_system::link(Path::new("/bin/sh"), &sandbox.path(&format!("{RUNTIME}/sh"))).unwrap();
    let script =
        format!("echo $LD_LIBRARY_PATH >found; exec '{}' port={{port}}", crate::support::server::program().display());
    Ran::of(sandbox.command(&format!("probe a.png -- {RUNTIME}/sh -c")).arg(script)).exits(0);
    assert!(sandbox.read("found").ends_with(b"backends/vendor/cuda\n"));
}

#[cfg(unix)]
#[test]
fn a_hardened_program_is_said_to_be_so_and_is_predicted_and_compared() {
    let sandbox = Sandbox::new();
    sandbox.write("bin/codesign", "#!/bin/sh\necho 'CodeDirectory v=20500 size=1 flags=0x10000(runtime) hashes=1' >&2");
    std::fs::set_permissions(sandbox.path("bin/codesign"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    // It stands in for a program that refuses the library: a static one, whose server never gets to hear of it.
    let start = r#"fn main() { std::process::Command::new(std::env::args().nth(1).unwrap()).args(std::env::args().skip(2)).env_clear().status().unwrap(); }"#;
    sandbox.write("app.rs", start);
    let linking = if cfg!(target_os = "linux") { "target-feature=+crt-static" } else { "opt-level=0" };
    Ran::of(Command::new("rustc").args(["-C", linking, "app.rs"]).current_dir(sandbox.path(""))).exits(0);
    let mut diagnose = sandbox.command("diagnose page.png -m qwen --served-model eye -o out -- ./app");
    diagnose.arg(crate::support::server::program()).args([
        "port={port}",
        "kind=llama-server",
        "suspect=page.png",
        "fault=glyphs",
    ]);
    Ran::of(diagnose.env("PATH", sandbox.path("bin"))).exits(1).says("Apple's hardened runtime");
    let steps = crate::diagnose::steps(&result(&sandbox));
    assert!(steps.contains("trace") && steps.contains("predict") && steps.contains("compare"), "{steps}");
}
