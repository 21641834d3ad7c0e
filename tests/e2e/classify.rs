//! `vdiag classify`

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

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
    assert_eq!(score("cases.jsonl"), (80, 80));
    assert_eq!(score("near-misses.jsonl"), (81, 81));
    for (name, least) in [("llama-server.jsonl", 154), ("varied.jsonl", 731)] {
        assert!(score(name).0 >= least, "{name}: {:?}", score(name));
    }
    for (right, all) in ["tuning.jsonl", "held-out.jsonl"].map(score) {
        assert!(all == 130 && 100 * right >= 95 * all, "{right} of {all}");
    }
}

#[test]
fn a_loop_that_breaks_off_is_still_a_loop() {
    let text = format!("A hall with a door, and{} end. That is all.", " the".repeat(40));
    assert_eq!(vdiag_reply::classify(&text, Some("stop")).reason.unwrap().to_string(), "\"the\" repeats 40 times");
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
        [("", "no replies"), ("Hello.", "not JSON"), ("{\"txt\": 1}", "it has txt"), ("a,b\n1,2", "--text-field")]
    {
        sandbox.write("bad.jsonl", content);
        sandbox.run("classify bad.jsonl").fails(2, words);
    }

    sandbox.write("wide.jsonl", &sandbox.read("wide.jsonl")[2..]);
    sandbox.run("classify wide.jsonl").fails(2, "UTF-16 with a byte order mark; save it as UTF-8");
}

#[test]
fn garbage_in_either_of_two_columns_of_one_name_is_seen() {
    let sandbox = Sandbox::new();
    let garbage = "?".repeat(40);
    sandbox.write("first.csv", format!("response,response\n{garbage},A red circle.\n"));
    sandbox.run("classify first.csv").exits(1);
    sandbox.write("second.csv", format!("response,response\nA red circle.,{garbage}\n"));
    sandbox.run("classify second.csv").fails(2, "response (2)");
}

/// The letter and the id of each reply in `log`.
fn letters(log: impl AsRef<[u8]>, options: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("log", log);
    let replies = sandbox.run(&format!("classify log --json {options}")).json()["replies"].take();
    let letter = |reply: &Value| {
        let outcome: vdiag_record::Outcome = serde_json::from_value(reply["outcome"].clone()).unwrap();
        format!("{}{}", outcome.grade().letter(), vdiag_record::label(&reply["id"]))
    };
    replies.as_array().unwrap().iter().map(letter).collect::<Vec<_>>().join(" ")
}

const BAD: &str = "!!!!!!!!!!!!!!!!!!!!";

#[test]
fn each_form_of_reply_is_found() {
    let forms = |text: &str| {
        let chat = json!({"choices": [{"message": {"content": text}, "finish_reason": "length"}]});
        [
            json!({"model": "m", "message": {"role": "assistant", "content": text}, "done": true, "done_reason": "length"}),
            json!({"model": "m", "response": text, "done": true}),
            json!({"response": {"status_code": 200, "body": chat}, "error": null}),
            json!({"request": {"messages": [{"role": "user", "content": "Read."}]}, "response": chat}),
            json!({"text": "Read.", "response": chat}),
            json!({"response": chat.to_string()}),
            json!({"generated_text": text, "details": {"finish_reason": "length"}}),
            json!({"prediction": text, "answer": "The right answer."}),
            json!({"outputs": [{"index": 0, "text": text, "finish_reason": "length"}]}),
            json!({"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]}),
            json!({"messages": [{"role": "user", "content": "Read."}, {"role": "assistant", "content": text}]}),
            json!({"content": text, "stop": true}),
            chat,
            json!({"object": "response", "status": "completed", "error": null, "text": {"format": {"type": "text"}}, "output": [
                {"type": "reasoning", "summary": []},
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]},
            ]}),
            json!({"response": text, "error": "None", "status": 200}),
            json!({"prediction": text, "error": 0.03}),
        ]
    };
    for (good, bad) in forms("A cat").iter().zip(forms(BAD)) {
        assert_eq!(letters(format!("{good}\n{bad}\n"), ""), "H1 X2", "{bad}");
        assert_eq!(letters(format!("{:#}", json!([good, bad])), ""), "H1 X2", "{bad}");
        assert_eq!(letters(json!([bad, good]).to_string(), ""), "X1 H2", "{bad}");
    }
    assert_eq!(
        letters(json!({"id": "b1", "custom_id": "r1", "response": {"body": forms(BAD)[12]}}).to_string(), ""),
        "Xr1"
    );
}

