//! The built-in checks, each on a scripted server that has its fault and on one that has not.

use serde_json::{Value, json};

use crate::support::server::{Scripted, chats, patterns, started_by_vdiag};
use crate::support::{Ran, Sandbox, read_json};

/// The only cell of `probe --sequence ARGUMENTS`.
fn check(settings: &str, arguments: &str, status: i32) -> Value {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, &format!("eyes=true; {settings}"));
    let ran = sandbox.run(&format!("probe --json --url {} --sequence {arguments}", server.address));
    ran.exits(status).json()["cells"][0].take()
}

pub fn faults(cell: &Value) -> Vec<&str> {
    let findings = cell["check"]["findings"].as_array().into_iter().flatten();
    findings.filter_map(|finding| finding["fault"].as_str().inspect(|_| assert!(finding["next"].is_string()))).collect()
}

pub fn says(cell: &Value, words: &str) -> bool {
    cell["check"]["findings"].to_string().contains(words)
}

pub fn step<'a>(cell: &'a Value, name: &str) -> &'a Value {
    cell["steps"]
        .as_array()
        .unwrap()
        .iter()
        .find(|step| step["name"] == name)
        .unwrap_or_else(|| panic!("{name}: {cell:#}"))
}

#[test]
fn a_count_that_follows_the_bytes_is_found_in_replies_and_in_refusals() {
    for settings in ["flaw=counts-bytes", "flaw=counts-bytes; context=32768", "flaw=counts-bytes; context=512"] {
        let cell = check(settings, "token-count", 1);
        assert_eq!(faults(&cell), ["count-follows-bytes"], "{settings}");
        let large = step(&cell, "large-file");
        assert!(large["outcome"] == "miscounted" && large["image_tokens"].as_u64() > Some(500_000), "{large}");
    }
    assert_eq!(check("flaw=counts-bytes; largest=200000", "token-count", 1)["pattern"], "H-X");
    assert_eq!(check("largest=20000", "token-count", 125)["steps"][2]["excused"], false);
    let cell = check("", "token-count", 0);
    assert!(cell["pattern"] == "HHHHH" && step(&cell, "large-file")["image_tokens"] == 256, "{cell:#}");
    assert_eq!(check("flaw=no-counts", "token-count", 125)["pattern"], "-");
}

#[test]
fn counts_are_held_to_the_model_and_a_shrunk_image_shows() {
    let weights = "token-count --weights qwen --max-pixels 12845056";
    let cell = check("", weights, 0);
    assert_eq!(step(&cell, "1344x1344")["predicted_tokens"], 2304);
    let cell = check("most=1200", weights, 1);
    assert!(faults(&cell) == ["shrunk-image"] && cell["pattern"] == "HHHXH", "{cell:#}");
    assert!(says(&check("most=1200", "token-count", 0), "From 896x896 to 1344x1344 the cost stops following the area"));
}

#[test]
fn a_cut_prompt_is_a_fault_and_an_honest_refusal_is_not() {
    let cell = check("flaw=cuts; context=2048", "token-count", 1);
    assert!(faults(&cell) == ["cut-prompt"] && says(&cell, "to 2048 tokens") && cell["pattern"] == "HHHXX", "{cell:#}");
    assert!(says(&check("flaw=halves; context=2048", "token-count", 1), "cuts prompts to 1024 tokens"));
    assert!(says(&check("context=2048", "token-count", 0), "At 2304 tokens, 1344x1344 does not fit"));
    let cell = check("context=300", "token-count page.png", 125);
    assert!(says(&cell, "your image") && step(&cell, "suspect")["excused"] == false, "{cell:#}");
    assert_eq!(faults(&check("flaw=cuts; context=1500", "prompt-length", 1)), ["cut-prompt"]);
}

#[test]
fn an_image_that_is_dropped_for_its_size_is_not_taken_for_a_shrunk_one() {
    for name in ["token-count", "sizes"] {
        assert_eq!(faults(&check("flaw=drops-large", name, 1)), ["dropped-image"]);
    }
    for name in ["token-count", "sizes", "prompt-length"] {
        assert!(check("flaw=ignores", name, 125).to_string().contains("sees-image"), "{name}");
    }
}

