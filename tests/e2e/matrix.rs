//! `vdiag matrix` with servers that it starts.

#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::support::server::{chats, patterns, running, started_by_vdiag};
use crate::support::{Ran, Sandbox, read_json, signals};

fn command(sandbox: &Sandbox, flags: &str) -> Command {
    let mut command = sandbox.command(&format!("matrix m.toml {flags}"));
    let system = if cfg!(windows) { r"C:\Windows\System32" } else { "/usr/bin:/bin" };
    command.env(
        "PATH",
        std::env::join_paths([sandbox.path("bin")].into_iter().chain(std::env::split_paths(system))).unwrap(),
    );
    command
}

fn run(sandbox: &Sandbox, file: &str, status: i32) -> (Ran, Value) {
    sandbox.write("m.toml", file);
    (Ran::of(&mut command(sandbox, "-o out")).exits(status), read_json(sandbox.path("out/result.json")))
}

fn saved(sandbox: &Sandbox, file: &str) -> String {
    String::from_utf8(sandbox.read(file)).unwrap()
}

fn assert_all_stopped(sandbox: &Sandbox) {
    assert_eq!(running(sandbox), [] as [String; 0]);
}

#[test]
fn each_cell_gets_a_fresh_server_and_the_axes_are_weighed() {
    let sandbox = Sandbox::new();
    let rest = "env.SCRIPTED_HEALED = '{cure}'\nbefore = ['touch', 'before']\nsetup = [['rm', 'before'], ['touch', 'up']]\nstop = ['rm', 'up']
        [request]\noptions.top_k = '{k}'\n[axes]\ncure = ['unset', 1]\nsticky = [true, false]\nk = [1, 2]";
    let in_cmd = rest.replace("'touch', '", "'cmd', '/C', 'echo>").replace("'rm', '", "'cmd', '/C', 'del ");
    sandbox.write("m.toml", started_by_vdiag("sticky={sticky}; child=1") + if cfg!(windows) { &in_cmd } else { rest });
    // The user's shell must not heal the control.
    let ran = Ran::of(command(&sandbox, "-o out").env("SCRIPTED_HEALED", "1")).exits(1);
    assert_eq!(
        patterns(&read_json(sandbox.path("out/result.json"))),
        ["HXX", "HXX", "HXH", "HXH", "HHH", "HHH", "HHH", "HHH"]
    );
    let ran = ran.says("cure changed the outcome. - sticky changed the outcome, but only whether the server recovers.");
    assert!(!ran.says("k did not change the outcome").stdout.contains("Warnings"));
    assert!(
        saved(&sandbox, "pids").lines().count() == 8
            && chats(&sandbox)[0]["top_k"] == 1
            && !sandbox.path("up").exists()
    );
    assert_all_stopped(&sandbox);
}

#[test]
fn expectations_gate_and_repeats_give_rates() {
    let rows = |expect: &str| format!("{}[[rows]]\nexpect = '{expect}'", started_by_vdiag(""));
    run(&Sandbox::new(), &rows("HXH"), 0).0.says("HXH, met");
    run(&Sandbox::new(), &rows("HHH"), 1).0.says("HHH, not met");
    let (ran, result) = run(&Sandbox::new(), &format!("repeats = 3\n{}", started_by_vdiag("flaky=1")), 1);
    assert_eq!(patterns(&result), ["HXH"]);
    ran.says("flaky: HHH 2 of 3, HXH 1 of 3");
}

#[test]
fn a_server_that_never_starts_is_not_measured_and_shows_its_log() {
    let (ran, result) = run(&Sandbox::new(), &started_by_vdiag("exit=1; log=no such weights"), 125);
    assert!(
        patterns(&result) == ["---"]
            && result["cells"][0]["server"]["log_tail"].to_string().contains("no such weights")
    );
    ran.says(if cfg!(windows) { "exited with exit code: 3" } else { "exited with exit status: 3" })
        .says("no such weights");

    let sandbox = Sandbox::new();
    run(&sandbox, &(started_by_vdiag("loading=1") + "startup_timeout = 1"), 125).0.says("not ready within");
    assert_all_stopped(&sandbox);
    run(&sandbox, "images.suspect = 'a.png'\nserver = { start = ['absent'], url = 'localhost:{port}' }", 125)
        .0
        .says("cannot run absent");
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let fixed = started_by_vdiag("").replace("127.0.0.1:{port}", &other.local_addr().unwrap().to_string());
    run(&sandbox, &fixed, 125).0.says("another server is at");
}

#[test]
fn a_tower_on_the_wrong_processor_gives_no_conclusion() {
    let file = started_by_vdiag("kind=ollama; vram=100; log=CLIP using {backend} backend");
    let axes = "\n[axes]\nbackend = ['CUDA0', 'CPU', 'Unheard']";
    let (ran, result) = run(&Sandbox::new(), &format!("{file}require.tower = 'gpu'{axes}"), 1);
    assert_eq!(patterns(&result), ["HXH", "---", "---"]);
    ran.says("but it ran on the CPU").says("nothing shows where it ran");
    let (ran, _) = run(&Sandbox::new(), &format!("{file}{axes}"), 1);
    ran.says("ran on the CPU although the model was on a GPU")
        .says("on the CPU in some cells (CPU) while others used a GPU");
}

