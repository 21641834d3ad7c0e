//! `vdiag classify`

use serde_json::Value;

use crate::support::{Ran, Sandbox, fixture};

/// How many of a file's replies get their label, and how many it has.
fn score(name: &str) -> (usize, usize) {
    let path = fixture("replies").join(name);
    let result = Ran::of(Sandbox::new().command("classify --json").arg(&path)).exits(1).json();
    let labelled: Vec<Value> =
        std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let is_right = |(reply, found): &(&Value, &Value)| {
        reply["id"] == found["id"] && (reply["label"] == "healthy") == (found["outcome"] == "healthy")
    };
    (labelled.iter().zip(result["replies"].as_array().unwrap()).filter(is_right).count(), labelled.len())
}

#[test]
fn the_labelled_replies() {
    assert_eq!(score("sample.jsonl"), (60, 60));
    for (right, all) in ["tuning.jsonl", "held-out.jsonl"].map(score) {
        assert!(all == 130 && 100 * right >= 95 * all, "{right} of {all}");
    }
}

#[test]
fn a_loop_that_breaks_off_is_still_a_loop() {
    let text = format!("A hall with a door, and{} end. That is all.", " the".repeat(40));
    assert_eq!(vdiag_probe::classify(&text, Some("stop")).reason.unwrap(), "\"the\" repeats 40 times");
}

#[test]
fn logs_as_people_have_them() {
    let sandbox = Sandbox::new();
    let log = "\u{FEFF}{\"text\": \"Yes\"}\r\n\r\n{\"id\": 7, \"text\": null, \"thinking\": \"A cat.\"}\r\n";
    sandbox.write("plain.jsonl", log);
    sandbox.write("wide.jsonl", log.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    for file in ["plain.jsonl", "wide.jsonl"] {
        sandbox.run(&format!("classify {file}")).exits(0).says("H healthy 1 H healthy 7 0 of 2");
    }
    for (content, words) in
        [("", "no replies"), ("{\"text\": \"a\"}\n{", ":2: this line is not JSON"), ("{\"txt\": 1}", "\"text\"")]
    {
        sandbox.write("bad.jsonl", content);
        sandbox.run("classify bad.jsonl").fails(2, words);
    }
}