#[test]
fn delivery_tells_what_was_fetched_from_what_was_made_up() {
    let cell = check("", "delivery", 0);
    let fetched = ["url", "redirect", "query", "url-404"].map(|name| step(&cell, name)["fetched"].clone());
    assert_eq!((json!(fetched), &cell["pattern"]), (json!([true, true, true, false]), &json!("HHHHHHHH")));
    assert_eq!(check("", "delivery page.png", 0)["pattern"], "HHHHHHHHH");
    for (flaw, pattern, fault, outcome) in [
        ("invents", "HHHHHXH", "invented-image", "wrong-image"),
        ("never-fetches", "HHXXXXH", "invented-image", "wrong-image"),
        ("no-redirects", "HHHXHHHHH", "url-fails", "rejected"),
        ("drops-query", "HHHHXHHHH", "url-fails", "rejected"),
        ("dies-of-404", "HHHHHXXX-", "url-fails", "crash"),
        ("drops-jpeg", "HXHHHHHH", "format-fails", "wrong-image"),
    ] {
        let cell = check(&format!("flaw={flaw}"), "delivery", 1);
        let failed = &cell["steps"][pattern.find('X').unwrap()];
        assert!(cell["pattern"] == pattern && faults(&cell)[0] == fault && failed["outcome"] == outcome, "{cell:#}");
    }
}

#[test]
fn a_server_that_takes_no_urls_or_no_webp_is_not_at_fault() {
    assert_eq!(check("flaw=no-urls", "delivery", 0)["pattern"], "HH-H");
    assert_eq!(check("flaw=no-webp", "delivery", 0)["pattern"], "HHHHHHH-");
    assert!(says(&check("flaw=unreachable", "delivery", 125), "--serve-on"));
}

#[test]
fn an_ignored_image_a_stale_one_and_a_weak_model_are_told_apart() {
    assert_eq!(check("", "sees-image", 0)["pattern"], "HHHHHHHHH");
    for (flaw, fault) in [
        ("ignores", "ignored-image"),
        ("blank-embeddings", "ignored-image"),
        ("lags", "stale-image"),
        ("caches-by-prompt", "stale-image"),
        ("keeps-first", "stale-image"),
    ] {
        let cell = check(&format!("flaw={flaw}"), "sees-image", 1);
        assert!(faults(&cell) == [fault] && cell["steps"][2]["outcome"] == "wrong-image", "{flaw}: {cell:#}");
    }
    for flaw in ["unsure", "always-blue", "guesses"] {
        let cell = check(&format!("flaw={flaw}"), "sees-image", 125);
        assert!(says(&cell, "too weak") && cell["reading"] == "not-measured", "{flaw}: {cell:#}");
    }
}

#[test]
fn a_leak_is_found_under_concurrency_and_after_an_abort() {
    let cell = check("", "isolation", 0);
    assert!(cell["pattern"] == "HHHHHHHHHH-HHHHH-HH" && step(&cell, "blue-broken-off")["excused"] == true, "{cell:#}");
    let cell = check("flaw=shares-buffer", "isolation", 1);
    assert!(faults(&cell) == ["leaked-image"] && says(&cell, "no request broken off"), "{cell:#}");
    assert!(says(&check("flaw=keeps-aborted", "isolation", 1), "once a request had been broken off"));
    assert!(says(&check("flaw=always-blue", "isolation", 125), "no leak could be seen"));
}

#[test]
fn prompts_end_at_each_edge_of_a_batch() {
    let cell = check("context=3000", "prompt-length", 0);
    for tokens in [1023, 1024, 1025, 2047, 2048, 2049] {
        assert_eq!(step(&cell, &format!("{tokens}-tokens"))["reply"]["prompt_tokens"], tokens);
    }
    let cell = check("flaw=hangs-past-batch", "prompt-length --first-token-timeout 3", 1);
    assert!(step(&cell, "1025-tokens")["outcome"] == "hang" && says(&cell, "a prompt of 1024 tokens"), "{cell:#}");
    assert!(says(&check("flaw=fails-across-batch", "prompt-length", 1), "image-across-1024"));
    assert_eq!(check("context=900", "prompt-length", 125)["pattern"], "H--");
}

#[test]
fn a_refusal_that_overcounts_the_image_is_no_limit_of_the_prompt() {
    let cell = check("eyes=false; kind=tgi; fault=422; words=100-99999", "prompt-length", 1);
    assert_eq!(faults(&cell), ["fails-at-length"]);
}

#[test]
fn sizes_go_on_after_a_crash_if_the_server_can_be_reset() {
    assert_eq!(check("flaw=declines-narrow", "sizes", 0)["pattern"], "HHH----");
    let cell = check("flaw=dies-of-narrow", "sizes", 1);
    assert!(cell["pattern"] == "HHHX-" && says(&cell, "2000x8 fails (crash)"), "{cell:#}");

    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "eyes=true; flaw=poisoned-by-narrow");
    let mut command = sandbox.command(&format!("probe --json --url {} --sequence sizes --reset", server.address));
    let result = Ran::of(command.arg("echo>reset")).exits(1).json();
    assert!(patterns(&result) == ["HHHXHHHH"] && result["left_broken"] == json!([]), "{result:#}");

    sandbox.write(
        "m.toml",
        format!("sequence = 'sizes'\nexpect = 'X'\n{}", started_by_vdiag("eyes=true; flaw=dies-of-narrow")),
    );
    assert_eq!(patterns(&sandbox.run("matrix m.toml --json").exits(0).json()), ["HHHXHHHH"]);
}