#[test]
fn a_variable_that_the_server_never_mentions_is_flagged() {
    let (ran, result) =
        run(&Sandbox::new(), &(started_by_vdiag("") + "env = { SCRIPTED_HEALED = 1, GGML_MADE_UP = 1 }"), 0);
    assert_eq!(result["cells"][0]["server"]["unread_env"], serde_json::json!(["GGML_MADE_UP"]));
    ran.says("never mention GGML_MADE_UP");
}

#[test]
fn a_key_reaches_the_server_and_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write("m.toml", started_by_vdiag("key=sk-s3cret; log=my key is sk-s3cret; fault=error-200"));
    let ran = Ran::of(command(&sandbox, "-o out").env("VDIAG_API_KEY", "sk-s3cret")).exits(1).says("for [hidden]");
    let log = format!(
        "out/{}",
        read_json(sandbox.path("out/result.json"))["cells"][0]["server"]["log_file"].as_str().unwrap()
    );
    let texts =
        [saved(&sandbox, "out/result.json"), saved(&sandbox, "out/report.html"), saved(&sandbox, &log), ran.stdout];
    assert!(texts.iter().all(|text| text.contains("[hidden]") && !text.contains("s3cret")));

    sandbox.write("m.toml", started_by_vdiag("") + "[request]\nprompt = 'sk-s3cret'\noptions.user = 'sk-s3cret'");
    let rehearsed = Ran::of(command(&sandbox, "--dry-run").env("VDIAG_API_KEY", "sk-s3cret")).exits(0);
    assert!(!rehearsed.says("[hidden]").stdout.contains("s3cret"));
}

#[test]
fn ctrl_c_stops_the_servers_and_the_run_can_be_resumed() {
    let sandbox = Sandbox::new();
    let file = |timeout: u32, faults: &str| {
        format!(
            "{}[request]\ntimeout = {timeout}\n[axes]\nfault = {faults}",
            started_by_vdiag("fault={fault}; child=1")
        )
    };
    sandbox.write("m.toml", file(60, "['glyphs', 'hang']"));
    let mut vdiag = command(&sandbox, "-o out").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    // The first cell makes five requests, and the second hangs in its second.
    while chats(&sandbox).len() < 7 {
        assert!(vdiag.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(patterns(&read_json(sandbox.path("out/result.json"))), ["HXH"]);
    signals::send("INT", &vdiag);
    assert_eq!(vdiag.wait().unwrap().code(), Some(130));
    assert_all_stopped(&sandbox);
    sandbox.run("report out --format markdown").says("1 not run");

    sandbox.write("m.toml", file(2, "['hang']"));
    Ran::of(&mut command(&sandbox, "--resume out")).fails(2, "has a cell (glyphs)");
    sandbox.write("m.toml", file(2, "['glyphs', 'hang']"));
    assert_eq!(patterns(&Ran::of(&mut command(&sandbox, "--resume out --json")).exits(1).json()), ["HXH", "HXH"]);
    assert_eq!(saved(&sandbox, "pids").lines().count(), 3);
}

#[cfg(unix)]
#[test]
fn a_container_is_pulled_first_published_on_loopback_and_always_removed() {
    let sandbox = Sandbox::new();
    let engine = format!(
        "#!/bin/sh\necho \"$*$SETTING\" >> engine.log\ncase $1 in\nrun) port=${{6#*:}}; exec '{}' port=${{port%:*}} \"$(echo \"$*\" | grep -o exit=1)\";;
         exec) case \"$*\" in *' PATH '*) echo /bin/sh;; esac;;\nesac",
        crate::support::server::program().display()
    );
    sandbox.write("bin/docker", engine);
    std::fs::set_permissions(sandbox.path("bin/docker"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let file = "images.suspect = 'a.png'\n[server]\nenv.SETTING = 'a b'
        container = { image = 'eye:1', port = 80, args = ['--gpus', 'all'], command = ['exit={exit}'] }\n[axes]\nexit = [0, 1]";
    let (ran, result) = run(&sandbox, file, 125);
    assert_eq!(patterns(&result), ["HHH", "---"]);
    ran.says("never mention SETTING");

    let log = saved(&sandbox, "engine.log");
    let lines: Vec<&str> = log.lines().collect();
    assert_eq!(
        lines.iter().map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(),
        ["pull", "run", "exec", "exec", "rm", "run", "rm"]
    );
    let name = lines[1].split(' ').nth(3).unwrap();
    let port = name.rsplit('-').next().unwrap();
    assert_eq!(
        lines[1],
        format!("run --rm --name {name} -p 127.0.0.1:{port}:80 -e SETTING=a b --gpus all eye:1 exit=0")
    );
    assert_eq!([lines[0], lines[4]], ["pull eye:1", &format!("rm -f {name}")]);
}

#[test]
fn a_tower_predicts_alone_or_beside_a_server() {
    let tower = "[tower]\nmodel = 'qwen'\nmax-pixels = 9000\nscale = 'blocks.1.mlp.down={by}'\ncompute = '{compute}'
        [axes]\nby = [1, 3e4]\ncompute = ['F16', 'bf16']";
    let (ran, result) = run(&Sandbox::new(), &format!("sequence = 'once'\nimages.suspect = 'page.png'\n{tower}"), 1);
    assert_eq!(patterns(&result), ["H", "H", "X", "H"]);
    ran.says("predicted to fail").says("blocks.1.mlp.down overflows f16").says("not from a server");
    let (ran, result) = run(&Sandbox::new(), &(started_by_vdiag("") + tower), 1);
    assert!(result["cells"][0]["pattern"] == "HXH" && result["cells"][0]["prediction"]["pattern"] == "HHH");
    ran.says("observed predicted");
}
