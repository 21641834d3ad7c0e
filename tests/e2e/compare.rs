//! A server against itself, in `compare` and `diagnose`, with the faults and hardware that the rig does not have.

use serde_json::{Value, json};

use crate::diagnose::{issue, result, steps};
use crate::support::server::{Scripted, chats, program, running};
use crate::support::traced::assert_has;
use crate::support::{Ran, Sandbox};

/// `settings` are those of odds.rs, and `flags` the server's own.
pub fn on_a_new_server(sandbox: &Sandbox, job: &str, settings: &str, flags: &str) -> Ran {
    let mut command = sandbox.command(&format!("{job} -o out --"));
    command.arg(program()).args(["port={port}", "odds=true", "kind=llama-server"]);
    Ran::of(command.args(settings.split("; ").filter(|word| !word.is_empty())).args(flags.split_whitespace()))
}

fn compare(settings: &str, flags: &str, status: i32) -> (Ran, Value) {
    let sandbox = Sandbox::new();
    let ran = on_a_new_server(&sandbox, "compare", settings, flags).exits(status);
    assert_eq!(running(&sandbox), [""; 0]);
    (ran, result(&sandbox))
}

#[test]
fn a_healthy_server_takes_two_starts_and_a_noisy_one_three() {
    let (ran, result) = compare("", "", 0);
    ran.says("The server agrees with its plainest configuration")
        .says("The server confirms `-fa off`, `-ub 16` and `-ngl 0 -dev none`");
    assert_has(&result, json!({"kind": "comparison", "verdict": "same", "starts": 2, "blamed": null}));
    assert_has(&result["references"][0], json!({"verdict": "same", "distance": 0.0, "first_divergence": null}));

    let (_, result) = compare("noise=0.08", "", 0);
    assert!(result["starts"] == 3 && result["noise"]["change"] == "-ctk bf16 -ctv bf16");
}

#[test]
fn the_smallest_change_is_named_on_each_kind_of_server() {
    for (settings, change) in [
        ("wrong_unless=-fa off", "-fa off"),
        ("wrong_unless=GGML_CUDA_DISABLE_FUSION=1", "GGML_CUDA_DISABLE_FUSION=1"),
        ("wrong_unless=-np 1,-ub 16", "-ub 16 -np 1"),
        ("wrong_unless=--no-mmproj-offload; images_only=true", "--no-mmproj-offload"),
        ("garbles_unless=-fa off; no_logprobs=true", "-fa off"),
        ("kind=vllm; wrong_unless=--enforce-eager", "--enforce-eager"),
        ("kind=vllm; wrong_unless=--no-enable-chunked-prefill; exits_with=--swap", "--no-enable-chunked-prefill"),
        ("kind=sglang; wrong_unless=--disable-radix-cache", "--disable-radix-cache"),
        ("kind=ollama; wrong_unless=OLLAMA_FLASH_ATTENTION=0", "OLLAMA_FLASH_ATTENTION=0"),
    ] {
        let (ran, result) = compare(settings, "", 1);
        ran.says(&format!("The answer changes with {change}, so the cause is")).says("The fix is confirmed");
        let decisive = &result["references"][result["decisive"].as_u64().unwrap() as usize];
        assert_has(decisive, json!({"change": change, "verdict": "differs", "agrees_with_plainest": true}));
    }
}

#[test]
fn the_fix_takes_the_place_of_the_users_own_flag_and_the_layer_is_found() {
    let (ran, result) = compare("wrong_layer=20", "-ngl 99 -t 2", 1);
    ran.says("wrong_layer=20 -t 2 -ngl 0 -dev none")
        .says("agrees with 12 layers on the GPU, and differs with one more, which puts blk.20 there");
    assert_has(&result["blamed"], json!({"setting": "-ngl", "layer": {"most_that_agree": 12, "block": 20}}));
}

#[test]
fn replies_are_compared_past_the_token_at_which_they_part_and_past_every_cache() {
    let sandbox = Sandbox::new();
    let ran =
        on_a_new_server(&sandbox, "compare page.png --expect green", "wrong_unless=-fa off; off_by=0.5", "").exits(1);
    ran.says("Your server: [[ IT]] IS GREEN").says("The reference: [[ It]] is green");
    let result = result(&sandbox);
    let distances = result["references"][0]["requests"][0]["distances"].as_array().unwrap();
    assert_eq!(Vec::from_iter((0..distances.len()).filter(|&place| distances[place].is_number())), [0, 7, 15]);
    assert!(chats(&sandbox).iter().all(|body| body["cache_prompt"] == false && body["temperature"] == 0));
    let html = String::from_utf8(sandbox.read("out/report.html")).unwrap();
    assert!(
        html.contains("<mark> IT</mark>") && html.contains("token of the reply") && html.contains("limit for the mean")
    );
}

