//! Weights from the hub: what is fetched, what is kept, and what happens when it fails.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::hub::{COMMIT, TestHub};
use crate::support::{Ran, SMOLVLM, Sandbox, read_json};

const ID: &str = "acme/tower";
const DEFAULT: &str = "Qwen/Qwen2.5-VL-3B-Instruct";

fn command(sandbox: &Sandbox, hub: &TestHub, flags: &str) -> Command {
    let mut command = sandbox.command(&format!("activations a.png {flags}"));
    command.env("HF_ENDPOINT", &hub.url).env_remove("HF_HUB_OFFLINE");
    command
}

fn fetch(sandbox: &Sandbox, hub: &TestHub) -> Command {
    command(sandbox, hub, "--model acme/tower --json")
}

/// Checks that a run had the very tensors of the tiny Qwen checkpoint.
#[track_caller]
fn assert_got_the_tower(sandbox: &Sandbox, ran: Ran) -> Ran {
    let ran = ran.exits(0);
    assert_eq!(
        ran.json()["model"]["sha256"],
        sandbox.run("activations a.png --model qwen --json").json()["model"]["sha256"]
    );
    ran
}

fn vision_bytes() -> usize {
    Tiny::qwen()
        .tensors
        .iter()
        .filter(|(name, _)| name.starts_with("visual."))
        .map(|(_, tensor)| 2 * tensor.len())
        .sum()
}

fn header_bytes(file: &[u8]) -> usize {
    8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize
}

#[test]
fn only_the_vision_tensors_are_fetched_and_only_once() {
    let (sandbox, tiny) = (Sandbox::new(), Tiny { sharded: true, ..Tiny::qwen() });
    let hub = TestHub::new(&[(ID, &tiny)]);
    let ran = assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
    assert!(ran.stderr.contains("Downloading the vision tensors") && ran.json()["model"]["revision"] == COMMIT);
    let headers: usize =
        ["first", "second"].map(|shard| header_bytes(&tiny.files()[&format!("{shard}.safetensors")])).iter().sum();
    assert_eq!(hub.state().weight_bytes_sent, vision_bytes() + headers);
    assert!(
        hub.state()
            .requests
            .iter()
            .skip(1)
            .all(|request| request.target.contains(COMMIT) && !request.target.contains("text."))
    );

    hub.state().requests.clear();
    assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
    assert_got_the_tower(&sandbox, sandbox.run(&format!("activations a.png --model {ID}@{COMMIT} --json")));
    assert!(hub.state().requests.is_empty());
}

#[test]
fn a_download_that_died_is_resumed() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen())]));
    hub.state().dies_after = Some(100_001);
    Ran::of(&mut fetch(&sandbox, &hub)).fails(125, "cannot be reached");
    sandbox.run("activations a.png --model acme/tower").fails(125, "HF_HUB_OFFLINE");

    hub.state().dies_after = None;
    let ran = assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
    assert!(ran.stderr.contains("Resuming"));
    assert_eq!(
        hub.state().weight_bytes_sent,
        vision_bytes() + 2 * header_bytes(&Tiny::qwen().files()["model.safetensors"])
    );
}

#[test]
fn a_part_of_other_weights_is_not_resumed() {
    let mut older = Tiny::qwen();
    older.tensors.values_mut().for_each(|tensor| *tensor *= 2.0);
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &older)]));
    hub.state().names_no_commit = true;
    hub.state().dies_after = Some(100_000);
    Ran::of(&mut fetch(&sandbox, &hub)).exits(125);
    hub.state().dies_after = None;
    hub.state().models.insert(ID.into(), Tiny::qwen().files());
    assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
}

#[test]
fn broken_transfers_and_mirrors_without_ranges_still_deliver() {
    for (breaks_off_after, ignores_ranges) in [(Some(20_001), false), (None, true)] {
        let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen())]));
        hub.state().breaks_off_after = breaks_off_after;
        hub.state().ignores_ranges = ignores_ranges;
        assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
    }
}

#[test]
fn a_damaged_cache_entry_is_fetched_again() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen())]));
    Ran::of(&mut fetch(&sandbox, &hub)).exits(0);
    let cached = format!("hf/vdiag/models--acme--tower/snapshots/{COMMIT}/model.safetensors");
    let mut bytes = sandbox.read(&cached);
    bytes[50_000] ^= 1;
    for damaged in [&bytes[..], &bytes[..40_000]] {
        sandbox.write(&cached, damaged);
        assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
    }
}

#[test]
fn two_runs_share_one_download() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen())]));
    let runs = [(); 2].map(|()| fetch(&sandbox, &hub).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    assert_eq!(runs.map(|mut run| run.wait().unwrap().code()), [Some(0); 2]);
    assert!(hub.state().weight_bytes_sent < 2 * vision_bytes());
}

