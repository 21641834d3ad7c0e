//! Wrong answers that read well: `--expect`, the good image, and the check `known-answers`.

use serde_json::json;

use crate::diagnose::{issue, on_a_running_server, result, steps};
use crate::support::server::{Scripted, chats, patterns};
use crate::support::{Ran, Sandbox};

fn probe(sandbox: &Sandbox, settings: &str, arguments: &str) -> Ran {
    let server = Scripted::start(sandbox, settings);
    sandbox.run(&format!("probe {arguments} -o out --url {}", server.address))
}

#[test]
fn errors_with_a_pattern_name_it() {
    let cases = [
        ("swaps", "exchanged-colours", "blue is called red, and red is called blue"),
        ("grey", "lost-colours", "calls them black or grey"),
        ("loses-top", "lost-region", "neither of them at its top"),
        ("misreads-large", "wrong-when-large", "Large images reach it wrongly"),
        ("short-memory", "wrong-at-length", "go wrong past some length"),
        ("wrong-template", "template", "such as [/INST]"),
    ];
    for (flaw, fault, words) in cases {
        let sandbox = Sandbox::new();
        on_a_running_server(&sandbox, &format!("knows={flaw}"), "a.png").exits(1).says(words);
        assert_eq!(result(&sandbox)["cause"]["kind"], fault);
        assert!(!issue(&sandbox).contains("NaN") && !issue(&sandbox).contains("overflow"), "{}", issue(&sandbox));
    }
}

#[test]
fn a_sound_model_passes_and_scattered_errors_are_only_a_note() {
    let sandbox = Sandbox::new();
    probe(&sandbox, "knows=all", "--sequence known-answers").exits(0).says("The server passes known-answers.");
    assert_eq!(patterns(&result(&sandbox)), ["HHHHHHHHHHH"]);

    let ran = probe(&sandbox, "knows=weak", "--sequence known-answers").exits(0);
    ran.says("4 of 13 known answers were wrong, in no pattern").says("--against-url to another engine");
    let ran = on_a_running_server(&sandbox, "knows=weak", "--prompt Hello").exits(0);
    ran.says("though the model got some known answers wrong").says("Whether the answer to your request is right");
}

#[test]
fn the_good_images_own_answer_counts_unless_the_image_is_the_users() {
    let sandbox = Sandbox::new();
    probe(&sandbox, "say=A screenshot of a web page.", "a.png").exits(1).says("the image shows a red circle");
    probe(&sandbox, "say=A blue circle.", "a.png").exits(1);
    probe(&sandbox, "say=A screenshot of a web page.", "a.png --good a.png").exits(0);
    for sound in ["A round spot.", "The flag of Japan, in red.", "WELL DONE", "这是一个红色的圆形。"] {
        probe(&sandbox, &format!("say={sound}"), "a.png").exits(0).says("Whether it is right was not checked");
    }
}

#[test]
fn a_reply_without_the_expected_text_is_a_wrong_answer() {
    let sandbox = Sandbox::new();
    let says = "say=A red stamp on Invoice   42.";
    probe(&sandbox, says, "a.png --expect invoice42 --expect STAMP").exits(0).says("has the expected text");
    let ran = probe(&sandbox, says, "a.png --expect stamp --expect 43").exits(1);
    ran.says("the reply lacks \"43\"").says("vdiag diagnose a.png --expect stamp --expect 43");
    assert_eq!(patterns(&result(&sandbox)), ["HXH"]);
    assert_eq!(result(&sandbox)["cells"][0]["steps"][1]["outcome"], "wrong-answer");
    // That server always says that its reply was cut.
    assert!(chats(&sandbox).iter().any(|chat| chat["max_tokens"] == 1024));

    on_a_running_server(&sandbox, "knows=all", "a.png --expect Quillfeather")
        .exits(1)
        .says("the server gives a wrong answer");
    assert!(
        steps(&result(&sandbox)).starts_with("health send known-answers") && !issue(&sandbox).contains("Quillfeather")
    );
}

#[test]
fn a_step_and_a_matrix_take_an_expected_text() {
    let sandbox = Sandbox::new();
    sandbox.write("steps.toml", "[[steps]]\nprompt = 'What is two plus two?'\nexpect = 'four'\n[[steps]]\nprompt = 'Hi'\nexpect = ['teal', 'four']");
    probe(&sandbox, "knows=all", "--sequence steps.toml").exits(1);
    assert_eq!(patterns(&result(&sandbox)), ["HX"]);

    let server = Scripted::start(&sandbox, "knows=all");
    let matrix = format!(
        "images.suspect = 'a.png'\nserver.url = {}\nrequest.expect = 'zebra'\nexpect = 'HXH'",
        json!(server.address)
    );
    sandbox.write("matrix.toml", matrix);
    sandbox.run("matrix matrix.toml").exits(0).says("wrong-answer");
}

#[test]
fn an_expected_text_is_refused_where_it_has_no_question() {
    let sandbox = Sandbox::new();
    sandbox.write("embedding.json", json!({"input": "Hello"}).to_string());
    let cases = [
        ("probe --expect x", "--expect needs a question"),
        ("diagnose --expect x", "--expect needs a question"),
        ("probe a.png --expect=", "must not be empty"),
        ("probe --sequence sizes --expect x", "asks its own questions"),
        ("diagnose embedding.json --expect x", "an embedding has no text"),
        ("bisect region a.png --expect x", "takes no --expect"),
        ("scan . --expect x", "takes no --expect"),
    ];
    let server = Scripted::start(&sandbox, "");
    for (line, words) in cases {
        sandbox.run(&format!("{line} --url {}", server.address)).fails(2, words);
    }
    assert!(chats(&sandbox).is_empty());
}

#[test]
fn a_preamble_another_script_or_a_classifier_raises_no_alarm() {
    for (flaw, suspect) in [("wordy", "a.png"), ("chinese", "--prompt Hello"), ("classifier", "--prompt Hello")] {
        on_a_running_server(&Sandbox::new(), &format!("knows={flaw}"), suspect).exits(0).says("No fault was found");
    }
}
