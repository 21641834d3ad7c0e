//! What each system does in its own way, and must do all the same.

use std::process::Stdio;

use crate::support::guarded::wait_until;
use crate::support::server::{Scripted, chats, copy_to, patterns, running, started_by_vdiag};
use crate::support::{Ran, Sandbox, read_json};

#[test]
fn no_server_and_no_child_of_one_outlives_a_vdiag_that_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.write("m.toml", started_by_vdiag("fault=hang; child=1"));
    let mut vdiag = sandbox.command("matrix m.toml").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| chats(&sandbox).len() == 2);
    assert_eq!(running(&sandbox).len(), 2);
    vdiag.kill().and_then(|()| vdiag.wait()).unwrap();
    wait_until(|| running(&sandbox).is_empty());
}

#[test]
fn paths_may_have_spaces_and_any_script() {
    let sandbox = Sandbox::new();
    let program = copy_to(&sandbox, "Мои программы/服务 器");
    sandbox.write("صور جديدة/頁 1.png", sandbox.read("page.png"));
    let mut probe = sandbox.command("probe");
    probe.arg(sandbox.path("صور جديدة").join("頁 1.png")).args(["-o", "résultats 猫", "--"]).arg(program);
    Ran::of(probe.args(["port={port}", "suspect=page.png", "fault=glyphs"])).exits(1).says("頁 1.png");
    let result = read_json(sandbox.path("résultats 猫/result.json"));
    assert!(patterns(&result) == ["HXH"] && !result.to_string().contains(r"\\?\\"), "{result}");
}

#[test]
fn a_reset_command_keeps_its_quotes() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "sticky=true");
    let mut probe = sandbox.command(&format!("probe page.png --url {} --reset", server.address));
    Ran::of(probe.arg(r#"echo done> "has been reset""#)).exits(1);
    assert!(sandbox.read("has been reset").starts_with(b"done"));
}
