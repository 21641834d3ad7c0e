//! `vdiag diagnose` on scripted servers. real_diagnose.rs has the real ones.

use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::checkpoint::Tiny;
use crate::support::server::{Scripted, chats, program, running};
use crate::support::traced::assert_has;
use crate::support::{Ran, Sandbox, read_json, signals, text};

/// The run is saved in `out`.
pub fn on_a_running_server(sandbox: &Sandbox, settings: &str, arguments: &str) -> Ran {
    let server = Scripted::start(sandbox, settings);
    sandbox.run(&format!("diagnose {arguments} -o out --url {}", server.address))
}

pub fn with_its_own_server(sandbox: &Sandbox, settings: &str, arguments: &str) -> Command {
    let mut command = sandbox.command(&format!("diagnose {arguments} -o out --"));
    command.arg(program()).args(["port={port}", "suspect=page.png"]).args(settings.split(';').map(str::trim));
    command
}

pub fn result(sandbox: &Sandbox) -> Value {
    read_json(sandbox.path("out/result.json"))
}

pub fn issue(sandbox: &Sandbox) -> String {
    String::from_utf8(sandbox.read("out/issue.md")).unwrap()
}

pub fn steps(result: &Value) -> String {
    let tasks = result["stages"].as_array().unwrap().iter().map(|stage| &stage["task"]);
    Vec::from_iter(tasks.map(|task| task.get("name").unwrap_or(&task["kind"]).as_str().unwrap())).join(" ")
}

/// Saves an image of one colour, which is 112 pixels wide. vdiag would save it with other bytes.
fn fill(sandbox: &Sandbox, name: &str, height: u32, colour: [u8; 3]) {
    vdiag_image::RgbImage::from_pixel(112, height, colour.into()).save(sandbox.path(name)).unwrap();
    sandbox.write(name, [sandbox.read(name), vec![0]].concat());
}

/// Saves `request.json`, with `page.png` so many times and a prompt of so many words.
fn capture(sandbox: &Sandbox, images: usize, words: usize, more: Value) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(sandbox.read("page.png")));
    let mut content = vec![json!({"type": "image_url", "image_url": {"url": url}}); images];
    content.push(json!({"type": "text", "text": "ZEBRA ".repeat(words)}));
    let mut body = json!({"model": "eye", "messages": [{"role": "user", "content": content}]});
    body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    sandbox.write("request.json", body.to_string());
}

#[test]
fn the_poison_image_is_a_predicted_overflow_and_the_server_is_left_healed() {
    let sandbox = Sandbox::new();
    Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 32768.0)]).save(&sandbox, "weights");
    fill(&sandbox, "blue.png", 112, [0, 0, 255]);
    let server = Scripted::start(&sandbox, "kind=ollama; sticky=true; blue=true; vram=100");
    let ran = sandbox.run(&format!("diagnose blue.png -m weights -o out --url {}", server.address)).exits(1);
    let ran = ran.says("The likely cause is an f16 overflow in the vision encoder, and the fix is not confirmed.");
    ran.says("vdiag diagnose blue.png --served-model eye:latest -- ollama serve").notes("left at most");

    let result = result(&sandbox);
    assert!(steps(&result).starts_with("health send reset text-alone good-image resaved reset predict"), "{result:#}");
    assert_has(&result["symptom"], json!({"pattern": "HXX"}));
    let weight = "visual.blocks.1.mlp.down_proj.weight";
    let cause = json!({"kind": "f16-overflow", "evidence": "predicted", "likely": true, "part": "vision"});
    assert_has(&result["cause"], cause);
    assert!(result["cause"]["weight"].as_str().unwrap().ends_with(weight), "{}", result["cause"]);
    assert_has(&result["fix"], json!({"confirmed": false, "file": null}));
    sandbox.run(&format!("probe a.png --url {}", server.address)).exits(0);
}