#[test]
fn recorded_replies_and_streams_get_the_letters_of_probe() {
    for (name, expected) in [
        ("ollama-0.24.0-chat-healthy-stream", "H"),
        ("ollama-0.24.0-chat-poison-repeat-abort-stream", "X"),
        ("llama-b9222-chat-healthy-stream", "H"),
        ("llama-b9222-chat-poison-stream", "X"),
    ] {
        let recorded = std::fs::read_to_string(fixture(&format!("wire/{name}.http"))).unwrap().replace('\r', "");
        let lines = recorded.lines().filter(|line| line.starts_with("data:") || line.contains("\"done\":"));
        let body = lines.collect::<Vec<_>>().join("\n") + "\n";
        let found = letters(body.repeat(2), "");
        assert!(found.split(' ').map(|reply| &reply[..1]).eq([expected; 2]), "{name}: {found}");
    }
}

#[test]
fn an_odd_entry_is_not_measured_and_stops_nothing() {
    for odd in [
        &b"{\"text\": \"A do"[..],
        b"{\"text\": \"A dog\", ",
        b"{\"text\": \"A do{\"text\": \"A cat\"}",
        b"xt\": \"A dog\"}",
        b"\"text\": \"A dog\"}",
        b"[2026-01-01 10:00] starting",
        b"{\"level\": \"info\", \"message\": \"starting\"}",
        b"{\"text\": \"caf\xE9 au lait\"}",
        b"{\"text\": null, \"error\": \"429 rate limit\"}",
        b"{\"error\": \"Connection timed out\"}",
        b"{\"text\": \"Read the page.\", \"error\": \"Connection timed out\"}",
        b"{\"outputs\": [{\"page\": 1, \"text\": \"A cat\"}, {\"page\": 2, \"text\": \"A dog\"}]}",
        b"{\"response\": {\"status_code\": 429, \"body\": {\"error\": {\"message\": \"later\"}}}}",
        b"{\"messages\": [{\"role\": \"user\", \"content\": \"Read.\"}]}",
    ] {
        let log = [odd, b"\n{\"text\": \"A cat\"}\n", odd, b"\n{\"text\": \"A cat\"}\n", odd].concat();
        assert_eq!(letters(log, ""), "-1 H2 -3 H4 -5", "{}", odd.escape_ascii());
    }
    let sandbox = Sandbox::new();
    sandbox.write("torn.json", "[{\"text\": \"A cat\"},");
    sandbox.run("classify torn.json").exits(125).says("the array breaks off");
    assert_eq!(letters("{\"text\": \"A cat \\ud83d\", \"score\": NaN}\n{\"text\": NaN}", ""), "H1 X2");
    assert_eq!(letters("{\"text\": null, \"error\": \"CUDA error: an illegal memory access\"}", ""), "X1");
}

#[test]
fn tables_and_gzip() {
    let table = format!(
        "ID,Response,finish_reason\r\np1,\"A cat,\r\nand a \"\"dog\"\"\",stop\r\np2,{BAD},length\r\np3\r\np4,A,\"torn"
    );
    for delimiter in [",", ";", "\t"] {
        assert_eq!(letters(format!("\u{FEFF}{}", table.replace(',', delimiter)), ""), "Hp1 Xp2 -4 -5");
    }
    let torn = format!("id,response\np1,\"cut here\np2,A cat\np3,\"{BAD}\"\np4,\"cut again\np5,A dog\n");
    assert_eq!(letters(torn, ""), "-2 Hp2 Xp3 -5 Hp5");
    assert_eq!(letters("sep=;\nRun 4;;\n\nid;text;model\np1;A cat;m\n;;\n  \n", ""), "Hp1");
    assert_eq!(letters(format!("page,ocr\n7,{BAD}\n"), "--text-field ocr --id-field page"), "X7");

    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(format!("{{\"text\": \"A cat\"}}\n{{\"text\": \"{BAD}\"}}\n").as_bytes()).unwrap();
    let packed = packer.finish().unwrap();
    assert_eq!(letters(packed.repeat(2), ""), "H1 X2 H3 X4");
    assert_eq!(letters([&packed[..], &packed[..14]].concat(), ""), "H1 X2 -3");
}

#[test]
fn two_fields_that_could_be_the_reply_get_a_message() {
    let sandbox = Sandbox::new();
    let line = json!({"text": "What is this?", "response": BAD, "run": {"says": [BAD]}}).to_string();
    sandbox.write("log", &line);
    sandbox
        .run("classify log --json")
        .fails(2, "either \"response\" or \"text\" could be the reply; name it with --text-field");
    for (field, expected) in [("response", "X1"), ("/text", "H1"), ("/run/says/0", "X1"), ("run.says[0]", "X1")] {
        assert_eq!(letters(&line, &format!("--text-field {field}")), expected);
    }
    sandbox.run("classify log --text-field reply").fails(2, "it has response, run, text");
    sandbox.run("classify log --text-field text --id-field page").fails(2, "no field \"page\"");

    assert_eq!(letters(json!({"text": "A cat", "answer": "A dog"}).to_string(), ""), "H1");
}