#[test]
fn a_snapshot_in_the_hugging_face_cache_is_used_as_it_is() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen())]));
    let snapshot = format!("hf/hub/models--acme--tower/snapshots/{COMMIT}");
    Tiny { sharded: true, ..Tiny::qwen() }.save(&sandbox, &snapshot);
    sandbox.write("hf/hub/models--acme--tower/refs/main", COMMIT);
    assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
    assert!(hub.state().requests.is_empty() && !sandbox.path("hf/vdiag").exists());

    std::fs::remove_file(sandbox.path(&snapshot).join("second.safetensors")).unwrap();
    assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
    assert!(hub.state().weight_bytes_sent > 0, "a snapshot that lacks a shard is no use");
}

#[test]
fn a_newer_snapshot_in_the_hugging_face_cache_wins() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen())]));
    Ran::of(&mut fetch(&sandbox, &hub)).exits(0);
    Tiny::qwen().save(&sandbox, "hf/hub/models--acme--tower/snapshots/newer");
    sandbox.write("hf/hub/models--acme--tower/refs/main", "newer");
    let result = Ran::of(&mut fetch(&sandbox, &hub)).exits(0).json();
    assert!(result["model"]["revision"] == "newer" && result["command"][4] == "acme/tower@newer");
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let [hub, store] = [(); 2].map(|()| TestHub::new(&[(ID, &Tiny::qwen())]));
    hub.state().token = Some("hf_secret".into());
    hub.state().redirects_weights_to = Some(store.url.clone());
    let sandbox = Sandbox::new();
    Ran::of(&mut fetch(&sandbox, &hub)).fails(125, r"HTTP 403 (Access is \u{1b}[31mrestricted)");
    let ran = assert_got_the_tower(&sandbox, Ran::of(fetch(&sandbox, &hub).env("HF_TOKEN", "hf_secret")));
    assert!(!ran.stdout.contains("hf_secret") && !ran.stderr.contains("hf_secret"));

    let sandbox = Sandbox::new();
    sandbox.write("hf/token", "hf_secret\n");
    assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
    let store = store.state();
    assert!(
        store.weight_bytes_sent > 0
            && store.requests.iter().all(|request| !request.headers.contains_key("authorization"))
    );
}

#[test]
fn the_proxy_settings_are_honoured() {
    let (sandbox, hub, proxy) = (Sandbox::new(), TestHub::new(&[]), TestHub::new(&[(ID, &Tiny::qwen())]));
    assert_got_the_tower(&sandbox, Ran::of(fetch(&sandbox, &hub).env("HTTP_PROXY", &proxy.url)));
    assert!(hub.state().requests.is_empty() && proxy.state().requests[0].target.starts_with(&hub.url));
}

#[test]
fn an_unknown_family_or_a_bad_image_costs_no_download() {
    let mut other = Tiny::qwen();
    other.config["model_type"] = "bert".into();
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen()), ("acme/other", &other)]));
    Ran::of(&mut command(&sandbox, &hub, "--model acme/other")).fails(2, "family \"bert\"");
    sandbox.run("pattern noise --size 2x2 -o dot.png").exits(0);
    Ran::of(&mut command(&sandbox, &hub, "dot.png --model acme/tower")).fails(2, "too small");
    assert_eq!(hub.state().weight_bytes_sent, 0);
}

#[test]
fn a_download_that_is_no_text_is_an_error_and_is_not_cached() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen())]));
    let serve = |config: Vec<u8>| hub.state().models.get_mut(ID).unwrap().insert("config.json".into(), config).unwrap();
    let config = serve(vec![b'{', 0xFF, b'}']);
    Ran::of(&mut fetch(&sandbox, &hub)).fails(125, "config.json is not text");
    serve(config);
    assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
}

#[test]
fn a_named_model_is_never_replaced() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(SMOLVLM, &Tiny::of("idefics3"))]));
    Ran::of(&mut command(&sandbox, &hub, &format!("--model {DEFAULT}"))).fails(2, "no such model");
    hub.state().dies_after = Some(0);
    Ran::of(&mut command(&sandbox, &hub, &format!("--model {DEFAULT}"))).fails(125, "cannot be reached");
    assert!(hub.state().requests.iter().all(|request| request.target.contains(DEFAULT)));
    Ran::of(&mut command(&sandbox, &hub, "")).fails(125, "cannot be reached");
}

#[test]
fn the_default_model_runs_when_the_hub_gives_it() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(DEFAULT, &Tiny::qwen())]));
    let result = assert_got_the_tower(&sandbox, Ran::of(&mut command(&sandbox, &hub, "--json"))).json();
    assert!(result["model"]["name"] == DEFAULT && result["images"][0]["verdict"] == "safe");
}