#[test]
fn the_endless_reply_is_a_loop_and_the_setting_that_ends_it_is_confirmed() {
    let sandbox = Sandbox::new();
    let mut command =
        with_its_own_server(&sandbox, "kind=llama-server; eyes=true; flaw=loops", "a.png --max-tokens 200");
    Ran::of(&mut command).exits(1).says("The cause is a loop in the reply, and the fix is confirmed.");
    let result = result(&sandbox);
    assert_has(&result["fix"], json!({"remedy": "repeat-penalty", "confirmed": true, "file": null}));
    assert!(steps(&result).ends_with("fix fix") && running(&sandbox).is_empty(), "{}", steps(&result));
    assert_eq!(result["stages"].as_array().unwrap().last().unwrap()["attempt"]["pattern"], "HHHHHHH");
    assert!(issue(&sandbox).contains("`repeat_penalty=1.3`"));
}

#[test]
fn a_loop_that_begins_late_is_found_unless_only_vdiags_temperature_brings_it_on() {
    let late = "wordy=A page./Item # is here.*30/and the jar*400";
    let sandbox = Sandbox::new();
    on_a_running_server(&sandbox, late, "a.png").exits(1);
    assert_eq!(
        steps(&result(&sandbox)),
        "health send known-answers longer-reply own-sampling text-alone good-image resaved predict"
    );
    assert_eq!(result(&sandbox)["cause"]["kind"], "reply-loop");
    assert!(chats(&sandbox).iter().any(|chat| chat["temperature"].is_null() && chat["max_tokens"] == 1024));

    let greedy = format!("{late}; when_sampling=A page with some words.");
    on_a_running_server(&Sandbox::new(), &greedy, "a.png").exits(0).says("`--option temperature=0`");
    on_a_running_server(&Sandbox::new(), &greedy, "a.png --option temperature=0").exits(1).says("a loop in the reply");
}

#[test]
fn the_hang_that_depends_on_the_prompt_is_put_down_to_its_length() {
    let sandbox = Sandbox::new();
    capture(&sandbox, 1, 300, Value::Null);
    let settings = "kind=lm-studio; suspect=none; fault=hang; words=200-2000";
    let ran = on_a_running_server(&sandbox, settings, "request.json --first-token-timeout 2");
    ran.exits(1).says("The cause is the prompt's length").says("batch size");
    assert_eq!(
        steps(&result(&sandbox)),
        "health send text-alone short-prompt filler same-control failing-control failing-control"
    );
    assert_has(&result(&sandbox)["reproduction"], json!({"is_private": true, "trigger": null}));
}

#[test]
fn the_image_that_costs_too_many_tokens_is_counted_as_text() {
    let sandbox = Sandbox::new();
    let ran = on_a_running_server(&sandbox, "kind=tgi; eyes=true; flaw=counts-bytes; context=8192", "page.png");
    ran.exits(1).says("counts an image's base64 as text").says("Upgrade TGI");
    assert_eq!(result(&sandbox)["cause"]["kind"], "count-follows-bytes");
}

#[test]
fn the_controls_tell_the_file_the_size_the_text_the_schema_and_the_number_of_images_apart() {
    let schema = json!({"response_format": {"type": "json_object"}});
    let cases = [
        ("fault=500", "page.png", (0, 0, Value::Null), "format-fails"),
        ("suspect=none; fault=500; heights=1700-1900", "page.png", (0, 0, Value::Null), "fails-at-size"),
        ("suspect=none; marks=ZEBRA", "request.json", (1, 3, Value::Null), "request-text"),
        ("suspect=none; fault=500; marks=json_object", "request.json", (1, 3, schema), "schema"),
        ("suspect=none; images=3", "request.json", (3, 3, Value::Null), "fails-with-several"),
        ("suspect=none; fault=500; heights=1700-1900", "request.json", (3, 3, Value::Null), "fails-at-size"),
    ];
    for (settings, suspect, (images, words, more), cause) in cases {
        let sandbox = Sandbox::new();
        fill(&sandbox, "page.png", 1800, [9; 3]);
        capture(&sandbox, images, words, more);
        on_a_running_server(&sandbox, settings, suspect).exits(1);
        assert_eq!(result(&sandbox)["cause"]["kind"], cause, "{settings}: {}", steps(&result(&sandbox)));
    }
}

