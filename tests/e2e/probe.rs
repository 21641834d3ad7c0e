//! `vdiag probe` against a scripted server that is already running.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use vdiag_image::ImageFile;

use crate::support::server::{Scripted, chats, patterns};
use crate::support::{Ran, Sandbox, read_json};

fn probe(settings: &str, flags: &str, status: i32) -> (Sandbox, Ran, Value) {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, settings);
    let ran = sandbox.run(&format!("probe page.png {flags} --url {}/v1/ -o out", server.address)).exits(status);
    let result = read_json(sandbox.path("out/result.json"));
    (sandbox, ran, result)
}

#[test]
fn each_server_is_recognised_and_its_tokens_are_counted() {
    for kind in ["ollama", "llama-server", "vllm", "sglang", "lm-studio", "tgi", "openai"] {
        let (_, ran, result) = probe(&format!("kind={kind}"), "", 1);
        let cell = &result["cells"][0];
        assert!(
            cell["server"]["dialect"] == kind && cell["pattern"] == "HXH" && cell["steps"][1]["outcome"] == "glyph-run",
            "{cell:#}"
        );
        assert!(cell["server"]["version"] == "1.2" || ["lm-studio", "openai"].contains(&kind));
        assert!(cell["steps"][0]["reply"]["prompt_tokens"] == 74 && cell["steps"][0]["image_tokens"] == 64);
        assert!(!ran.says("fails, then recovers").stdout.contains("Reset your server"));
    }
    assert_eq!(probe("kind=ollama", "--api openai", 1).2["cells"][0]["server"]["dialect"], "openai");
}

#[test]
fn the_suspect_is_untouched_and_the_last_good_request_is_new_and_short() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "kind=ollama");
    sandbox
        .run(&format!(
            "probe page.png --good checks.png --option num_gpu=36 --option think=false --url {}",
            server.address
        ))
        .exits(1);
    let chats = chats(&sandbox);
    let image =
        |index: usize| BASE64_STANDARD.decode(chats[index]["messages"][0]["images"][0].as_str().unwrap()).unwrap();
    assert!(image(1) == sandbox.read("page.png"));
    assert!(
        chats[..3]
            .iter()
            .all(|chat| chat["stream"] == true && chat["options"]["num_gpu"] == 36 && chat["think"] == false)
    );
    assert!(chats[2]["options"]["num_predict"].as_u64() < chats[1]["options"]["num_predict"].as_u64());

    let pixels = |index| ImageFile::from_bytes(image(index)).unwrap().decode().unwrap();
    let (last, repeated) = (pixels(2), pixels(chats.len() - 1));
    assert!(pixels(0).dimensions() == (1350, 1800) && last.width() * last.height() <= 756 * 1008);
    assert!(last != repeated && last.iter().zip(repeated.iter()).all(|(a, b)| a.abs_diff(*b) <= 1));
}

#[test]
fn nan_is_confirmed_after_the_sequence_and_only_if_it_is_there() {
    let (sandbox, _, result) = probe("kind=llama-server", "", 1);
    assert_eq!(result["cells"][0]["steps"][1]["nan_confirmed"], true);
    assert!(chats(&sandbox)[..3].iter().all(|chat| chat["logprobs"].is_null() && chat["cache_prompt"] == false));
    assert_eq!(probe("kind=llama-server; fault=zeros", "", 1).2["cells"][0]["steps"][1]["nan_confirmed"], false);
    probe("kind=ollama", "", 1).1.says("repeat guard ended the reply");
}

#[test]
fn failures_that_real_servers_cannot_be_made_to_show() {
    for (fault, pattern, outcome, words) in [
        ("hang", "HXH", "hang", "no token came within 2s"),
        ("stall", "HXH", "hang", "did not end within 3s"),
        ("crash", "HXX", "crash", "stays down"),
        ("endless", "HXH", "loop", "stopped the reply early"),
        ("422", "HXH", "rejected", "far more tokens"),
        ("error-200", "HXH", "rejected", "cannot process this image"),
    ] {
        let (_, ran, result) = probe(&format!("fault={fault}"), "--first-token-timeout 2 --timeout 3", 1);
        assert!(patterns(&result) == [pattern] && result["cells"][0]["steps"][1]["outcome"] == outcome, "{result:#}");
        ran.says(words);
    }
}

