//! `vdiag trace` where there is nothing to trace, and how it sets a program up. real_trace.rs has real servers.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::server::{chats, patterns, program, started_by_vdiag};
use crate::support::traced::clamped_run;
use crate::support::{Ran, Sandbox, root, text};

fn step(result: &Value) -> &Value {
    &result["cells"][0]["steps"][0]
}

fn reason(result: &Value) -> &str {
    step(result)["reason"].as_str().unwrap()
}

/// What a traced shell prints for `script`.
fn in_a_shell(command: &mut Command, script: &str) -> String {
    let result = Ran::of(command.args(["--json", "--", "/bin/sh", "-c", script])).exits(125).json();
    step(&result)["reply"]["text"].as_str().unwrap().trim().into()
}

#[test]
fn another_engine_is_never_called_clean_or_faulty() {
    let sandbox = Sandbox::new();
    let server = format!("{} port={{port}} suspect=page.png fault=glyphs", program().display());
    for (image, replies) in [("a.png", "HHH"), ("page.png", "HXH")] {
        let ran = sandbox.run(&format!("trace {image} -o out -- {server}")).exits(125);
        let ran = ran
            .says("NOT TRACED")
            .says("no module of PyTorch or MLX")
            .says(&format!("Its replies alone were {replies}"));
        assert!(!ran.stdout.contains("NO OVERFLOW") && !ran.stdout.contains("--emulate"), "{}", ran.stdout);
        assert_eq!(patterns(&sandbox.run("report out --json").json()), ["---"]);
    }
}

#[test]
fn a_program_that_does_not_load_the_library_or_does_not_start_says_so() {
    let sandbox = Sandbox::new();
    let hello = "fn main() { println!(\"Hello there.\"); }";
    sandbox.write("hello.rs", hello);
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["-C", "target-feature=+crt-static", "hello.rs"]).current_dir(sandbox.path(""));
    Ran::of(&mut rustc).exits(0);
    let result = sandbox.run("trace --json -- ./hello").exits(125).json();
    assert!(reason(&result).contains("was not loaded") && reason(&result).contains("static build"), "{result:#}");

    assert!(reason(&sandbox.run("trace --json -- ./absent").exits(125).json()).starts_with("cannot run ./absent"));
    let mut failing = sandbox.command("trace -- /bin/sh -c");
    Ran::of(failing.arg("echo no such model >&2; exit 3")).exits(125).says("exit status: 3").says("no such model");
    sandbox.run("trace --timeout 0.2 -- /bin/sleep 100").exits(125).says("NOT TRACED");
}

#[test]
fn a_ggml_that_is_not_as_expected_is_refused_and_runs_on() {
    let sandbox = Sandbox::new();
    let compile = |arguments: &[&str]| {
        let mut compiler = Command::new("cc");
        compiler.arg(root().join("tests/trace/mock_ggml.c")).arg("-I").arg(root().join("crates/vdiag-trace/library"));
        Ran::of(compiler.args(arguments).current_dir(sandbox.path(""))).exits(0);
    };
    for (kind, why) in [("-DINCOMPLETE", "does not export ggml_tensor_overhead"), ("-DCOMPLETE", "a tensor's size")] {
        compile(&[kind, "-shared", "-fPIC", "-o", "libany-name.so"]);
        compile(&["-DPROGRAM", "./libany-name.so", "-o", "program"]);
        let result = sandbox.run("trace --json -- ./program").exits(125).json();
        assert!(reason(&result).starts_with("vdiag refused") && reason(&result).contains(why), "{result:#}");
        assert_eq!(step(&result)["reply"]["text"], "The graphs gave 42 and 42.\n");
    }
}

#[test]
fn the_channel_is_private_and_goes_with_the_run() {
    let sandbox = Sandbox::new();
    sandbox.write("a folder: with all that LD_PRELOAD cannot take/.keep", "");
    let mut command = sandbox.limited("umask 0", "trace");
    command.env("TMPDIR", sandbox.path("a folder: with all that LD_PRELOAD cannot take"));
    let script = r#"folder=${VDIAG_TRACE_SOCKET%/*}; /usr/bin/stat -c %a "$folder"; echo "$folder""#;
    let printed = in_a_shell(&mut command, script);
    let (mode, folder) = printed.split_once('\n').unwrap();
    assert!(mode == "700" && !Path::new(folder).exists(), "{printed}");
}

#[test]
fn the_library_takes_any_libc_and_leaves_the_users_own_libraries_in_place() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("trace");
    command.env("LD_PRELOAD", "libm.so.6").env("GGML_BACKEND_PATH", "own.so");
    let printed =
        in_a_shell(&mut command, r#"/bin/cp "${LD_PRELOAD#*:}" copy.so; echo "$GGML_BACKEND_PATH $LD_PRELOAD""#);
    assert!(printed.starts_with("own.so libm.so.6:/"), "{printed}");
    let library = String::from_utf8_lossy(&sandbox.read("copy.so")).into_owned();
    assert!(library.contains("ggml_backend_init") && !library.contains("GLIBC_"));
}