#[test]
fn a_server_that_is_already_poisoned_is_reset_before_anything_else() {
    // Only the second can see, so the checks find another fault in the first.
    for (settings, option, cause) in [
        ("kind=ollama; sticky=true", "", "ignored-image"),
        ("eyes=true; flaw=poisoned-by-patterns", "--reset echo>reset", "poisoned"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run("pattern checker --size 1350x1800 -o page.png").exits(0);
        let server = Scripted::start(&sandbox, settings);
        capture(&sandbox, 1, 3, Value::Null);
        let (mut client, body) = (TcpStream::connect(&server.address).unwrap(), sandbox.read("request.json"));
        write!(client, "POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
        client.write_all(&body).unwrap();
        assert!(std::io::read_to_string(client).unwrap().contains('?'));
        sandbox.run(&format!("diagnose a.png -o out {option} --url {}", server.address)).exits(1);
        let result = result(&sandbox);
        assert!(steps(&result).starts_with("health reset send"), "{}", steps(&result));
        assert_eq!(result["cause"]["kind"], cause);
    }
}

#[test]
fn a_server_that_cannot_be_reset_is_said_to_be_left_failing_and_gets_no_control() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "sticky=true");
    let diagnose = || sandbox.run(&format!("diagnose page.png -o out --url {}", server.address)).exits(1);
    diagnose().says("still failing");
    assert!(!steps(&result(&sandbox)).contains("good-image"));
    assert_has(&result(&sandbox)["cause"], json!({"likely": true, "evidence": "observed"}));
    sandbox.run("report out --format markdown --redact").says("The likely cause is an f16 overflow");

    // Now it is poisoned from the start, which says nothing against the language model.
    diagnose().says("with no way to reset").says("Restart the server");
    assert_has(&result(&sandbox)["cause"], json!({"kind": "poisoned", "likely": true}));
}

#[test]
fn a_failure_that_nothing_explains_says_so_with_what_was_ruled_out() {
    let sandbox = Sandbox::new();
    fill(&sandbox, "blue.png", 112, [0, 0, 255]);
    let ran = on_a_running_server(&sandbox, "blue=true; fault=500", "blue.png").exits(1).says("Cause not found");
    ran.says(
        "Ruled out: a server that was broken already, the text alone, the image's size and the image's file format.",
    );
    assert_has(&result(&sandbox), json!({"cause": null, "fix": null}));
}

#[test]
fn a_healthy_server_exits_0_with_and_without_an_image_and_a_missing_one_is_not_healthy() {
    for suspect in ["a.png", ""] {
        let sandbox = Sandbox::new();
        on_a_running_server(&sandbox, "eyes=true", suspect).exits(0).says("No fault was found in what was checked");
        assert_has(&result(&sandbox), json!({"symptom": null, "cause": null, "fix": null, "reproduction": null}));
    }
    let sandbox = Sandbox::new();
    let mut command = with_its_own_server(&sandbox, "exit=true; log=out of memory", "a.png");
    Ran::of(&mut command).exits(125).says("The server could not be tested.").says("out of memory");
}

#[test]
fn without_an_image_the_check_up_finds_the_fault() {
    let sandbox = Sandbox::new();
    let ran = on_a_running_server(&sandbox, "kind=sglang; eyes=true; flaw=lags", "").exits(1);
    let ran = ran.says("The cause is a stale cache").says("--disable-radix-cache");
    assert!(!ran.stdout.contains("cache_prompt") && !ran.stdout.contains("prefix-caching"), "{}", ran.stdout);
}

