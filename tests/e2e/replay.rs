//! Captured requests: `probe`, sequence files, matrices and `bisect request`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::server::{Scripted, chats, patterns, started_by_vdiag};
use crate::support::{Sandbox, read_json};

fn base64(sandbox: &Sandbox, image: &str) -> String {
    BASE64_STANDARD.encode(sandbox.read(image))
}

fn schema() -> Value {
    json!({"type": "object", "properties": {"total": {"type": "number"}, "items": {"type": "array"}}, "required": ["total", "items"]})
}

/// A chat with history, two images, tools and options. Its last image is `page.png`.
fn for_openai(sandbox: &Sandbox) -> Value {
    let image = |name| json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", base64(sandbox, name)), "detail": "high"}});
    json!({
        "model": "eye", "temperature": 0.7, "seed": 3, "max_completion_tokens": 4000, "stream": false,
        "tools": [{"type": "function", "function": {"name": "look_up"}}, {"type": "function", "function": {"name": "add"}}],
        "messages": [
            {"role": "system", "content": "You read invoices."},
            {"role": "user", "content": [{"type": "text", "text": "Here is the first."}, image("a.png")]},
            {"role": "assistant", "content": null, "tool_calls": [{"id": "1", "function": {"name": "add", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "1", "content": "7"},
            {"role": "user", "content": [image("page.png"), {"type": "text", "text": "Now read this one with care, and mind the ZEBRA stamp on it."}]},
        ],
    })
}

fn for_ollama(sandbox: &Sandbox) -> Value {
    json!({
        "model": "eye", "format": schema(), "keep_alive": "1h", "options": {"num_ctx": 8192, "num_predict": -1, "top_k": 5},
        "messages": [
            {"role": "system", "content": "You read invoices."},
            {"role": "user", "content": "Read both.", "images": [base64(sandbox, "a.png"), base64(sandbox, "page.png")]},
        ],
    })
}

fn probe(sandbox: &Sandbox, settings: &str, body: &Value, status: i32) -> Value {
    sandbox.write("request.json", format!("\u{FEFF}{body:#}"));
    sandbox.write("requests.jsonl", "");
    let server = Scripted::start(sandbox, settings);
    sandbox.run(&format!("probe request.json --json -o out --url {}", server.address)).exits(status).json()["cells"][0]
        .take()
}

fn posts(sandbox: &Sandbox) -> Vec<Value> {
    let log = String::from_utf8(sandbox.read("requests.jsonl")).unwrap();
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_request_is_sent_as_it_is_and_the_good_ones_keep_its_shape() {
    let sandbox = Sandbox::new();
    for kind in ["llama-server", "ollama"] {
        let mut expected = for_openai(&sandbox);
        assert_eq!(probe(&sandbox, &format!("kind={kind}; sticky=true"), &expected, 1)["pattern"], "HXX");
        for (name, value) in [
            ("stream", json!(true)),
            ("stream_options", json!({"include_usage": true})),
            ("max_tokens", json!(40)),
            ("max_completion_tokens", json!(40)),
        ] {
            expected[name] = value;
        }
        let mut sent = chats(&sandbox);
        assert_eq!(sent[1], expected);
        for place in ["/messages/1/content/1/image_url/url", "/messages/4/content/0/image_url/url"] {
            assert_ne!(sent[0].pointer_mut(place).unwrap().take(), expected.pointer_mut(place).unwrap().take());
        }
        assert_eq!(sent[0], expected);
    }
}

#[test]
fn ollamas_two_apis_and_a_server_that_lacks_them() {
    let sandbox = Sandbox::new();
    let generate = json!({"model": "eye", "system": "Be brief.", "prompt": "Read.", "raw": false, "images": [base64(&sandbox, "page.png")], "options": {"num_predict": 8}});
    for (mut body, path, limit) in [(for_ollama(&sandbox), "/api/chat", 40), (generate, "/api/generate", 8)] {
        assert_eq!(probe(&sandbox, "kind=ollama", &json!({"request": body, "time": 1}), 1)["pattern"], "HXH");
        body["stream"] = true.into();
        body["options"]["num_predict"] = limit.into();
        let posts = posts(&sandbox);
        assert!(posts.iter().any(|post| post["path"] == path && post["body"] == body), "{path}");
        // Another context would make Ollama load the model anew, and so cure it.
        assert!(
            posts
                .iter()
                .filter(|post| post["path"] != "/api/show")
                .all(|post| post["body"]["options"]["num_ctx"] == body["options"]["num_ctx"])
        );
    }
    let cell = probe(&sandbox, "kind=vllm", &for_ollama(&sandbox), 1);
    assert!(cell["pattern"] == "HXH" && cell["warnings"].to_string().contains("put into OpenAI's"), "{cell:#}");
    assert_eq!(chats(&sandbox)[1]["response_format"]["json_schema"]["schema"], schema());
}

#[test]
fn a_schema_keeps_the_order_of_its_keys_and_a_url_is_not_fetched() {
    let sandbox = Sandbox::new();
    let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    host.set_nonblocking(true).unwrap();
    let url = format!("http://{}/a.png?signature=Quillfeather", host.local_addr().unwrap());
    let format = r#"{"type": "json_schema", "json_schema": {"schema": {"properties": {"z": {}, "a": {}}}}}"#;
    let messages = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Read."}]}]);
    sandbox.write("body", format!(r#"{{"messages": {messages}, "response_format": {format}}}"#));
    let server = Scripted::start(&sandbox, "");
    let ran = sandbox.run(&format!("probe body --json --url {}", server.address)).exits(0);
    let suspect = posts(&sandbox)[1]["text"].as_str().unwrap().to_owned();
    assert!(suspect.contains(format) && suspect.contains(&url), "{suspect}");
    assert!(host.accept().is_err() && !ran.stdout.contains("Quillfeather"));
}

#[test]
fn a_file_that_is_no_request_says_why() {
    let sandbox = Sandbox::new();
    let with_image =
        |image: &str| json!({"messages": [{"role": "user", "content": "Read.", "images": [image]}]}).to_string();
    for (content, words) in [
        ("{\"messages\": [".into(), "this is not JSON"),
        ("{\"model\": \"eye\"}".into(), "it needs the \"messages\""),
        ("[1]".into(), "it needs the \"messages\""),
        ("{\"response\": \"A cat\", \"done\": true}".into(), "is a reply"),
        (with_image("iVBORw0KGgo...[truncated]"), "image 1 of the request is neither base64 nor a URL"),
        (with_image(&base64(&sandbox, "page.png")[..400]), "image 1 of the request: this PNG file is truncated"),
    ] {
        sandbox.write("request.json", content);
        sandbox.run("probe request.json --url 127.0.0.1:1").fails(2, words);
    }
}

#[test]
fn an_odd_line_in_a_log_blocks_no_other_request() {
    let sandbox = Sandbox::new();
    let body = for_openai(&sandbox).to_string();
    sandbox.write("log.jsonl", format!("{{\"level\": \"info\"}}\n{body}\n{}", &body[..50]));
    let server = Scripted::start(&sandbox, "kind=ollama");
    let probe = |which: &str| sandbox.run(&format!("probe log.jsonl{which} --url {}", server.address));
    probe("").fails(2, "request 1: this JSON is no request");
    probe("#3").fails(2, "this is not JSON");
    probe("#4").fails(2, "its requests are 1 to 3");
    probe("#2").exits(1);
    let unstreamed: Vec<String> =
        posts(&sandbox).iter().map(Value::to_string).filter(|post| post.contains("\"stream\":false")).collect();
    assert!(!unstreamed.is_empty() && unstreamed.iter().all(|post| !post.contains("stream_options")));
}

#[test]
fn a_shape_that_fails_with_any_image_is_not_a_broken_server() {
    let sandbox = Sandbox::new();
    for (settings, pattern) in
        [("images=2", "HXH"), ("marks=ZEBRA", "HXH"), ("kind=ollama; images=2; sticky=true", "HXX")]
    {
        let cell = probe(&sandbox, &format!("suspect=none; {settings}"), &for_openai(&sandbox), 1);
        assert!(
            cell["pattern"] == pattern && cell["warnings"].to_string().contains("also fails with good images"),
            "{cell:#}"
        );
    }
    let cell = probe(&sandbox, "images=2; sticky=true", &for_openai(&sandbox), 1);
    assert!(cell["pattern"] == "XXX" && cell["warnings"].to_string().contains("may itself have broken"), "{cell:#}");
    let text_alone = json!({"messages": [{"role": "user", "content": "Spell ZEBRA."}]});
    assert_eq!(probe(&sandbox, "marks=ZEBRA", &text_alone, 1)["pattern"], "HXH");
}

#[test]
fn a_schema_does_not_hide_the_fault() {
    let sandbox = Sandbox::new();
    let mut body = for_openai(&sandbox);
    body["response_format"] = json!({"type": "json_object"});
    for (settings, outcome, words) in [
        ("schema=500", "crash", "The schema hides the real fault"),
        ("schema=none", "gibberish", "only because its schema forces it"),
        ("suspect=none; marks=json_object,detail,RU5ErkJggg; fault=500", "crash", "the schema is part of the cause"),
        ("schema=crash", "crash", "add --option response_format=null"),
    ] {
        let suspect = probe(
            &sandbox,
            &settings.replace("RU5ErkJggg", &base64(&sandbox, "page.png")[900..940]),
            &body,
            1,
        )["steps"][1]
            .take();
        assert_eq!(suspect["outcome"], outcome, "{suspect:#}");
        sandbox.run("report out --format markdown").says(&words.replace('_', "\\_"));
    }
    let server = Scripted::start(&sandbox, "schema=crash");
    sandbox
        .run(&format!("probe request.json --option response_format=null --url {}", server.address))
        .says("glyph-run, NaN confirmed");

    sandbox.write("m.toml", started_by_vdiag("schema=crash").replace("'page.png'\n", "'request.json'\n"));
    sandbox.run("matrix m.toml").exits(1).says("without its schema glyph-run, NaN confirmed");
}

#[test]
fn a_sequence_file_describes_chats() {
    let sandbox = Sandbox::new();
    sandbox.write("s/body.json", for_openai(&sandbox).to_string());
    sandbox.write("s/other.png", sandbox.read("a.png"));
    sandbox.write(
        "s/steps.toml",
        "[[steps]]\nimage = ['good', 'suspect']\n\
         [[steps]]\nsystem = 'Be brief.'\nimages = ['good', 'good']\noptions.seed = 4\n\
         [[steps]]\nmessages = [{ content = 'One.', image = 'other.png' }, { role = 'assistant', content = 'Yes.' }, { content = 'Two.', images = ['suspect'] }]\n\
         [[steps]]\nrequest = 'body.json'\n\
         [[steps]]\nrequest = 'body.json'\nimage = 'good'\n",
    );
    let server = Scripted::start(&sandbox, "");
    let result =
        sandbox.run(&format!("probe page.png --sequence s/steps.toml --json --url {}", server.address)).exits(1).json();
    assert_eq!(patterns(&result), ["XHXXH"]);
    let sent = chats(&sandbox);
    let roles = |chat: &Value| {
        chat["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|message| &message["role"].as_str().unwrap()[..1])
            .collect::<String>()
    };
    assert_eq!(sent[..5].iter().map(roles).collect::<Vec<_>>(), ["u", "su", "uau", "suatu", "suatu"]);
    assert!(sent[0]["messages"][0]["content"][2]["text"] == "Describe the image." && sent[1]["seed"] == 4);
}

#[test]
fn a_matrix_does_not_resume_with_another_request() {
    let sandbox = Sandbox::new();
    let mut body = for_openai(&sandbox);
    sandbox.write("request.json", body.to_string());
    sandbox.write("m.toml", started_by_vdiag("").replace("'page.png'\n", "'request.json'\n"));
    sandbox.run("matrix m.toml -o out").exits(1);
    sandbox.run("matrix m.toml --resume out").exits(1);
    body["messages"][3]["tool_call_id"] = "2".into();
    sandbox.write("request.json", body.to_string());
    sandbox.run("matrix m.toml --resume out").fails(2, "have changed");
}

/// The result of `bisect request`, and the request that it saved.
pub fn reduce(sandbox: &Sandbox, settings: &str, body: &Value) -> (Value, Value) {
    sandbox.write("request.json", body.to_string());
    let server = Scripted::start(sandbox, settings);
    let line = format!("bisect request request.json --json --url {}", server.address);
    let result = sandbox.run(&format!("{line} -o small")).exits(1).json();
    let before = chats(sandbox).len();
    assert_eq!(sandbox.run(&format!("{line} --resume small")).exits(1).json()["request"], result["request"]);
    assert_eq!(chats(sandbox).len(), before);
    sandbox.run(&format!("probe small/request.json --url {}", server.address)).exits(1);
    assert!(result["complete"] == true && result["trials"].as_array().unwrap().len() < 60, "{result:#}");
    (result, read_json(sandbox.path("small/request.json")))
}

#[test]
fn a_request_is_reduced_to_the_image_that_poisons() {
    let sandbox = Sandbox::new();
    let (result, small) = reduce(&sandbox, "kind=ollama; sticky=true", &for_ollama(&sandbox));
    assert_eq!(
        small["messages"],
        json!([{"role": "user", "content": "both.", "images": [base64(&sandbox, "page.png")]}])
    );
    assert!(small["format"].is_null() && small["options"] == json!({"num_predict": 40}), "{small}");
    let curl = result["request"]["curl"].as_str().unwrap();
    assert!(
        curl.contains("/api/chat' ")
            && curl.trim_end_matches('\'').ends_with("@request.json")
            && String::from_utf8(sandbox.read(if cfg!(windows) { "small/curl.ps1" } else { "small/curl.sh" }))
                .unwrap()
                .contains(curl)
    );
    sandbox.run("report small --format markdown").says("1 message, 1 image, 1 word and no option").says(curl);
    sandbox.run("bisect request small/request.json -o small --url 127.0.0.1:1").fails(2, "would be saved over it");
}

#[test]
fn a_request_is_reduced_to_its_word_its_tool_and_its_property() {
    let sandbox = Sandbox::new();
    let mut body = for_openai(&sandbox);
    body["response_format"] = json!({"type": "json_schema", "json_schema": {"schema": schema()}});
    let (result, small) = reduce(&sandbox, "suspect=none; marks=ZEBRA,look_up,total,image_url", &body);
    assert_eq!(
        result["request"]["after"],
        json!({"messages": 1, "images": 1, "own_images": 0, "words": 1, "fields": ["response_format", "tools"]})
    );
    assert!(
        small["tools"] == json!([body["tools"][0]])
            && small["response_format"]["json_schema"]["schema"]["required"] == json!(["total"])
    );
}

#[test]
fn a_search_for_a_request_stops_at_a_server_that_stays_broken() {
    let sandbox = Sandbox::new();
    sandbox.write("request.json", for_openai(&sandbox).to_string());
    let server = Scripted::start(&sandbox, "sticky=true");
    let result = sandbox.run(&format!("bisect request request.json --json --url {}", server.address)).exits(1).json();
    assert!(result["complete"] == false && result["trials"].as_array().unwrap().len() == 2, "{result:#}");
    let healthy = Scripted::start(&sandbox, "suspect=none");
    sandbox.run(&format!("bisect request request.json --url {}", healthy.address)).exits(0).says("nothing to reduce");
    sandbox.run(&format!("bisect request page.png --url {}", healthy.address)).fails(2, "a captured request");
}

#[test]
fn the_other_searches_keep_a_requests_shape() {
    let sandbox = Sandbox::new();
    let mut body = for_openai(&sandbox);
    body["messages"].as_array_mut().unwrap().remove(1);
    sandbox.write("request.json", body.to_string());
    let mut command = sandbox.command("bisect size request.json --samples 0 --repeats 1 --step 16 -o out --json --");
    command.arg(crate::support::server::program()).args(["port={port}", "fault=glyphs", "heights=200-9999"]);
    let result = crate::support::Ran::of(&mut command).exits(1).json();
    assert!(
        result["boundaries"].as_array().unwrap().len() == 1 && sandbox.path("out/logs/trial.log").is_file(),
        "{result:#}"
    );
    assert!(chats(&sandbox).iter().all(|chat| chat["tools"] == body["tools"]));
}
