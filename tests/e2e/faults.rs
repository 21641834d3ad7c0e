//! Kills and full disks lose no result, spoil no cache and leave no server.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::support::checkpoint::Tiny;
use crate::support::hub::{COMMIT, TestHub};
use crate::support::server::{Scripted, chats, patterns, program, running, started_by_vdiag};
use crate::support::{Ran, Sandbox, read_json};

/// Writing past so many blocks of 512 bytes fails, as it does on a full disk.
fn room_for(blocks: u32) -> String {
    format!("trap '' XFSZ; ulimit -f {blocks}")
}

fn quietly(command: &mut Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

#[track_caller]
fn eventually(is_so: impl Fn() -> bool) {
    assert!((0..3000).any(|_| is_so() || {
        std::thread::sleep(Duration::from_millis(10));
        false
    }));
}

#[test]
fn a_killed_vdiag_leaves_no_container() {
    let sandbox = Sandbox::new();
    let serve = format!("port=${{6#*:}}; exec '{}' port=${{port%:*}} suspect=a.png fault=hang", program().display());
    sandbox.write("engine", format!("#!/bin/sh\necho \"$1\" >> engine.log\ncase $1 in run) {serve};; esac"));
    std::fs::set_permissions(sandbox.path("engine"), std::fs::Permissions::from_mode(0o755)).unwrap();
    sandbox.write("sub/m.toml", "");
    sandbox.write(
        "m.toml",
        "images.suspect = 'a.png'\nserver.container = { engine = './engine', image = 'eye', port = 80 }",
    );
    let vdiag = quietly(sandbox.command("matrix ../m.toml").current_dir(sandbox.path("sub")));
    eventually(|| chats(&sandbox).len() == 2);
    kill(vdiag);
    eventually(|| running(&sandbox).is_empty() && sandbox.read("engine.log").ends_with(b"rm\n"));
}

#[test]
fn a_server_that_leaves_its_process_group_is_ended_all_the_same() {
    let serve = format!("'{}' port={{port}} suspect=page.png fault=hang", program().display());
    let wrapped = |sandbox: &Sandbox, image: &str, wrapper: &str| {
        let mut command = sandbox.command(&format!("probe {image} -o out -- /bin/sh -c"));
        command.arg(wrapper.replace("SERVE", &serve));
        command
    };
    for wrapper in [
        "timeout 60 SERVE; echo ended",
        "setsid SERVE &",
        "env -i /usr/bin/setsid -w SERVE; echo ended",
        "env -i /usr/bin/setsid -f SERVE",
    ] {
        let sandbox = Sandbox::new();
        Ran::of(&mut wrapped(&sandbox, "a.png", wrapper)).exits(0);
        assert_eq!(running(&sandbox), [] as [String; 0], "{wrapper}");
    }

    let sandbox = Sandbox::new();
    let vdiag = quietly(&mut wrapped(&sandbox, "page.png", "timeout 60 SERVE; echo ended"));
    eventually(|| chats(&sandbox).len() == 2);
    sandbox.run("activations a.png -m qwen -o out").fails(2, "another run of vdiag is writing there");
    kill(vdiag);
    eventually(|| running(&sandbox).is_empty());
}

#[test]
fn a_matrix_killed_at_any_point_is_whole_and_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.write("m.toml", started_by_vdiag("n={n}") + &format!("[axes]\nn = {:?}", Vec::from_iter(0..16)));
    let (result, mut kept) = (sandbox.path("out/result.json"), Vec::new());
    let line = || if result.exists() { "matrix m.toml --resume out" } else { "matrix m.toml -o out" };
    for round in 0..25 {
        let vdiag = quietly(&mut sandbox.command(line()));
        std::thread::sleep(Duration::from_millis(7 * round));
        kill(vdiag);
        if result.exists() {
            let cells: Vec<Value> = serde_json::from_value(read_json(&result)["cells"].take()).unwrap();
            assert!(kept.iter().all(|cell| cells.contains(cell)));
            kept = cells;
        }
    }
    assert_eq!(patterns(&sandbox.run(&format!("{} --json", line())).exits(1).json()), ["HXH"; 16]);
    eventually(|| running(&sandbox).is_empty());
}