#[test]
#[ignore = "needs curl"]
fn the_curl_line_of_the_issue_pastes_as_it_is_and_shows_the_failure() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "kind=ollama; heights=1000-1100; suspect=none");
    sandbox.write("my `page`.png", sandbox.read("page.png"));
    let mut command = sandbox.command(&format!("diagnose -o out --url {}", server.address));
    Ran::of(command.arg("my `page`.png")).exits(1);
    let issue = issue(&sandbox);
    assert!(issue.contains("- Server: ollama, version 1.2") && issue.contains("- Model: name-1"), "{issue}");
    assert!(issue.contains("vdiag diagnose --url 127.0.0.1") && !issue.contains("`page`"), "{issue}");
    sandbox.run("report out --format markdown").says("- Model: eye:latest").says("'my `page`.png'");
    let curl = issue.lines().find(|line| line.starts_with("curl ")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", curl]).env("no_proxy", "*").current_dir(sandbox.path("out"));
    assert_eq!(Ran::of(&mut shell).exits(0).stdout.matches("\"?\"").count(), 31);
    // A good image of that size fails too, so the user's own need not be shared.
    assert_eq!(result(&sandbox)["reproduction"]["is_private"], false);
}

#[test]
fn a_request_with_the_users_good_image_or_prompt_is_never_called_shareable() {
    for (options, is_private) in [("", false), ("--good a.png", true), ("--prompt Quillfeather", true)] {
        let sandbox = Sandbox::new();
        on_a_running_server(&sandbox, "suspect=none; fault=500; heights=1000-1100", &format!("page.png {options}"))
            .exits(1);
        assert_eq!(result(&sandbox)["reproduction"]["is_private"], is_private, "{options}");
        assert_eq!(issue(&sandbox).contains("it can be shared"), !is_private, "{options}");
    }
}

#[test]
fn the_budget_and_an_interrupt_each_leave_a_report_and_no_server() {
    let sandbox = Sandbox::new();
    let ran = Ran::of(&mut with_its_own_server(&sandbox, "fault=hang", "page.png --budget 3")).exits(125);
    ran.says("The budget of 3 s ran out")
        .says("not everything could be tested")
        .says("vdiag diagnose --resume out --budget=9");
    assert!(result(&sandbox)["ending"] == "out-of-time" && running(&sandbox).is_empty());

    let sandbox = Sandbox::new();
    let mut command = with_its_own_server(&sandbox, "fault=500; hangs_at_start=3", "page.png");
    let mut vdiag = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut tries = (0..600).inspect(|_| std::thread::sleep(Duration::from_millis(50)));
    assert!(tries.any(|_| sandbox.path("hanging").exists()));
    signals::send("INT", &vdiag);
    assert_eq!(vdiag.wait().unwrap().code(), Some(130));
    let result = result(&sandbox);
    assert!(result["ending"] == "interrupted" && result["symptom"]["pattern"] == "HXH", "{result:#}");
    assert!(issue(&sandbox).contains("The run was stopped before its last step.") && running(&sandbox).is_empty());
    assert!(sandbox.path("out/report.html").is_file() && sandbox.path("out/request.json").is_file());
}

#[test]
fn bad_input_is_refused_before_a_server_starts_and_no_file_of_the_users_is_written_over() {
    let sandbox = Sandbox::new();
    sandbox.write("cut.json", "{\"messages\": [");
    let cases = [("missing.png", "missing.png"), ("cut.json", "cut.json"), ("a.png -m ./none.gguf", "none.gguf")];
    for (arguments, words) in cases {
        Ran::of(&mut with_its_own_server(&sandbox, "fault=glyphs", arguments)).fails(2, words);
    }
    assert!(!sandbox.path("pids").exists() && !sandbox.path("out").exists());

    capture(&sandbox, 1, 3, Value::Null);
    let own = sandbox.read("request.json");
    let server = Scripted::start(&sandbox, "fault=500");
    sandbox.run(&format!("diagnose request.json -o {} --url {}", text(&sandbox.path("")), server.address)).exits(1);
    assert!(sandbox.read("request.json") == own && sandbox.path("request-2.json").is_file());
}

