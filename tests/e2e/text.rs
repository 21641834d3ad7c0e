//! Models without a projector, and requests for routes other than the chat's.

use serde_json::{Value, json};

use crate::diagnose::{issue, on_a_running_server, result, steps};
use crate::support::Sandbox;
use crate::support::server::{Scripted, chats};

/// The path and the body of each POST.
fn posts(sandbox: &Sandbox) -> Vec<Value> {
    String::from_utf8(sandbox.read("requests.jsonl"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

#[test]
fn a_model_without_a_projector_gets_a_check_up_of_text() {
    let sandbox = Sandbox::new();
    on_a_running_server(&sandbox, "knows=text-only", "").exits(0).says("images, since the model takes none");
    assert_eq!(steps(&result(&sandbox)), "health known-answers text-requests");

    let server = Scripted::start(&sandbox, "knows=text-only");
    sandbox.run(&format!("probe --url {}", server.address)).exits(0).says("2 cells: 2 healthy.");
    sandbox.run(&format!("diagnose a.png --url {}", server.address)).exits(125).says("takes no images");

    for (mark, fault) in
        [("get_weather", "tools"), ("A horse", "history"), ("json_schema", "schema"), ("old map", "fails-at-length")]
    {
        on_a_running_server(&sandbox, &format!("knows=text-only; marks={mark}"), "").exits(1);
        assert_eq!(result(&sandbox)["cause"]["kind"], fault);
    }
}

#[test]
fn a_prompt_alone_is_the_suspect_and_no_line_speaks_of_an_image() {
    let sandbox = Sandbox::new();
    on_a_running_server(&sandbox, "knows=text-only; marks=Quillfeather", "--prompt Quillfeather")
        .exits(1)
        .says("The prompt gets a garbled reply");
    assert!(chats(&sandbox).iter().all(|chat| !chat.to_string().contains("image")));
    let issue = issue(&sandbox);
    assert!(["image", "Vision", "mmproj", "Quillfeather"].iter().all(|word| !issue.contains(word)), "{issue}");

    let server = Scripted::start(&sandbox, "knows=text-only; marks=in the north");
    sandbox.run(&format!("bisect prompt --to 64 --url {}", server.address)).exits(1).says("21 words");
}

#[test]
fn the_part_of_a_request_that_fails_is_named() {
    let tools = json!([{"type": "function", "function": {"name": "zap"}}]);
    let history = json!([user("Say zap."), {"role": "assistant", "content": "No."}, user("Why not?")]);
    let audio = json!([{"type": "input_audio", "input_audio": {"data": "zap", "format": "wav"}}, {"type": "text", "text": "What is said?"}]);
    let cases = [
        (json!({"messages": [user("Go on.")], "tools": tools}), "marks=zap,Go on", "tools"),
        (json!({"messages": history}), "marks=zap", "history"),
        (json!({"messages": [{"role": "user", "content": audio}]}), "marks=zap", "attachment"),
        (json!({"input": "Go on.", "instructions": "Be brief."}), "marks=max_output_tokens", "route"),
        (json!({"messages": [user(&"Go on. ".repeat(200))]}), "context=100", "too-long"),
    ];
    for (body, settings, fault) in cases {
        let sandbox = Sandbox::new();
        sandbox.write("request.json", body.to_string());
        on_a_running_server(&sandbox, &format!("knows=all; {settings}"), "request.json").exits(1);
        assert_eq!(result(&sandbox)["cause"]["kind"], fault, "{}", steps(&result(&sandbox)));
    }
}

#[test]
fn each_kind_of_request_goes_to_its_own_route() {
    let question = "What is two plus two?";
    let cases = [
        (json!({"prompt": question, "max_tokens": 9}), "/v1/completions", Some("max_tokens")),
        (json!({"input": [user(question)], "max_output_tokens": 9}), "/v1/responses", Some("max_output_tokens")),
        (
            json!({"system": "Be brief.", "messages": [user(question)], "max_tokens": 9}),
            "/v1/messages",
            Some("max_tokens"),
        ),
        (json!({"input": [question, "And three?"]}), "/v1/embeddings", None),
    ];
    for (body, route, limit) in cases {
        let sandbox = Sandbox::new();
        sandbox.write("request.json", body.to_string());
        let expect = if limit.is_some() { "--expect four" } else { "" };
        on_a_running_server(&sandbox, "knows=all", &format!("request.json {expect}")).exits(0);
        let own = Vec::from_iter(
            posts(&sandbox).into_iter().filter(|post| post["text"].as_str().unwrap().contains(question)),
        );
        assert!(own.len() > 8 && own.iter().all(|post| post["path"] == route), "{own:#?}");
        let sent = &own[0]["body"];
        assert!(
            limit.map_or(sent.get("stream").is_none() && sent.get("max_tokens").is_none(), |limit| sent[limit] == 9),
            "{sent}"
        );

        on_a_running_server(&sandbox, "knows=all; marks=two plus two", "request.json").exits(1);
        assert!(issue(&sandbox).contains(&format!("{route}' -H")), "{}", issue(&sandbox));
    }
}

#[test]
fn a_route_that_the_server_lacks_is_not_measured() {
    let sandbox = Sandbox::new();
    sandbox.write("request.json", json!({"input": "Hello"}).to_string());
    on_a_running_server(&sandbox, "", "request.json").exits(125).says("does not serve this kind of request");
}

#[test]
fn an_image_in_anthropics_or_the_responses_api_is_replaced_in_the_good_requests() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let sandbox = Sandbox::new();
    sandbox.run("pattern checker --size 64x64 -o own.jpg").exits(0);
    let data = BASE64_STANDARD.encode(sandbox.read("own.jpg"));
    let block = json!({"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": data}});
    let part = json!({"type": "input_image", "image_url": format!("data:image/jpeg;base64,{data}")});
    for (list, part) in [("messages", block), ("input", part)] {
        sandbox.write("requests.jsonl", "");
        sandbox.write("request.json", json!({list: [{"role": "user", "content": [part]}]}).to_string());
        let server = Scripted::start(&sandbox, "knows=all");
        sandbox.run(&format!("probe request.json --url {}", server.address)).exits(0);
        let sent =
            Vec::from_iter(posts(&sandbox).iter().take(3).map(|post| post["body"][list][0]["content"][0].clone()));
        assert_eq!(sent[1], part);
        assert!(sent[0].to_string().contains("image/png") && !sent[2].to_string().contains("jpeg"), "{}", sent[0]);
        sandbox.run("tokens request.json --model qwen").exits(0).says("64x64");
    }
}

#[test]
fn a_limit_that_the_thinking_uses_up_is_a_fault_only_if_it_is_the_requests_own() {
    let thinks = "kind=vllm; wordy=A page.; thinks=Let me look at part # of it.*12";
    let sandbox = Sandbox::new();
    for (limit, status) in [(30, 1), (60, 1), (500, 0)] {
        sandbox.write("request.json", json!({"messages": [user("What is it?")], "max_tokens": limit}).to_string());
        let server = Scripted::start(&sandbox, thinks);
        let ran = sandbox.run(&format!("probe request.json --url {}", server.address)).exits(status);
        assert_eq!(ran.stdout.contains(&format!("own limit of {limit} tokens")), status == 1, "{}", ran.stdout);
    }
}

#[test]
fn a_requests_own_limit_bounds_the_search_for_an_expected_text_and_may_not_fit_the_context() {
    let sandbox = Sandbox::new();
    let probe = |settings: &str, limit: u32, arguments: &str| {
        sandbox.write("request.json", json!({"messages": [user("What is it?")], "max_tokens": limit}).to_string());
        let server = Scripted::start(&sandbox, settings);
        sandbox.run(&format!("probe request.json {arguments} --url {}", server.address))
    };
    let wordy = "wordy=A page.; unaided=Item # is here.*20/The end.";
    probe(wordy, 500, "--expect end").exits(0);
    probe(wordy, 50, "--expect end").exits(1).says("the reply lacks");
    probe("knows=all; context=4096", 32000, "").exits(1).says("does not fit the context");
    probe("knows=all; context=4096", 2000, "").exits(0);
}

#[test]
fn what_a_tool_has_returned_is_part_of_the_request() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let sandbox = Sandbox::new();
    let source =
        json!({"type": "base64", "media_type": "image/png", "data": BASE64_STANDARD.encode(sandbox.read("a.png"))});
    let returned = json!({"type": "tool_result", "content": [{"type": "text", "text": "Three more words."}, {"type": "image", "source": source}]});
    sandbox.write(
        "request.json",
        json!({"messages": [user("Look."), {"role": "user", "content": [returned]}]}).to_string(),
    );
    on_a_running_server(&sandbox, "knows=all", "request.json").exits(0);
    let suspect = &result(&sandbox)["suspects"][0];
    assert!(suspect["images"] == 1 && suspect["words"] == 4, "{suspect}");
}
