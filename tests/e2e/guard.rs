//! `vdiag guard` in front of the scripted server. real_guard.rs has real servers and real clients.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::guarded::{Answer, Guarded, ROUTES, chat, lines_of, send, wait_until};
use crate::support::server::{Scripted, chats, program, running};
use crate::support::traced::assert_has;

pub fn sound(name: &str) -> String {
    format!("The page of {name} shows a table of prices, with a total in its last row and a stamp below.")
}

pub fn both<'a>(sandbox: &'a Sandbox, settings: &str, options: &str) -> (Scripted, Guarded<'a>) {
    let server = Scripted::start(sandbox, &format!("busy=true; {settings}"));
    let guard = Guarded::start(sandbox, &format!("--url {} {options}", server.address));
    (server, guard)
}

fn with_its_own_server<'a>(sandbox: &'a Sandbox, settings: &str, options: &str) -> Guarded<'a> {
    Guarded::start(sandbox, &format!("{options} -- {} port={{port}} busy=true {settings}", program().display()))
}

fn times_sent(sandbox: &Sandbox, prompt: &str) -> usize {
    chats(sandbox).iter().filter(|body| body["messages"][0]["content"] == prompt).count()
}

fn journal(sandbox: &Sandbox) -> Vec<Value> {
    lines_of(sandbox, "out/journal.jsonl").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn kinds() -> impl Iterator<Item = (&'static str, bool)> {
    ROUTES.into_iter().flat_map(|route| [(route, true), (route, false)])
}

#[test]
fn routes_headers_statuses_and_bodies_pass_unchanged() {
    let sandbox = Sandbox::new();
    let (server, guard) = both(&sandbox, "kind=ollama", "");
    let headers = "Host: localhost:1\r\nX-Mine: 1\r\nX-Mine: 2\r\nAuthorization: Bearer abc\r\n";
    let ask = |address: &str, route: &str, body: &str| Answer::of(send(address, route, headers, body));
    let [direct, guarded] = [&server.address, &guard.address].map(|address| ask(address, "/echo", "a  body"));
    assert_eq!((&direct.head[9..], &direct.body.replace("HTTP/1.0", "HTTP/1.1")), (&guarded.head[9..], &guarded.body));
    // It has one server, whatever the request line says.
    assert_eq!(ask(&guard.address, "http://other.invalid/echo", "a  body").body, guarded.body);
    assert_eq!(ask(&guard.address, "/missing?a=%2F", "").status, 404);

    for ((route, is_streamed), order) in kinds().flat_map(|kind| ["", "error", "reject"].map(|order| (kind, order))) {
        let body = format!(" {:#}", chat(&format!("a {order}"), is_streamed));
        let [direct, guarded] = [&server.address, &guard.address].map(|address| ask(address, route, &body));
        let without_chunk_sizes: String = match direct.head.contains("chunked") {
            true => direct.body.split("\r\n").skip(1).step_by(2).collect(),
            false => direct.body,
        };
        assert_eq!((direct.status, without_chunk_sizes), (guarded.status, guarded.body), "{route} {order}");
        assert_eq!(direct.head.contains("X-Model: eye"), guarded.head.contains("X-Model: eye"));
        let received = lines_of(&sandbox, "requests.jsonl");
        assert_eq!(received.iter().filter(|line| line.contains(&json!(body).to_string())).count() % 2, 0);
    }
    assert_has(&guard.stop(), json!({"counts": {"healthy": 4, "not-judged": 8}, "incidents": [], "resets": 0}));
}

#[test]
fn a_client_that_hangs_up_cancels_its_request_before_and_after_the_first_token() {
    let sandbox = Sandbox::new();
    let (_server, guard) = both(&sandbox, "", "");
    let early = send(&guard.address, ROUTES[1], "", &chat("a stall", true).to_string());
    wait_until(|| times_sent(&sandbox, "a stall") == 1);
    drop(early);
    send(&guard.address, ROUTES[1], "", &chat("b slow", true).to_string()).read_exact(&mut [0]).unwrap();
    wait_until(|| lines_of(&sandbox, "hung-up").len() == 2);
    assert_eq!(guard.stop()["counts"], json!({"cancelled": 2}));
}

#[test]
fn a_trigger_gets_422_in_its_apis_form_and_the_next_page_a_sound_reply() {
    for (route, is_streamed) in kinds() {
        let sandbox = Sandbox::new();
        let (_server, guard) = both(&sandbox, "kind=ollama", "");
        for _ in 0..2 {
            let refused = guard.ask(route, "a poison", is_streamed);
            let message = if route == ROUTES[0] { &refused.error } else { &refused.error["message"] };
            assert!(refused.status == 422 && message.as_str().unwrap().contains("garbage"), "{refused:?}");
            assert_eq!(guard.ask(route, "b", is_streamed).text, sound("b"));
        }
        // The second time it was known.
        assert_eq!(times_sent(&sandbox, "a poison"), 2);
        let counts = json!({"healthy": 2, "refused": 1, "known-trigger": 1});
        assert_has(&guard.stop(), json!({"kind": "guard", "counts": counts, "resets": 2}));
        assert_has(&journal(&sandbox)[0], json!({"is_trigger": true, "poisons": true, "outcome": "glyph-run"}));
    }
}

#[test]
fn a_triggers_image_is_known_under_another_prompt_and_in_the_other_api() {
    let sandbox = Sandbox::new();
    let image = BASE64_STANDARD.encode(sandbox.read("a.png"));
    let (_server, guard) = both(&sandbox, &format!("kind=ollama; toxic={}", &image[200..240]), "");
    let status = |route: &str, model: &str, message: Value| {
        let body = json!({"model": model, "messages": [message], "options": {"num_ctx": 999, "stop": ["a"]}});
        Answer::of(send(&guard.address, route, "", &body.to_string())).status
    };
    assert_eq!(status(ROUTES[0], "eye", json!({"content": "a", "images": [image]})), 422);
    let good =
        chats(&sandbox).into_iter().find(|body| body["messages"][0]["content"] == "Describe the image.").unwrap();
    assert_eq!(good["options"], json!({"num_ctx": 999, "num_predict": 16, "temperature": 0}));
    let parts_of = |text: &str| json!({"content": [{"image_url": {"url": format!("data:image/png;base64,{image}")}}, {"text": text}]});
    let times = || chats(&sandbox).iter().filter(|body| body["messages"][0] == parts_of("b")).count();
    assert_eq!((status(ROUTES[1], "eye", parts_of("b")), times()), (422, 0));
    assert!(status(ROUTES[1], "other", parts_of("b")) == 422 && times() > 0, "another model is asked");

    // Here it is the text that poisons.
    let sound_image = BASE64_STANDARD.encode(sandbox.read("page.png"));
    let with_a_sound_image = |text: &str| status(ROUTES[0], "eye", json!({"content": text, "images": [sound_image]}));
    assert_eq!(["c", "c poison", "c", "c poison"].map(with_a_sound_image), [200, 422, 200, 422]);
}

#[test]
fn a_victim_of_a_quiet_trigger_is_sent_again_and_never_blamed() {
    let sandbox = Sandbox::new();
    let (_server, guard) = both(&sandbox, "", "--reset echo>reset");
    assert_eq!(guard.ask(ROUTES[1], "a quiet", true).text, sound("a"));
    assert_eq!(guard.ask(ROUTES[1], "b", true).text, sound("b"));
    assert_has(&guard.stop(), json!({"counts": {"healthy": 1, "sent-again": 1}, "resets": 1}));
    assert_eq!((times_sent(&sandbox, "b"), sandbox.path("out/incidents").read_dir().unwrap().count()), (2, 0));
}

#[test]
fn a_reply_that_turns_bad_ends_in_an_error_event_and_the_server_is_healed() {
    for route in ROUTES {
        let sandbox = Sandbox::new();
        let (_server, guard) = both(&sandbox, "kind=ollama; gap=20000", "");
        let cut = guard.ask(route, "a late", true);
        assert!(cut.status == 200 && !cut.error.is_null() && !cut.body.contains("[DONE]"), "{cut:?}");
        assert!(sound("a").starts_with(&cut.text), "{cut:?}");
        assert_eq!(guard.ask(route, "b", false).text, sound("b"));
        assert_has(&guard.stop(), json!({"counts": {"healthy": 1, "cut-short": 1}, "resets": 1}));
    }
}

#[test]
fn finite_zeros_are_a_false_alarm_and_a_server_that_recovers_is_not_reset() {
    let sandbox = Sandbox::new();
    let (_server, guard) = both(&sandbox, "kind=ollama", "");
    for (route, is_streamed) in kinds() {
        assert_eq!(guard.ask(route, "a zeros", is_streamed).text, "0".repeat(31));
    }
    assert_eq!(guard.ask(ROUTES[0], "b garble", true).status, 422);
    assert_has(&guard.stop(), json!({"counts": {"false-alarm": 4, "refused": 1}, "resets": 0}));
    assert_has(&journal(&sandbox)[4], json!({"is_trigger": true, "poisons": false}));
}

#[test]
fn observing_changes_nothing_and_records_the_failure() {
    let sandbox = Sandbox::new();
    let (_server, guard) = both(&sandbox, "kind=ollama", "--observe");
    for (route, is_streamed) in kinds() {
        assert_eq!(guard.ask(route, "a poison", is_streamed).text, "?".repeat(31));
    }
    assert_has(&guard.stop(), json!({"counts": {"observed": 4}, "resets": 0}));
    assert_eq!((chats(&sandbox).len(), sandbox.path("out/incidents").read_dir().unwrap().count()), (4, 4));
}

#[test]
fn a_server_that_cannot_be_healed_gives_503_and_no_loop_until_it_works_again() {
    for (options, resets) in [("", 0), ("--reset echo>>resets", 1)] {
        let sandbox = Sandbox::new();
        let (_server, guard) = both(&sandbox, "", options);
        assert_eq!(guard.ask(ROUTES[1], "a poison", true).status, 422);
        for _ in 0..20 {
            let turned_away = guard.ask(ROUTES[1], "b", true);
            assert!(
                turned_away.status == 503 && turned_away.head.to_lowercase().contains("retry-after"),
                "{turned_away:?}"
            );
        }
        assert_eq!((times_sent(&sandbox, "b"), lines_of(&sandbox, "resets").len()), (0, resets));
        sandbox.write("reset", "");
        wait_until(|| guard.ask(ROUTES[1], "b", true).text == sound("b"));
        assert_has(&journal(&sandbox)[0], json!({"is_trigger": false}));
    }
}

#[test]
fn a_server_is_healed_behind_any_login_and_when_its_garbage_is_a_phrase() {
    for (settings, headers) in [("basic=bWU6cGFzcw", "Authorization: Basic bWU6cGFzcw\r\n"), ("loops=true", "")] {
        let sandbox = Sandbox::new();
        let (_server, guard) = both(&sandbox, settings, "--reset echo>reset");
        let ask = |prompt| Answer::of(send(&guard.address, ROUTES[1], headers, &chat(prompt, true).to_string()));
        assert_eq!((ask("a poison").status, ask("b").text), (422, sound("b")), "{settings}");
        assert_has(&journal(&sandbox)[0], json!({"is_trigger": true, "poisons": true}));
    }
}

#[test]
fn a_server_that_hangs_is_reset_even_if_each_client_gives_up_first() {
    let sandbox = Sandbox::new();
    sandbox.write("unwedge", "rm wedged");
    sandbox.write("unwedge.cmd", "del wedged");
    let (_server, guard) = both(
        &sandbox,
        "",
        if cfg!(windows) { "--timeout 2 --reset unwedge.cmd" } else { "--timeout 2 --reset sh<unwedge" },
    );
    wait_until(|| {
        let impatient = send(&guard.address, ROUTES[1], "", &chat("a wedge", true).to_string());
        impatient.set_read_timeout(Some(std::time::Duration::from_millis(700))).unwrap();
        impatient.peek(&mut [0]).is_ok() || chats(&sandbox).iter().any(|body| body["max_tokens"] == 16)
    });
    wait_until(|| !journal(&sandbox).is_empty());
    assert_has(&journal(&sandbox)[0], json!({"handling": "cancelled", "outcome": "hang", "resets": 1}));
    assert_eq!(guard.ask(ROUTES[1], "b", true).text, sound("b"));
}

#[test]
fn a_request_that_ran_out_of_memory_may_be_sent_later() {
    let sandbox = Sandbox::new();
    let (_server, guard) = both(&sandbox, "", "");
    assert_eq!([(); 2].map(|()| guard.ask(ROUTES[1], "a oom", false).status), [422; 2]);
    assert_eq!(guard.stop()["counts"], json!({"refused": 2}));
}

#[test]
fn resets_past_the_limit_wait() {
    let sandbox = Sandbox::new();
    let (_server, guard) = both(&sandbox, "", "--max-resets 1 --reset echo>reset&&echo>>resets");
    let _waiting = send(&guard.address, ROUTES[1], "", &chat("a poison", true).to_string());
    let good_requests = || chats(&sandbox).len() - times_sent(&sandbox, "a poison");
    wait_until(|| good_requests() == 3);
    let _held = send(&guard.address, ROUTES[1], "", &chat("b", true).to_string());
    wait_until(|| Answer::of(send(&guard.address, "/vdiag/metrics", "", "")).body.contains("requests_held 1\n"));
    assert_eq!((lines_of(&sandbox, "resets").len(), times_sent(&sandbox, "b")), (1, 0));
}

#[test]
fn the_evidence_is_private_has_no_key_and_keeps_to_its_size() {
    let sandbox = Sandbox::new();
    let (server, guard) = both(&sandbox, "kind=ollama; key=secret-key-123", "--keep 1");
    for name in ["a", "b", "c"] {
        let mut body = chat(&format!("{name} poison"), true);
        (body["api_key"], body["user"], body["padding"]) =
            ("second-key".into(), "secret-key-123".into(), " ".repeat(400_000).into());
        let sent =
            send(&guard.address, "/api/chat?key=third", "authorization: Bearer secret-key-123\r\n", &body.to_string());
        assert_eq!(Answer::of(sent).status, 422);
    }
    let metrics = Answer::of(send(&guard.address, "/vdiag/metrics", "", "")).body;
    assert!(metrics.contains("vdiag_guard_requests_total{handling=\"refused\"} 3\n"), "{metrics}");
    assert!(metrics.contains("vdiag_guard_resets_total 6\n"), "{metrics}");
    guard.stop();
    drop(server);
    assert!(
        lines_of(&sandbox, "stdout")
            .concat()
            .replace('\\', "/")
            .contains("vdiag diagnose out/incidents/request-000003.json --url")
    );

    assert!(!sandbox.path("out/incidents/request-000001.json").exists());
    let saved = "out/incidents/request-000003.json";
    #[cfg(unix)]
    assert_eq!(
        ["out/incidents", saved, "out/journal.jsonl"].map(|name| sandbox
            .path(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777),
        [0o700, 0o600, 0o600]
    );
    for file in [saved, "out/journal.jsonl", "out/result.json", "stderr"] {
        let text = lines_of(&sandbox, file).concat();
        assert!(!["secret-key", "second-key", "key=third"].iter().any(|key| text.contains(key)), "{file}");
    }
    assert_eq!(lines_of(&sandbox, "stderr").iter().filter(|line| line.contains(" Incident ")).count(), 3);
    sandbox.run("report out --format markdown").exits(0).says("3 of 3 requests got an error in place of a reply.");

    let (server, guard) = both(&sandbox, "kind=ollama", "");
    assert_eq!(guard.ask(ROUTES[0], "d poison", true).status, 422);
    assert_eq!(journal(&sandbox)[3]["file"], "incidents/request-000004.json");
    let diagnosed = sandbox.run(&format!("diagnose out/incidents/request-000004.json --url {}", server.address));
    diagnosed.exits(1).says("gets a garbled reply");
}

#[test]
fn a_server_of_its_own_is_started_again_and_sigterm_lets_a_reply_end() {
    let sandbox = Sandbox::new();
    let guard = with_its_own_server(&sandbox, "", "--timeout 2");
    assert_eq!(guard.ask(ROUTES[1], "a crash", true).error["code"], "server_crashed");
    assert_eq!(guard.ask(ROUTES[1], "b stall", true).status, 504);
    let open = send(&guard.address, ROUTES[1], "", &chat("c slow", true).to_string());
    wait_until(|| times_sent(&sandbox, "c slow") == 1);
    let _idle = TcpStream::connect(&guard.address).unwrap();
    let result = guard.stop();
    assert_eq!(Answer::of(open).text, sound("c"));
    assert!(result["resets"] == 2 && running(&sandbox).is_empty(), "{result}");
}

#[test]
fn bad_arguments_and_a_request_past_the_limit_are_refused() {
    let sandbox = Sandbox::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (busy, free) = (taken.local_addr().unwrap(), vdiag_process::free_port().unwrap());
    for (arguments, status, words) in [
        (format!("--url 127.0.0.1:{free} --listen {busy}"), 2, "cannot listen on"),
        (format!("--url localhost:{free} --listen {free}"), 2, "would forward to itself"),
        (format!("--url https://{busy} --listen 0"), 2, "plain HTTP"),
        (format!("--url {busy} --listen 0 --good none.png"), 2, "none.png"),
        ("--listen 0 -- /bin/true".into(), 2, "{port}"),
        (
            format!("--listen 0 -- {} port={{port}} exit=1", crate::support::server::program().display()),
            125,
            "the server exited",
        ),
    ] {
        sandbox.run(&format!("guard {arguments}")).fails(status, words);
    }
    let (server, guard) = both(&sandbox, "", "");
    for (request, status) in
        [("POST /api/chat HTTP/1.0\r\nContent-Length: 300000000", 413), ("CONNECT a.invalid:1 HTTP/1.0", 405)]
    {
        let mut stream = TcpStream::connect(&guard.address).unwrap();
        write!(stream, "{request}\r\n\r\n").unwrap();
        assert_eq!(Answer::of(stream).status, status);
    }
    drop(server);
    assert_eq!(
        [Answer::of(send(&guard.address, "/echo", "", "")).status, guard.ask(ROUTES[0], "a", true).status],
        [502, 503]
    );
}

/// In KiB.
#[cfg(target_os = "linux")]
fn resident(guard: &Guarded) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", guard.child.id())).unwrap();
    status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[cfg(not(target_os = "linux"))]
fn resident(guard: &Guarded) -> u64 {
    sysinfo::System::new_all().process(sysinfo::Pid::from_u32(guard.child.id())).unwrap().memory() >> 10
}

#[test]
fn under_64_streams_no_reply_is_garbage_lost_doubled_or_anothers_and_memory_stays_flat() {
    const REQUESTS: usize = 10_000;
    let order = |number: usize| match number % 2000 {
        500 | 1500 => "poison",
        900 => "quiet",
        1200 => "crash",
        _ if number == 7777 => "stall",
        _ => "",
    };
    let sandbox = Sandbox::new();
    let guard = with_its_own_server(&sandbox, "unlogged=true notes=true gap=200", "--timeout 4 --max-resets 1000");
    let (next, memory) = (AtomicUsize::new(0), std::sync::Mutex::new(Vec::new()));
    let client = || {
        let mut whole = Vec::new();
        for number in
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst)).take_while(|&number| number < REQUESTS)
        {
            let name = format!("n{number}");
            let mut body = chat(&format!("{name} {}", order(number)), true);
            body["padding"] = " ".repeat(20_000).into();
            let answer = Answer::of(send(&guard.address, ROUTES[number % 3 % 2], "", &body.to_string()));
            match order(number) {
                "poison" | "crash" => assert_eq!(answer.status, 422, "{answer:?}"),
                "stall" => assert_eq!(answer.status, 504, "{answer:?}"),
                _ if answer.error.is_null() => {
                    whole.push((answer.status == 200 && answer.text == sound(&name)).then_some(name).unwrap())
                }
                // The server broke in the middle of this reply.
                _ => assert!(answer.status == 200 && sound(&name).starts_with(&answer.text), "{answer:?}"),
            }
            memory.lock().unwrap().extend([3000, REQUESTS - 1].contains(&number).then(|| resident(&guard)));
        }
        whole
    };
    let whole: HashSet<String> = std::thread::scope(|scope| {
        Vec::from_iter((0..64).map(|_| scope.spawn(client)))
            .into_iter()
            .flat_map(|client| client.join().unwrap())
            .collect()
    });
    let memory = memory.into_inner().unwrap();
    let result = guard.stop();
    println!("{} in KiB: {memory:?}", result["counts"]);

    // Every reply that the server finished well reached its client, and it finished none twice.
    let answered = Vec::from_iter(lines_of(&sandbox, "answered").into_iter().filter(|name| name.starts_with('n')));
    assert!(
        answered.iter().all(|name| whole.contains(name))
            && HashSet::<&String>::from_iter(&answered).len() == answered.len()
    );
    let count = |handling: &str| result["counts"][handling].as_u64().unwrap_or(0) as usize;
    assert_eq!([count("healthy") + count("sent-again") + count("false-alarm"), count("refused")], [whole.len(), 16]);
    assert!(whole.len() + count("cut-short") + 16 == REQUESTS && count("sent-again") > 0, "{}", result["counts"]);
    // Keeping the bodies alone would take 140 MB.
    assert!(memory[1] < memory[0] + 20_000, "{memory:?}");
}