#[test]
fn what_was_not_really_compared_is_not_called_the_same() {
    compare("deaf=true; wrong_unless=-fa off", "", 125)
        .0
        .says("The server's log shows that -fa off did not take effect");
    compare("kind=tgi", "", 125).0.says("vdiag knows no setting of this server");
    compare("garbles_with=-fa off", "", 125).0.says("The reference fails, or is wrong, where your server is not");
    on_a_new_server(&Sandbox::new(), "compare", "exit=true", "").exits(125).says("The server could not be tested");
    compare("no_logprobs=true", "", 0).0.says("which shows little");

    let sandbox = Sandbox::new();
    on_a_new_server(&sandbox, "compare --prompt Hello", "fails_on=Hello", "").exits(1);
    assert_eq!(result(&sandbox)["verdict"], "unsure");

    let sandbox = Sandbox::new();
    let ran = on_a_new_server(&sandbox, "compare --budget 16", "slow_with=-ngl 0", "").exits(125);
    ran.says("The model is too large for the CPU within this budget");
}

#[test]
fn a_setting_that_the_model_cannot_run_with_is_dropped_and_the_rest_are_searched() {
    let (ran, result) = compare("exits_with=-ub 16; wrong_unless=-fa off", "", 1);
    ran.says("The server did not work with -ub 16");
    assert_eq!(result["blamed"]["setting"], "-fa");
}

#[test]
fn a_server_that_differs_from_itself_gets_no_setting_blamed() {
    let (ran, result) = compare("erratic=true; wrong_unless=-fa off", "", 1);
    ran.says("The fault comes and goes");
    assert_eq!(result["blamed"], Value::Null);

    for (job, flags) in [("compare", ""), ("compare", "-c 512"), ("diagnose", "-c 512")] {
        let ran =
            on_a_new_server(&Sandbox::new(), &format!("{job} page.png --prompt Read"), "garbles_once=Read", flags)
                .exits(1);
        assert!(!ran.says("comes and goes").stdout.contains("fix is confirmed"));
    }
}

#[test]
fn an_override_is_to_blame_only_if_a_failure_goes_with_it() {
    let (ran, result) =
        compare("garbles_with=--rope-freq-base 10", "-c 512 --chat-template chatml --rope-freq-base 10", 1);
    ran.says("10' -c 512 --chat-template chatml Report");
    assert_has(&result["blamed"], json!({"setting": "--rope-freq-base", "confirmed": true}));

    compare("", "--rope-freq-base 10000", 0).0.says("Leaving that out changes nothing");
    compare("wrong_with=-ctk q4_0", "-ctk q4_0", 125).0.says("no failure goes away without it");
    compare("wrong_with=-ctk q4_0; wrong_unless=-fa off", "-ctk q4_0", 1).0.says("changes with -fa off without -ctk");
    compare("garbles_with=-ctk q4_0", "-ctk q4_0 -ctv q4_0", 1).0.says("the cause is the setting -ctk with -ctv");
    compare("garbles_unless=--never", "", 1)
        .0
        .says("A request fails, and its plainest configuration does not show why");
}

#[test]
fn a_running_ollama_is_compared_by_options_and_left_without_them() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "kind=ollama; odds=true; vram=100; wrong_unless=num_gpu=0");
    sandbox
        .run(&format!("compare --url {} -o out", server.address))
        .exits(1)
        .says("Add the option num_gpu=0 to your requests");
    let is_left_unloaded = || {
        let requests = String::from_utf8(sandbox.read("requests.jsonl")).unwrap();
        requests.rsplit_once("num_gpu").unwrap().1.contains("\"keep_alive\":0")
    };
    assert!(is_left_unloaded());

    let part = json!({"type": "text", "text": "Hello"});
    sandbox.write("v1.json", json!({"messages": [{"role": "user", "content": [part]}], "max_tokens": 30}).to_string());
    sandbox.run(&format!("compare v1.json --url {}", server.address)).exits(1).says("were compared on /api/chat");
    assert!(!String::from_utf8(sandbox.read("requests.jsonl")).unwrap().contains("/v1/chat"));

    let server = Scripted::start(&sandbox, "kind=ollama; odds=true; vram=100; garbles_unless=num_gpu=0");
    let ran = sandbox.run(&format!("diagnose --prompt Hello --url {} -o out", server.address)).exits(1);
    ran.says("The cause is the GPU backend, and the fix is confirmed");
    assert!(is_left_unloaded());
}