#[test]
fn what_says_nothing_about_the_image_is_not_measured() {
    for (settings, words) in [
        ("key=right", "another API key"),
        ("loading=1", "not ready within 1s"),
        ("kind=ollama; blind=1", "takes no images"),
        ("kind=ollama; unloadable=1", "does not load"),
    ] {
        let (sandbox, ran, result) = probe(settings, "--startup-timeout 1", 125);
        assert!(patterns(&result) == ["---"] && chats(&sandbox).is_empty());
        ran.says(words);
    }
}

#[test]
fn a_poisoned_server_is_reset_or_not_trusted_again() {
    let (_, ran, result) = probe("sticky=1", "a.png", 1);
    assert_eq!(patterns(&result), ["HXX", "---"]);
    ran.says("stays poisoned").says("Restart the server to reset it").says("an earlier cell left the server broken");

    let (_, ran, result) = probe("kind=ollama; sticky=1", "a.png page.png", 1);
    assert_eq!(patterns(&result), ["HXX", "HHH", "HXX"]);
    assert!(
        result["left_broken"].as_array().is_none_or(Vec::is_empty) && !ran.stdout.contains("ollama stop eye:latest"),
        "{result:#}"
    );

    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "sticky=1");
    for (reset, want) in [("echo>reset", "HHH"), ("echo", "---")]
        .map(|(line, want)| (serde_json::json!(vdiag_system::in_a_shell(line)), want))
    {
        sandbox.write(
            "m.toml",
            format!("images.suspect = ['page.png', 'a.png']\n[server]\nurl = '{}'\nreset = {reset}", server.address),
        );
        assert_eq!(patterns(&sandbox.run("matrix m.toml --json").exits(1).json()), ["HXX", want]);
    }
}

#[test]
fn a_resumed_run_remembers_that_it_left_the_server_poisoned() {
    for (kind, want) in [("openai", "---"), ("ollama", "HHH")] {
        let sandbox = Sandbox::new();
        let server = Scripted::start(&sandbox, &format!("kind={kind}; sticky=1"));
        let file = |suspects: &str| format!("images.suspect = [{suspects}]\nserver.url = '{}'", server.address);
        sandbox.write("m.toml", file("'page.png'"));
        sandbox.run("matrix m.toml -o out").exits(1);
        sandbox.write("m.toml", file("'page.png', 'a.png'"));
        let result = sandbox.run("matrix m.toml --resume out --json").exits(1).json();
        assert_eq!(patterns(&result), ["HXX", want]);
        assert_eq!(result["left_broken"].as_array().unwrap().is_empty(), want == "HHH");
    }
}

#[test]
fn a_key_on_the_command_line_is_not_saved() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "key=sk-s3cret");
    let mut command = sandbox.command(&format!("probe a.png --json --option user=sk-s3cret --url {}", server.address));
    let saved = Ran::of(command.env("VDIAG_API_KEY", "sk-s3cret")).exits(0).stdout;
    assert!(saved.contains("user=[hidden]") && !saved.contains("s3cret"));
}

#[test]
fn sequences_are_built_in_or_files() {
    assert_eq!(patterns(&probe("sticky=1", "--sequence text-after", 1).2), ["HXXX"]);
    assert_eq!(patterns(&probe("", "--sequence flaky", 1).2), ["HXXXH"]);
    let once = crate::support::root().join("crates/vdiag-experiment/probes/once.toml");
    assert_eq!(patterns(&probe("", &format!("--sequence {}", once.display()), 1).2), ["X"]);
    Sandbox::new().run("probe page.png --url 127.0.0.1:1 --sequence posion").fails(2, "did you mean \"poison\"");
}

#[test]
fn replies_stay_text_in_every_format() {
    let reply = "=1+1 <script>x</script> ``` | \x1b[2J";
    let (sandbox, ran, _) = probe(&format!("say={reply}"), "", 1);
    let html = String::from_utf8(sandbox.read("out/report.html")).unwrap();
    assert!(
        html.contains("&#60;script&#62;x")
            && !html.contains("<script")
            && !html.contains('\x1b')
            && !ran.stdout.contains('\x1b')
    );
    let shown = reply.replace('\x1b', r"\u{1b}");
    assert!(
        sandbox.run("report out --format markdown").exits(0).stdout.contains(&format!("````text\n{shown}\n````\n"))
    );
    let csv = sandbox.run("report out --format csv").exits(0).stdout;
    assert!(csv.lines().count() == 4 && csv.lines().nth(1).unwrap().ends_with(&format!(",'{shown}")), "{csv}");
    std::fs::remove_file(sandbox.path("out/report.html")).unwrap();
    sandbox.run("report out").exits(0);
    assert!(sandbox.read("out/report.html") == html.as_bytes());
}