#[test]
fn a_failure_that_comes_and_goes_is_found_and_not_blamed_on_a_length() {
    for every in 2..=8 {
        let sandbox = Sandbox::new();
        fill(&sandbox, "blue.png", 112, [0, 0, 255]);
        on_a_running_server(&sandbox, &format!("kind=llama-server; blue=true; every={every}"), "blue.png")
            .exits(1)
            .says("Cause not found");
        assert_eq!(result(&sandbox)["cause"], Value::Null, "{every}");
    }
}

#[test]
fn no_fault_needs_eight_replies_past_the_caches_and_says_what_that_leaves_open() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let sandbox = Sandbox::new();
    let ran = on_a_running_server(&sandbox, "kind=llama-server; eyes=true; suspect=none", "page.png --prompt Mine");
    ran.says("8 times").says("31%");
    let image = BASE64_STANDARD.encode(sandbox.read("page.png"));
    let is_the_users = |body: &&Value| body.to_string().contains(&image) && body.to_string().contains("\"Mine\"");
    assert!(chats(&sandbox).iter().filter(is_the_users).filter(|body| body["cache_prompt"] == false).count() >= 8);
}

#[test]
fn the_bug_report_holds_no_private_input_and_no_file_holds_a_credential() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let sandbox = Sandbox::new();
    sandbox.write("ZebraDir/ZebraImage.png", sandbox.read("page.png"));
    sandbox.write("ZebraDir/ZebraGood.png", sandbox.read("red-circle.png"));
    Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 32768.0)]).save(&sandbox, "ZebraDir/ZebraModel");
    let image = BASE64_STANDARD.encode(sandbox.read("page.png"));
    let messages = json!([
        {"role": "system", "content": "ZebraSystem"},
        {"role": "assistant", "content": "ZebraHistory"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{image}")}}, {"type": "text", "text": "ZebraText"}]},
    ]);
    sandbox.write("ZebraRequest.json", json!({"model": "eye", "user": "ZebraUser", "messages": messages}).to_string());
    let reset = "echo>reset || echo curl -u admin:Hunter2One -H 'X-Api-Key: Hunter2Two' https://u:Hunter2Three@example.invalid/?token=Hunter2Four";
    for suspect in ["ZebraDir/ZebraImage.png --prompt ZebraPrompt --option stop=ZebraStop", "ZebraRequest.json"] {
        let server = Scripted::start(&sandbox, "kind=llama-server; sticky=true; say=ZebraReply; log=ZebraLog");
        let common = format!("diagnose {suspect} --good ZebraDir/ZebraGood.png -m ZebraDir/ZebraModel --budget 8");
        let mut running = sandbox.command(&format!("{common} -o running --url {}", server.address));
        let mut started = sandbox.command(&format!("{common} -o started --"));
        started.arg(program()).args([
            "port={port}",
            "suspect=page.png",
            "fault=glyphs",
            "say=ZebraReply",
            "log=ZebraLog",
        ]);
        started.args(["--api-key", "Hunter2Five", "--hf-token=Hunter2Six", "--alias", "ZebraAlias"]);
        for (command, folder) in [(running.args(["--reset", reset]), "running"), (&mut started, "started")] {
            Ran::of(command.env("GGML_NOTE", "ZebraVariable").env("HF_TOKEN", "Hunter2Seven")).exits(1);
            let report = String::from_utf8(sandbox.read(&format!("{folder}/issue.md"))).unwrap();
            assert!(!report.contains("Zebra") && !report.contains(&image[200..240]), "{report}");
            assert!(
                !report.contains(text(&sandbox.path("")))
                    && report.replace('\'', "").contains("--data-binary @request"),
                "{report}"
            );
            for file in walkdir::WalkDir::new(sandbox.path(folder))
                .into_iter()
                .map(Result::unwrap)
                .filter(|file| file.path().is_file())
            {
                assert!(!String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).contains("Hunter2"), "{file:?}");
            }
        }
    }
}