#[test]
fn a_trigger_is_told_from_its_victims() {
    let sandbox = Sandbox::new();
    let texts = ["A cat", BAD, BAD, BAD, "A dog", BAD];
    sandbox.write(
        "log",
        (7..)
            .zip(texts)
            .map(|(page, text)| format!("{}\n", json!({"id": format!("p{page:03}"), "text": text})))
            .collect::<String>(),
    );
    sandbox
        .run("classify log")
        .exits(1)
        .says("p008 failed first; the 2 after it are probably poisoned: run them again");
    let replies = sandbox.run("classify log --json").json()["replies"].take();
    let follows: Vec<_> = replies.as_array().unwrap().iter().map(|reply| reply["follows"].as_str()).collect();
    assert_eq!(follows, [None, None, Some("p008"), Some("p008"), None, None]);
    assert_eq!(sandbox.run("classify log --ids victims").exits(1).stdout, "p009\np010\n");
    assert_eq!(sandbox.run("classify log --ids triggers").stdout, "p008\np012\n");

    sandbox.write("log", ["A cat", "", BAD, "", BAD].map(|text| format!("{}\n", json!({"text": text}))).concat());
    assert_eq!(sandbox.run("classify log --ids triggers").stdout, "2\n3\n");

    sandbox.write("log", json!({"File": "a.pdf", "page": 2.0, "text": BAD}).to_string());
    assert_eq!(sandbox.run("classify log --id-field file,page --ids triggers").stdout, "a.pdf#2\n");
}

#[test]
fn a_reply_on_standard_input_is_judged_before_the_next_comes() {
    let sandbox = Sandbox::new();
    let mut child = sandbox.command("classify -").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for (text, start) in [("A cat", "H healthy"), (BAD, "X glyph-run")] {
        writeln!(child.stdin.as_ref().unwrap(), "{}", json!({"response": text})).unwrap();
        assert!(lines.next().unwrap().unwrap().starts_with(start));
    }
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn garbage_in_a_field_that_was_not_read_stops_with_a_question() {
    let sandbox = Sandbox::new();
    let pairs = [
        ("answer", "A cat", "model_answer"),
        ("result", "success", "transcription"),
        ("caption", "A cat", "generated_caption"),
        ("text", "Read this page.", "ocr"),
        ("text", "Read this page.", "ocr_text"),
        ("text", "Read this page.", "modelResponse"),
        ("output", "out/7.md", "markdown"),
        ("response", "", "image_description"),
        ("answer", "A cat", "system_output"),
        ("answer", "A cat", "pred_label"),
    ];
    for (read, text, other) in pairs {
        for bad in [BAD, &"G".repeat(40), &"and the jar ".repeat(60)] {
            let lines = [json!({read: text, other: "A dog"}), json!({read: text, other: bad})];
            for log in [format!("{}\n{}", lines[0], lines[1]), format!("{read},{other}\n{text},A dog\n{text},{bad}\n")]
            {
                sandbox.write("log", log);
                let question = format!("{other:?} holds garbage. Which is the model's? Name it with --text-field");
                sandbox.run("classify log").exits(2).notes(&format!("from {read:?}")).notes(&question);
                sandbox.run(&format!("classify log --text-field {other}")).exits(1);
            }
        }
    }
    for (name, value, place) in [
        ("run", json!({"said": [BAD]}), "run.said.0"),
        ("chat", json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": BAD}]), "chat.1.content"),
        ("model_answer", json!(json!({"text": BAD}).to_string()), "model_answer.text"),
        ("model_answer", json!("0".repeat(200)), "model_answer"),
        ("model_answer", json!(""), "model_answer"),
    ] {
        sandbox.write("log", json!({"answer": "A cat", name: value}).to_string());
        sandbox.run("classify log").fails(2, &format!("{place:?} holds garbage"));
    }
}

#[test]
fn the_field_is_named_and_what_is_no_prose_beside_it_is_no_garbage() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let sandbox = Sandbox::new();
    let entry = json!({
        "result": {"text": "A cat"}, "prompt": BAD, "ground_truth": BAD, "digest": "0".repeat(64), "score": "0.000000000000000000000",
        "picture": BASE64_STANDARD.encode(sandbox.read("page.png")), "trace": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
        "pixels": json!(vec![0; 900]).to_string(), "source": "s3://scans-eu/2026/03/IMG_0000000000017_x9Qz.tiff", "note": "-", "extra": "",
        "rule": "-".repeat(80), "progress": "█".repeat(40), "scores": "0.0 ".repeat(200), "user_message": format!("Why {BAD}"),
    });
    sandbox.write("log", entry.to_string());
    sandbox.run("classify log").exits(0).says("read from the field \"result.text\"");
    assert_eq!(sandbox.run("classify log --json").json()["fields"], json!(["result.text"]));
}