#[test]
fn a_stand_in_is_marked_everywhere_and_gives_no_verdict() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(SMOLVLM, &Tiny::of("idefics3"))]));
    for flags in ["", "--scale projector.0=1e5"] {
        let ran = Ran::of(&mut command(&sandbox, &hub, &format!("page.png -o out {flags}"))).exits(125);
        let ran =
            ran.says(&format!("STAND-IN: {DEFAULT} could not be had")).says("NO VERDICT (STAND-IN)").says("blocks.2");
        assert!(
            !ran.stdout.contains("SAFE") && !ran.stdout.contains("OVERFLOWS") && !ran.stdout.contains("What to do")
        );
        let result = read_json(sandbox.path("out/result.json"));
        assert!(result["model"]["name"] == SMOLVLM && result["model"]["stand_in_for"]["model"] == DEFAULT);
        let image = &result["images"][0];
        assert!(image["verdict"] == Value::Null && image["first_overflow"] == Value::Null && image["tiles"] == 1);
        let html = String::from_utf8(sandbox.read("out/report.html")).unwrap();
        assert!(html.contains("(stand-in)</title>") && html.contains("a.png (stand-in)</h2>"));
    }
}

#[test]
#[ignore = "needs the Hugging Face hub"]
fn the_real_hub_gives_the_vision_tensors_alone() {
    let sandbox = Sandbox::online();
    let mut command =
        sandbox.command(&format!("activations page.png --model {SMOLVLM} --no-split --compute f32 --json"));
    let result = Ran::of(command.env("HF_HOME", sandbox.path("hf")).env_remove("HF_HUB_CACHE")).exits(0).json();
    let commit = result["model"]["revision"].as_str().unwrap();
    let cached = sandbox.path(&format!("hf/vdiag/models--{}/snapshots/{commit}", SMOLVLM.replace('/', "--")));
    assert_eq!(cached.join("model.safetensors").metadata().unwrap().len() / 1_000_000, 187, "of the file's 513 MB");
    assert!(commit.len() == 40 && result["images"][0]["verdict"] == "safe");
}

#[test]
fn a_short_rate_limit_is_waited_out_and_a_long_one_is_named() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen())]));
    hub.state().rate_limit = (usize::MAX, 245);
    for flags in ["--model acme/tower", ""] {
        let ran = Ran::of(&mut command(&sandbox, &hub, flags)).fails(125, "245");
        assert!(!ran.stderr.contains(SMOLVLM) && ran.stderr.contains("HF_TOKEN"), "{ran:?}");
    }
    hub.state().rate_limit = (1, 1);
    assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
}

#[test]
fn a_stale_index_loses_to_the_single_file_as_in_a_folder() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[(ID, &Tiny::qwen())]));
    let index = Tiny { sharded: true, ..Tiny::qwen() }.files().remove("model.safetensors.index.json").unwrap();
    hub.state().models.get_mut(ID).unwrap().insert("model.safetensors.index.json".into(), index);
    assert_got_the_tower(&sandbox, Ran::of(&mut fetch(&sandbox, &hub)));
}

#[test]
fn a_repository_of_gguf_files_gives_its_projector_and_nothing_else() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[]));
    let [plain, hot] =
        [1.0, 30_000.0].map(|factor| Gguf::mmproj(&Tiny::scaled(&[("blocks.2.mlp.down_proj.weight", factor)])).bytes());
    let files = [("m-Q4_K_M.gguf", vec![0; 99]), ("mmproj-Q8_0.gguf", plain), ("mmproj-F16.gguf", hot)];
    hub.state().models.insert(ID.into(), files.map(|(name, bytes)| (name.into(), bytes)).into());
    let run = |name: &str| Ran::of(&mut command(&sandbox, &hub, &format!("--model {ID}{name} --json")));

    let result = run("").exits(0).notes("several projector files").json();
    assert!(result["model"]["name"] == "acme/tower:mmproj-Q8_0.gguf" && result["engine"] == "llama.cpp-1.0");
    run(":F16").exits(1);
    run(":mmproj-f32.gguf").fails(2, "mmproj-F16.gguf");
    assert!(hub.state().requests.iter().all(|request| !request.target.contains("Q4_K_M")));
    sandbox.run("activations a.png --model acme/tower:mmproj-F16.gguf").exits(1);
    let repeated: Vec<String> = serde_json::from_value(result["command"].clone()).unwrap();
    assert_eq!(
        sandbox.run(&format!("{} --json", repeated[1..].join(" "))).exits(0).json()["model"]["sha256"],
        result["model"]["sha256"]
    );
}