#[test]
fn a_container_gets_the_library_read_only() {
    let sandbox = Sandbox::new();
    let serve = format!("port=${{6#*:}}; exec '{}' port=${{port%:*}}", program().display());
    sandbox.write("engine", format!("#!/bin/sh\necho \"$LD_PRELOAD$*\" >> engine.log\ncase $1 in run) {serve};; esac"));
    std::fs::set_permissions(sandbox.path("engine"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let file = "images.suspect = 'a.png'\n[server]\ncontainer = { engine = './engine', image = 'eye', port = 80 }\n\
                trace = { emulate = 'Turing', promote = ['a.b', 'c'] }";
    sandbox.write("m.toml", file);
    sandbox.run("matrix m.toml --dry-run").exits(0).says("emulating turing, promoting a.b, promoting c");
    sandbox.run("matrix m.toml").exits(125).says("was not loaded").says("SELinux").says("Docker Desktop");

    let log = String::from_utf8(sandbox.read("engine.log")).unwrap();
    let run = log.lines().find(|line| line.starts_with("run ")).expect("the engine itself is not traced");
    let folder = run.split_once("-e LD_PRELOAD=").unwrap().1.split_once("/libvdiag").unwrap().0;
    assert!(run.ends_with(&format!("-v {folder}:{folder}:ro eye")), "{run}");
    assert!(run.contains(&format!("-e VDIAG_TRACE_SOCKET={folder}/")) && run.contains("PROMOTE=a.b,a.b.weight,c,"));
}

#[test]
fn mistakes_are_refused_before_anything_starts() {
    let sandbox = Sandbox::new();
    for (line, words) in [
        ("trace a.png -- llama-completion -m m.gguf", "does not know where llama-completion listens"),
        ("probe -- llama-completion", "Put {port}"),
        ("trace --emulate x86 -- llama-server", "x86 is none"),
        ("trace --promote a,,b -- llama-server", "is not the name of a weight"),
        ("trace --check off --recompute ROPE -- llama-server", "no reference to recompute with"),
        ("trace absent.png -- llama-server", "absent.png"),
        ("trace --log a.log -- llama-server", "for a running server"),
    ] {
        sandbox.run(line).fails(2, words);
    }
    let started = started_by_vdiag("");
    for (file, words) in [
        (
            "images.suspect = 'a.png'\n[server]\nurl = '127.0.0.1:1'\ntrace = true".into(),
            "m.toml:4: only a server that",
        ),
        (format!("{started}trace = {{ emulat = 'ampere' }}"), "did you mean \"emulate\""),
        (format!("{started}trace = {{ emulate = 'rtx' }}"), "emulate cannot be \"rtx\""),
        (format!("{started}trace = 'ampere'"), "true or false"),
    ] {
        sandbox.write("m.toml", file);
        sandbox.run("matrix m.toml").fails(2, words);
    }
    sandbox.write("m.toml", format!("{started}trace = false"));
    assert_eq!(sandbox.run("matrix m.toml --json").exits(1).json()["cells"][0]["tracing"], Value::Null);
}

#[test]
fn probe_starts_a_server_too_and_keeps_all_of_its_command() {
    let sandbox = Sandbox::new();
    sandbox.write("start", "shift 3; exec \"$@\"");
    let server = ["/bin/sh", "start", "-o", "own", "--json", text(&program()), "port={port}"].map(String::from);
    let result = Ran::of(sandbox.command("probe a.png --json -o out --").args(&server)).exits(0).json();
    assert_eq!(result["command"], json!([&["vdiag", "probe", "a.png", "--"].map(String::from)[..], &server].concat()));
    assert!(patterns(&result) == ["HHH"] && chats(&sandbox).len() >= 3);
}

#[test]
fn a_clamp_is_a_fault_in_every_form_of_the_report() {
    let sandbox = Sandbox::new();
    sandbox.write("run/result.json", clamped_run(&sandbox, "ffn_down").to_string());
    let markdown = sandbox.run("report run --format markdown --redact").exits(0);
    let markdown = markdown.says("1 with a fault inside the server.").says("98,256 (1.500 of the f16 maximum)");
    markdown
        .says("vdiag trace --promote v.blk.1.ffn_down image-1 --")
        .says("The last 64 of 576 columns are wrong in all 41 rows");
    sandbox
        .run("report run --format csv")
        .exits(0)
        .says(",3,clamped,measured,vision,ffn_down,v.blk.1.ffn_down,output,");
    sandbox.run("report run run --format markdown").exits(0).says("## Cause ### Inside the server");
    sandbox.run("report run").exits(0);
    assert!(String::from_utf8(sandbox.read("run/report.html")).unwrap().contains("f16 ceiling, 65,504"));
}

#[test]
fn each_way_of_starting_that_cannot_be_traced_has_its_own_reason() {
    let sandbox = Sandbox::new();
    let script = format!("#!/bin/sh\nfor last; do :; done\nexec /usr/bin/env -i '{}' port=$last", program().display());
    for (name, arguments, words) in [
        ("llama", "serve -m a.gguf", "from a release archive"),
        ("docker", "run eye {port}", "`container` and `trace = true`"),
        ("sudo", "llama-server", "run vdiag itself as that user"),
    ] {
        sandbox.write(name, &script);
        std::fs::set_permissions(sandbox.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
        let result = sandbox.run(&format!("trace a.png --json -- ./{name} {arguments}")).exits(125).json();
        assert!(reason(&result).contains(words) && !reason(&result).contains("vLLM"), "{}", reason(&result));
    }
    sandbox.run("trace a.png -- ./sudo ollama serve").fails(2, "run vdiag itself as that user");
}

#[test]
fn cuda_graphs_are_off_while_tracing() {
    let sandbox = Sandbox::new();
    assert_eq!(in_a_shell(&mut sandbox.command("trace"), "echo Off: $GGML_CUDA_DISABLE_GRAPHS"), "Off: 1");
}
