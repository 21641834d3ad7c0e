//! What one run hands to the next: `diagnose --resume`, damaged files, and all that a bug report needs.

use serde_json::json;

use crate::diagnose::{issue, on_a_running_server, result, steps, with_its_own_server};
use crate::support::server::chats;
use crate::support::{Ran, Sandbox};

#[test]
fn a_diagnosis_goes_on_from_where_its_budget_ended() {
    let sandbox = Sandbox::new();
    let server = "fault=500; hangs_at_start=3";
    Ran::of(&mut with_its_own_server(&sandbox, server, "page.png --budget 5")).exits(1).says("--resume out");
    let first = result(&sandbox);
    assert_eq!((steps(&first).as_str(), &first["ending"]), ("health send", &json!("out-of-time")));

    sandbox.run("diagnose --resume out --prompt Hello").fails(2, "takes only --budget");
    let resumed = |server: &str, arguments: &str| {
        let mut command = sandbox.command(&format!("diagnose {arguments} --resume out --"));
        Ran::of(
            command
                .arg(crate::support::server::program())
                .args(["port={port}", "suspect=page.png"])
                .args(server.split("; ")),
        )
    };
    resumed("fault=hang", "page.png").fails(2, "another server");
    resumed(server, "a.png").fails(2, "other images");
    resumed(server, "page.png --expect x").fails(2, "expected text for page.png");
    assert_eq!(result(&sandbox), first);

    sandbox.run("diagnose --resume out").exits(1).says("The cause is the image's file format");
    sandbox.run("diagnose --resume out").fails(2, "has come to its end");
    let second = result(&sandbox);
    assert!(second["ending"] == "finished" && second["resumed_at"] == 2 && second["command"] == first["command"]);
    assert_eq!(second["stages"].as_array().unwrap()[..2], first["stages"].as_array().unwrap()[..]);
}

#[test]
fn a_saved_command_that_the_user_did_not_give_here_is_not_run() {
    let sandbox = Sandbox::new();
    on_a_running_server(&sandbox, "", "page.png").exits(1);
    let mut saved = result(&sandbox);
    saved["command"] = json!(["vdiag", "diagnose", "page.png", "--", "touch", "ran-{port}"]);
    sandbox.write("out/result.json", saved.to_string());
    sandbox.run("diagnose --resume out").fails(2, "only if you gave it in this folder");
}

#[test]
fn a_damaged_file_is_named_before_any_server_starts() {
    let sandbox = Sandbox::new();
    let whole = sandbox.read("qwen/model.safetensors");
    let diagnose = || {
        let mut command = with_its_own_server(&sandbox, "knows=all", "--prompt Hello");
        Ran::of(command.arg("qwen"))
    };
    let mut damaged = whole.clone();
    damaged[whole.len() - 64..].fill(0xFF);
    sandbox.write("qwen/model.safetensors", damaged);
    diagnose().exits(1).says("A file of weights is damaged, in ").says("has NaN or infinity in").says("--resume out");
    assert!(result(&sandbox)["cause"]["weight"].is_string() && !sandbox.path("pids").exists());

    sandbox.write("qwen/model.safetensors", &whole[..whole.len() - 9]);
    diagnose().exits(1).says("is cut: it has");
    assert!(chats(&sandbox).is_empty());

    sandbox.write("qwen/model.safetensors", whole);
    diagnose().exits(0).says("Files (measured): They have no damage in");
}

#[test]
fn the_report_of_a_poisoned_server_has_the_second_request() {
    let sandbox = Sandbox::new();
    Ran::of(&mut with_its_own_server(&sandbox, "fault=glyphs; sticky=true", "page.png")).exits(1);
    let second: serde_json::Value = serde_json::from_slice(&sandbox.read("out/second-request.json")).unwrap();
    assert_eq!(second["messages"][0]["content"][1]["text"], "Describe the image.");
    assert!(issue(&sandbox).replace('\'', "").contains("--data-binary @second-request.json"), "{}", issue(&sandbox));

    let sandbox = Sandbox::new();
    Ran::of(&mut with_its_own_server(&sandbox, "fault=glyphs", "page.png")).exits(1);
    assert!(!sandbox.path("out/second-request.json").exists());
}

#[test]
fn the_log_in_a_bug_report_has_the_crash_that_a_stack_trace_follows() {
    let sandbox = Sandbox::new();
    let log = format!("log=SIGABRT: abort{}", "\ngoroutine waits".repeat(100));
    Ran::of(&mut with_its_own_server(&sandbox, &format!("fault=crash; {log}"), "page.png")).exits(1);
    assert!(
        issue(&sandbox).contains("log around the failure") && issue(&sandbox).contains("SIGABRT"),
        "{}",
        issue(&sandbox)
    );
}

#[test]
fn flags_that_override_the_models_files_are_noted() {
    let sandbox = Sandbox::new();
    let server = "kind=llama-server; knows=all; marks=Hello; --rope-freq-base; 10; --chat-template=llama2; -np; 1";
    let ran = Ran::of(&mut with_its_own_server(&sandbox, server, "--prompt Hello")).exits(1);
    ran.says("--chat-template sets the chat template and --rope-freq-base sets RoPE");
}
