//! What `vdiag guard` must pass on although it looks odd, and what it must catch although it is hard to see.

use serde_json::json;

use crate::guard::{both, sound};
use crate::support::Sandbox;
use crate::support::guarded::{Answer, ROUTES, chat, lines_of, send, wait_until};

fn unloads(sandbox: &Sandbox) -> usize {
    lines_of(sandbox, "requests.jsonl").iter().filter(|line| line.contains(r#""keep_alive":0"#)).count()
}

#[test]
fn odd_replies_that_end_by_themselves_pass_again_and_again_and_reset_nothing() {
    let sandbox = Sandbox::new();
    let (_server, guard) = both(&sandbox, "kind=ollama; tag=true", "");
    let photo =
        json!({"model": "eye", "messages": [{"content": "a", "images": ["AAAA"]}], "stream": false}).to_string();
    for is_streamed in [true, false] {
        let answer = Answer::of(send(&guard.address, ROUTES[0], "", &photo));
        assert_eq!((answer.status, answer.text.as_str()), (200, "[Image]"));
        for route in ROUTES {
            let answer = guard.ask(route, "a labels", is_streamed);
            assert!(answer.status == 200 && answer.text.lines().count() == 80 && answer.error.is_null(), "{answer:?}");
            assert_eq!(guard.ask(route, "b", is_streamed).text, sound("b"));
        }
    }
    assert!(!guard.stop()["incidents"].as_array().unwrap().is_empty(), "they are recorded");
    assert_eq!(unloads(&sandbox), 0);
}

#[test]
fn a_false_alarm_does_not_wait_for_an_open_stream() {
    let sandbox = Sandbox::new();
    let (_server, guard) = both(&sandbox, "kind=ollama", "");
    // This one never ends, so whoever waited for it would not either.
    let _open = send(&guard.address, ROUTES[0], "", &chat("a stall", true).to_string());
    wait_until(|| lines_of(&sandbox, "requests.jsonl").iter().any(|line| line.contains("a stall")));
    assert_eq!(["b zeros", "c labels", "d"].map(|prompt| guard.ask(ROUTES[0], prompt, false).status), [200; 3]);
    assert!(lines_of(&sandbox, "hung-up").is_empty());
}

#[test]
fn compressed_garbage_and_empty_replies_are_caught_and_the_server_is_healed() {
    for settings in ["gzip=true", "gzip=always", "silent=true"] {
        let sandbox = Sandbox::new();
        let (_server, guard) = both(&sandbox, &format!("kind=ollama; {settings}"), "");
        let ask = |prompt: &str| {
            Answer::of(send(&guard.address, ROUTES[1], "Accept-Encoding: gzip\r\n", &chat(prompt, false).to_string()))
        };
        assert_eq!(ask("a poison").status, 422, "{settings}");
        assert_eq!(ask("b").text, sound("b"), "{settings}");
        assert!(unloads(&sandbox) > 0);
    }
}

#[test]
fn comments_reach_the_client_and_do_not_hide_a_stall() {
    let sandbox = Sandbox::new();
    let (_server, guard) = both(&sandbox, "kind=ollama", "--timeout 1");
    let answer = guard.ask(ROUTES[1], "a pings", true);
    assert!(answer.body.starts_with(": ping\n\n") && answer.error.is_object(), "{answer:?}");
}