#[test]
fn a_server_that_is_killed_is_a_crash_and_its_children_go_too() {
    let sandbox = Sandbox::new();
    sandbox.write("m.toml", started_by_vdiag("fault=hang; child=1"));
    let mut vdiag = quietly(&mut sandbox.command("matrix m.toml -o out"));
    eventually(|| chats(&sandbox).len() == 2);
    Command::new("sh").args(["-c", &format!("kill -KILL {}", running(&sandbox)[0])]).status().unwrap();
    assert_eq!(vdiag.wait().unwrap().code(), Some(1));
    assert_eq!(read_json(sandbox.path("out/result.json"))["cells"][0]["steps"][1]["outcome"], "crash");
    assert_eq!(running(&sandbox), [] as [String; 0]);
}

#[test]
fn a_full_disk_spoils_no_earlier_result_and_the_new_one_is_still_printed() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "");
    for line in
        ["activations a.png -m qwen", &format!("probe a.png --url {}", server.address), "bisect layers a.png -m qwen"]
    {
        let line = format!("{line} --json -o out");
        let kind = sandbox.run(&line).exits(0).json()["kind"].take();
        let (before, files) = (sandbox.read("out/result.json"), || sandbox.path("out").read_dir().unwrap().count());
        let (count, ran) = (files(), Ran::of(&mut sandbox.limited(&room_for(1), &line)).exits(125));
        assert!(ran.stderr.contains("cannot write") && sandbox.read("out/result.json") == before && files() == count);
        assert!(kind == "bisect" || ran.json()["kind"] == kind);
    }
    assert_eq!(read_json(sandbox.path("out/result-earlier-1.json"))["kind"], "activations");
    assert_eq!(read_json(sandbox.path("out/result-earlier-2.json"))["kind"], "matrix");
}

struct Cached {
    sandbox: Sandbox,
    hub: TestHub,
}

impl Cached {
    fn new() -> Self {
        Self { sandbox: Sandbox::new(), hub: TestHub::new(&[("acme/tower", &Tiny::qwen())]) }
    }

    fn fetch(&self, limits: &str) -> Command {
        let mut command = self.sandbox.limited(limits, "activations a.png -m acme/tower --json");
        command.env("HF_ENDPOINT", &self.hub.url).env_remove("HF_HUB_OFFLINE");
        command
    }

    fn file(&self, name: &str) -> PathBuf {
        self.sandbox.path(&format!("hf/vdiag/models--acme--tower/snapshots/{COMMIT}/{name}"))
    }

    #[track_caller]
    fn gives_the_true_tower(&self) -> Ran {
        let ran = Ran::of(&mut self.fetch(":")).exits(0);
        assert_eq!(ran.json()["images"][0]["headroom"], self.sandbox.measure("a.png -m qwen", 0)["headroom"]);
        ran
    }
}

#[test]
fn a_download_survives_a_full_disk_a_kill_and_damage_to_its_part() {
    let cached = Cached::new();
    Ran::of(&mut cached.fetch(&room_for(100))).fails(125, "model.part");
    cached.gives_the_true_tower();

    for round in 0..12 {
        std::fs::remove_dir_all(cached.sandbox.path("hf")).unwrap();
        let vdiag = quietly(&mut cached.fetch(":"));
        std::thread::sleep(Duration::from_millis(6 * round));
        kill(vdiag);
        cached.gives_the_true_tower();
    }

    let cached = Cached::new();
    cached.hub.state().dies_after = Some(100_000);
    Ran::of(&mut cached.fetch(":")).exits(125);
    let mut part = std::fs::read(cached.file("model.part")).unwrap();
    part[50_000..51_000].fill(0);
    std::fs::write(cached.file("model.part"), part).unwrap();
    cached.hub.state().dies_after = None;
    assert!(!cached.gives_the_true_tower().stderr.contains("Resuming"));
}

#[test]
fn cached_settings_that_have_changed_are_fetched_again() {
    let cached = Cached::new();
    cached.gives_the_true_tower();
    let file = cached.file("preprocessor_config.json");
    let good = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, good.replacen("0.4", "0.9", 1)).unwrap();
    cached.gives_the_true_tower();
    assert!(good.contains("0.4") && std::fs::read_to_string(file).unwrap() == good);
}

#[test]
fn a_servers_redirect_is_not_followed_with_the_key() {
    let (sandbox, elsewhere) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let server = Scripted::start(&sandbox, &format!("redirect={}", elsewhere.local_addr().unwrap()));
    let mut command = sandbox.command(&format!("probe a.png --url {} --timeout 5", server.address));
    Ran::of(command.env("VDIAG_API_KEY", "sk-s3cret")).exits(125).says("no chat API at this address");
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err());
}