#[test]
fn a_loop_is_placed_and_a_matrix_finds_the_option_that_ends_it() {
    let sandbox = Sandbox::new();
    let server = started_by_vdiag("eyes=true; flaw=loops");
    sandbox.write("m.toml", format!("sequence = 'reply-loop'\nrequest.options.repeat_penalty = '{{penalty}}'\naxes.penalty = ['unset', 1.2]\n{server}"));
    let result = sandbox.run("matrix m.toml --json").exits(1).json();
    assert!(patterns(&result) == ["HX", "HH"] && result["effects"][0]["change"] == "failure", "{result:#}");
    let found = &step(&result["cells"][0], "long")["repetition"];
    assert_eq!(
        json!([found["start"], found["period"], found["start_token"], found["period_tokens"]]),
        json!([13, 12, 3, 3])
    );
    assert_eq!(chats(&sandbox)[1]["max_tokens"], 1024);
    assert!(says(&check("flaw=loops-a-table", "reply-loop", 1), "a period of 60 tokens"));
}

#[test]
fn a_check_up_gives_a_verdict_for_each_probe_and_saves_the_risky_ones_for_last() {
    let run = |flaw: &str| {
        let sandbox = Sandbox::new();
        let server = Scripted::start(&sandbox, &format!("eyes=true; flaw={flaw}"));
        let ran = sandbox.run(&format!("probe --url {} -o out", server.address));
        (ran, read_json(sandbox.path("out/result.json")))
    };
    let (ran, result) = run("");
    let names =
        Vec::from_iter(result["cells"].as_array().unwrap().iter().map(|cell| cell["axes"]["probe"].as_str().unwrap()));
    assert_eq!(
        names[..7],
        ["known-answers", "sees-image", "token-count", "isolation", "delivery", "sizes", "multi-image"]
    );
    assert_eq!(names[10], "checker --cell 56 --size 1350x1800");
    ran.exits(0).says("11 cells: 11 healthy.");

    let (ran, result) = run("poisoned-by-patterns");
    assert_eq!(patterns(&result)[5..9], ["HHHHHHH", "HHHHHHH", "HXX", "---"]);
    ran.exits(1).says("Reset your server");

    let (ran, result) = run("ignores");
    assert!(patterns(&result)[2..].iter().all(|pattern| *pattern == "-"), "{result:#}");
    ran.exits(1).says("fails (ignored-image)");
}

#[test]
fn a_check_that_cannot_be_run_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("tower.toml", "sequence = 'sizes'\n[tower]\n");
    sandbox.write("expect.toml", format!("sequence = 'sizes'\nexpect = 'HXH'\n{}", started_by_vdiag("")));
    let server = Scripted::start(&sandbox, "eyes=true");
    for (line, words) in [
        ("matrix tower.toml", "needs a [server]"),
        ("matrix expect.toml", "one H or one X"),
        ("probe --url URL --sequence sees-images", "sees-image"),
        ("probe --url URL --sequence poison", "an image named"),
        ("probe --url URL --serve-on 0.0.0.0", "--serve-as"),
        ("probe --url URL --weights ./nothing.gguf", "does not exist"),
        ("bisect size page.png --url URL --sequence sizes", "fixed sequence"),
    ] {
        sandbox.run(&line.replace("URL", &server.address)).fails(2, words);
    }
    assert_eq!(chats(&sandbox), [] as [Value; 0]);
}

#[test]
fn several_images_in_a_message_or_a_chat() {
    for (flaw, pattern, found) in [
        ("merges", "HHHHXHH", "merged-images"),
        ("keeps-oldest", "HHHHHXX", "merged-images"),
        ("misses-the-new", "HHHHHXX", "lost-image"),
        ("third-garbles", "HHHHHHXH", "fails-with-several"),
    ] {
        let cell = check(&format!("flaw={flaw}"), "multi-image", 1);
        assert!(cell["pattern"] == pattern && faults(&cell) == [found], "{flaw}: {cell:#}");
    }
    for (settings, note) in
        [("", ""), ("most=16", ""), ("flaw=mixes-up", "too weak"), ("flaw=keeps-last", "older images")]
    {
        let cell = check(settings, "multi-image", 0);
        assert!(cell["pattern"] == "HHHHHHH" && says(&cell, note), "{settings}: {cell:#}");
    }
    assert_eq!(check("flaw=takes-one", "multi-image", 0)["pattern"], "HHH----");
}