#[test]
fn a_diagnosis_names_the_setting_behind_a_reply_that_reads_well() {
    let sandbox = Sandbox::new();
    let ran =
        on_a_new_server(&sandbox, "diagnose --prompt Hello", "wrong_unless=-fa off; prompt_tokens=5000", "").exits(1);
    ran.says("The cause is flash attention, and the fix is confirmed").says("prompt_tokens=5000 -fa off");
    assert_has(&result(&sandbox)["cause"], json!({"kind": "setting", "setting": "-fa", "likely": false}));
    assert!(issue(&sandbox).contains("-fa off") && !issue(&sandbox).contains("Hello"), "{}", issue(&sandbox));

    on_a_new_server(&sandbox, "diagnose --prompt Hello", "", "")
        .exits(0)
        .says("The server agrees with its plainest configuration");
}

#[test]
fn a_diagnosis_leaves_out_the_users_overrides_one_at_a_time() {
    let sandbox = Sandbox::new();
    let flags = "--chat-template chatml --rope-freq-base 10";
    let ran = on_a_new_server(&sandbox, "diagnose --prompt Hello", "garbles_with=--rope-freq-base 10", flags).exits(1);
    ran.says("The cause is the setting --rope-freq-base, and the fix is confirmed")
        .says("10' --chat-template chatml Report");
    let result = result(&sandbox);
    assert_eq!(steps(&result), "health send without without again");
    assert_has(&result["cause"], json!({"kind": "setting", "setting": "--rope-freq-base"}));
}

#[test]
fn a_diagnosis_that_finds_no_fault_says_how_far_an_override_moves_the_output() {
    on_a_new_server(&Sandbox::new(), "diagnose --prompt Hello", "wrong_with=--rope-scale 4", "--rope-scale 4")
        .says("has `--rope-scale` in place of what the model's files say. Leaving that out moves the output by");
}

#[test]
fn a_wrong_answer_without_a_cause_names_what_is_quantized() {
    let diagnose =
        |flags| on_a_new_server(&Sandbox::new(), "diagnose --prompt Hello --expect purple", "", flags).exits(1);
    diagnose("-ctk q4_0 -ctv q4_0")
        .says("-ctk with -ctv sets the type")
        .says("The KV cache is stored as q4_0. Few bits");
    assert!(!diagnose("-ctk f16").stdout.contains("Few bits"));
}

#[test]
fn a_setting_that_leaves_the_failure_is_not_its_cause() {
    let sandbox = Sandbox::new();
    on_a_new_server(&sandbox, "diagnose --prompt Hello --expect purple", "wrong_unless=-fa off", "")
        .exits(1)
        .says("Cause not found");
    assert_eq!(result(&sandbox)["cause"], Value::Null);
    for (expected, settings) in
        [("--expect purple", "wrong_unless=-fa off"), ("", "wrong_unless=-fa off; fails_on=Hello")]
    {
        let ran = on_a_new_server(&sandbox, &format!("compare --prompt Hello {expected}"), settings, "").exits(1);
        ran.says("The answer changes with -fa off, and a request still fails then").says("The fix is not confirmed");
    }
}

/// A comparison with every part filled in, and a diagnosis and a matrix that hold one.
pub fn results_with_a_comparison() -> [Value; 3] {
    let sandbox = Sandbox::new();
    on_a_new_server(&sandbox, "compare page.png", "wrong_layer=20; noise=0.01", "-c 512").exits(1);
    let comparison = result(&sandbox);
    on_a_new_server(&sandbox, "diagnose --prompt Hello", "garbles_unless=-fa off", "--chat-template chatml").exits(1);
    let diagnosis = result(&sandbox);
    let matrix =
        crate::compare_others::matrix("'0.001'", "sequence = ['text']").run("matrix matrix.toml --json").json();
    [comparison, diagnosis, matrix]
}
