//! However a run on someone else's server ends, that server works afterwards. real_healing.rs has a real one.

use std::process::Stdio;

use serde_json::Value;

use crate::support::guarded::{Answer, send, wait_until};
use crate::support::server::{Scripted, chats};
use crate::support::{Ran, Sandbox, signals};

const SERVERS: [&str; 2] = ["kind=ollama; sticky=true", "kind=llama-server; sticky=true; heals=200"];
const JOBS: [&str; 3] = ["probe page.png", "scan pages", "diagnose page.png"];

fn with_pages() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("pages/page.png", sandbox.read("page.png"));
    sandbox
}

#[track_caller]
fn assert_is_healed(sandbox: &Sandbox, server: &Scripted, case: &str) {
    let state: Value = serde_json::from_str(&Answer::of(send(&server.address, "/state", "", "")).body).unwrap();
    assert!(state["poisoned"] == false && chats(sandbox).len() > 2, "{case}: {state}");
}

#[test]
fn after_a_run_that_ends_by_itself() {
    for (settings, job) in SERVERS.into_iter().flat_map(|settings| JOBS.map(|job| (settings, job))) {
        let sandbox = with_pages();
        let server = Scripted::start(&sandbox, settings);
        sandbox.run(&format!("{job} --url {}", server.address)).exits(1);
        assert_is_healed(&sandbox, &server, &format!("{job} on {settings}"));
    }
}

#[test]
fn after_a_signal_that_comes_before_the_garbage() {
    for (settings, signal) in SERVERS.into_iter().zip(["INT", "TERM"]) {
        for job in JOBS {
            let sandbox = with_pages();
            let server = Scripted::start(&sandbox, &format!("{settings}; pause=true"));
            let mut command = sandbox.command(&format!("{job} --url {}", server.address));
            let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            wait_until(|| sandbox.path("paused").exists());
            signals::send(signal, &child);
            assert_eq!(child.wait().unwrap().code(), Some(130));
            assert_is_healed(&sandbox, &server, &format!("{job} on {settings}"));
        }
    }
}

#[cfg(unix)]
#[test]
fn after_the_budget_and_with_a_full_disk() {
    for settings in SERVERS {
        let sandbox = with_pages();
        let server = Scripted::start(&sandbox, &format!("{settings}; pause=true"));
        sandbox.run(&format!("diagnose page.png --budget 3 --url {}", server.address)).exits(125);
        assert_is_healed(&sandbox, &server, settings);

        // A scan and a diagnosis save before they send, so their disk must fill up midway.
        for (job, blocks) in JOBS.into_iter().zip([1, 60, 30]) {
            let sandbox = with_pages();
            let server = Scripted::start(&sandbox, settings);
            let line = format!("{job} --url {}", server.address);
            let folder = vec!["a".repeat(200); 18].join("/");
            (0..12).for_each(|page| sandbox.write(&format!("pages/{folder}/{page}.png"), sandbox.read("page.png")));
            let limits = format!("trap '' XFSZ; ulimit -f {blocks}");
            Ran::of(&mut sandbox.limited(&limits, &line)).exits(125);
            assert_is_healed(&sandbox, &server, &format!("{job} on {settings}"));
        }
    }
}

#[test]
fn where_there_is_no_way_to_heal_that_is_said_first() {
    let sandbox = with_pages();
    let server = Scripted::start(&sandbox, "kind=tgi");
    for job in JOBS {
        let ran = sandbox.run(&format!("{job} --url {}", server.address));
        let mut notes = ran.stderr.lines().filter(|line| line.contains("no way to heal") || line.contains("page.png"));
        assert!(notes.next().is_some_and(|first| first.contains("no way to heal")), "{}", ran.stderr);
    }
    let ran = sandbox.run(&format!("probe page.png --reset cd --url {}", server.address));
    assert!(!ran.stderr.contains("no way to heal"));
}

#[cfg(unix)]
#[test]
fn an_ollama_that_vdiag_starts_cannot_write_the_users_store() {
    use std::os::unix::fs::PermissionsExt;
    let sandbox = with_pages();
    let script = format!(
        "#!/bin/sh\ncd \"$OLLAMA_MODELS\" && /bin/cat blobs/* manifests/*/* >\"$OLDPWD/seen\" && /bin/rm blobs/*\n\
         echo changed >manifests/a/b; cd \"$OLDPWD\"\nexec {} kind=ollama port=${{OLLAMA_HOST##*:}}",
        crate::support::server::program().display()
    );
    sandbox.write("ollama", script);
    std::fs::set_permissions(sandbox.path("ollama"), PermissionsExt::from_mode(0o755)).unwrap();
    let files = [("store/blobs/sha256-ab", "weights,"), ("store/manifests/a/b", "manifest")];
    files.iter().for_each(|(name, content)| sandbox.write(name, content));
    sandbox.write("m.toml", "images.suspect = 'a.png'\n[server]\nstart = ['./ollama', 'serve']\nurl = '127.0.0.1:{port}'\nenv.OLLAMA_HOST = '127.0.0.1:{port}'");
    for job in ["matrix m.toml", "scan pages -- ./ollama serve", "diagnose a.png -- ./ollama serve"] {
        sandbox.write("seen", "");
        sandbox.run(job);
        assert_eq!(sandbox.read("seen"), b"weights,manifest", "{job}");
        assert!(files.iter().all(|(name, content)| sandbox.read(name) == content.as_bytes()), "{job}");
    }
}

#[test]
fn a_reset_command_that_fails_is_named_without_its_password() {
    let sandbox = with_pages();
    let server = Scripted::start(&sandbox, "kind=tgi; sticky=true");
    sandbox.write("reset.sh", "echo \"the password $1 is wrong\"; exit 1");
    sandbox.write("reset.cmd", "@echo the password %1 is wrong\r\n@exit 1");
    let reset = if cfg!(windows) { "reset.cmd swordfish" } else { "/bin/sh reset.sh swordfish" };
    let mut command = sandbox.command(&format!("diagnose page.png -o out --url {}", server.address));
    let ran = Ran::of(command.args(["--reset", reset])).exits(1);
    let saved = String::from_utf8(sandbox.read("out/result.json")).unwrap();
    assert!(saved.contains("the password [hidden] is wrong") && !(saved + &ran.stdout).contains("swordfish"));
}
