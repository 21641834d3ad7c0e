//! Models that think, only read, are blind, or are cut off where a reply could go either way.

use serde_json::Value;

use crate::checks::{faults, says};
use crate::support::server::{Scripted, chats};
use crate::support::{Ran, Sandbox, read_json};

const THINKS: &str = "thinks=Let me look at part # of it.*12";
const PAGE: &str = "wordy=A delivery note.";

/// The only cell, and the bodies of the requests.
fn probe(settings: &str, arguments: &str, status: i32) -> (Ran, Value, Vec<Value>) {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, settings);
    let ran = sandbox.run(&format!("probe {arguments} --url {} -o out", server.address)).exits(status);
    (ran, read_json(sandbox.path("out/result.json"))["cells"][0].take(), chats(&sandbox))
}

#[test]
fn a_model_that_thinks_has_that_turned_off_or_gets_room() {
    let (_, cell, chats) = probe(&format!("kind=vllm; {PAGE}; {THINKS}"), "--sequence sees-image", 0);
    assert!(cell["pattern"] == "HHHHHHHHH" && says(&cell, "enable_thinking") && chats.len() == 10, "{cell:#}");
    for hides in ["", "hides=1"] {
        let (_, cell, _) = probe(&format!("{PAGE}; {THINKS}; {hides}"), "--sequence sees-image", 0);
        assert_eq!(cell["steps"][1]["reply"]["text"], " A green triangle.");
        let (_, cell, _) = probe(&format!("kind=vllm; {PAGE}; {THINKS}; {hides}"), "page.png", 0);
        assert!(cell["pattern"] == "HHH" && cell["steps"][1]["reply"]["text"] == " A delivery note.", "{cell:#}");
    }
}

#[test]
fn an_answer_that_never_leaves_the_thinking_is_reported() {
    probe("kind=vllm; wordy=Done.; thinks=Row # gives #.*900", "page.png", 0);
    let endless = "kind=vllm; wordy=Done.; thinks=Row # gives #.*3000";
    probe(endless, "page.png", 1).0.says("still thinking after 8192 tokens").says("enable_thinking");

    probe("wordy=/; thinks=It is a delivery note.", "page.png", 1).0.says("never left the thinking field");
}

#[test]
fn an_ocr_model_gets_text_to_read_and_a_server_that_says_nothing_still_fails() {
    let only_reads = format!("{PAGE}; marks=");
    let (_, cell, _) = probe(&only_reads, "page.png", 0);
    assert_eq!(cell["steps"][2]["request"]["image"], "a line of text");
    let (ran, cell, _) = probe(&only_reads, "--sequence sees-image", 125);
    assert!(faults(&cell).is_empty() && !ran.says("OCR model").stdout.contains("Reset your server"));
    assert_eq!(probe("wordy=/; marks=", "page.png", 1).1["pattern"], "XXX");
}

#[test]
fn a_model_that_names_no_mark_is_blind_unless_it_fails_the_question_in_words_too() {
    let sees_black = format!("{PAGE}; marks=The picture is all black.");
    for unaided in ["There is no image.", "A green triangle."] {
        let (_, cell, _) = probe(&format!("{sees_black}; unaided={unaided}"), "--sequence sees-image", 1);
        assert_eq!(faults(&cell), ["blind"]);
    }
    assert!(says(&probe(&format!("{sees_black}; unaided=A cat."), "--sequence sees-image", 125).1, "too weak"));
}

#[test]
fn a_reply_that_is_cut_in_doubt_is_asked_for_again_with_more_room() {
    let limits = |chats: Vec<Value>| {
        Vec::from_iter(chats.iter().map(|chat| chat["max_tokens"].as_u64().unwrap()).filter(|&limit| limit > 24))
    };
    let (_, _, chats) = probe("wordy=Name:/.*70/Thank you.", "page.png", 0);
    assert_eq!(limits(chats), [40, 40, 256]);
    let (_, cell, chats) = probe("wordy=Name:/.*9000", "page.png", 1);
    assert!(cell["steps"][1]["outcome"] == "glyph-run" && limits(chats).contains(&1024), "{cell:#}");
    let (_, cell, _) = probe("wordy=The image shows/.*99; with_room=A fern.", "page.png", 1);
    assert_eq!(cell["steps"][1]["request"]["max_tokens"], 40, "another reply does not clear the first");
    let (_, cell, _) = probe("wordy=Lot # is a fern.*5/The driver signed for the goods.*99", "page.png", 1);
    assert_eq!(cell["steps"][1]["outcome"], "loop");
    probe("wordy=Lot # is a fern.*12/The driver signed.*99", "page.png", 0).0.says("add --sequence reply-loop");
}

#[test]
fn a_crash_under_status_200_is_no_refusal() {
    let (_, cell, _) = probe("eyes=true; flaw=panics-on-narrow", "--sequence sizes", 1);
    assert_eq!(faults(&cell), ["fails-at-size"; 4]);
}

#[test]
fn a_server_is_reached_under_api_v1_whether_or_not_it_has_that_prefix() {
    for under in ["/api", ""] {
        let sandbox = Sandbox::new();
        let server = Scripted::start(&sandbox, &format!("under={under}"));
        sandbox.run(&format!("probe a.png --url {}/api/v1", server.address)).exits(0);
    }
}
