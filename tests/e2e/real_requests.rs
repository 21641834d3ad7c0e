//! Captured requests and corpora on real servers, with a planted overflow.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use vdiag_process::{Launch, Program, Running};

use crate::server_scan::rows;
use crate::support::{Ran, Sandbox, number, read_json, rig, text};

const LLAMA_SERVER: &str = "rig/llama.cpp/bin/llama-server -c 1024 -np 1 --no-warmup --cache-ram 0 -fa off \
                            -m rig/model/text.gguf --mmproj rig/model/mmproj-f16.gguf";
const GOOD: &str = "--good rig/model/red-circle.png --max-tokens 12";

fn beside_the_rig() -> Sandbox {
    let sandbox = Sandbox::online();
    std::os::unix::fs::symlink(rig(""), sandbox.path("rig")).unwrap();
    sandbox
}

fn on_llama_server(sandbox: &Sandbox, line: &str) -> Ran {
    // This build's own CPU code is many times slower.
    Ran::of(
        sandbox.command(&format!("{line} {GOOD} --json -o out -- {LLAMA_SERVER}")).env("MTMD_BACKEND_DEVICE", "BLAS"),
    )
}

/// A running Ollama with the model `planted`, and its address.
fn ollama(sandbox: &Sandbox, release: &str) -> (Running, String) {
    let program = text(&rig(&format!("ollama-{release}/bin/ollama"))).to_owned();
    let address = format!("127.0.0.1:{}", vdiag_process::free_port().unwrap());
    let variables =
        [("OLLAMA_HOST", &*address), ("OLLAMA_MODELS", text(&rig("ollama-store"))), ("OLLAMA_NO_CLOUD", "1")]
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let env = variables.clone().map(|(name, value)| (name, Some(value))).into();
    let launch = Launch { folder: sandbox.path(""), env, ..Launch::default() };
    let running = Program::Command(vec![program.clone(), "serve".into()])
        .start(&launch, &[].into(), &sandbox.path("ollama.log"), |_| Vec::new())
        .unwrap();
    while std::net::TcpStream::connect(&address).is_err() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    Ran::of(Command::new(program).args(["create", "planted", "-f"]).arg(rig("model/Modelfile.f16")).envs(variables))
        .exits(0);
    (running, address)
}

fn trigger(sandbox: &Sandbox) -> String {
    BASE64_STANDARD.encode(sandbox.read("rig/model/checkerboard.png"))
}

fn schema() -> Value {
    json!({"type": "object", "properties": {"color": {"type": "string"}}, "required": ["color"]})
}

fn for_ollama(sandbox: &Sandbox) -> Value {
    let messages = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Name the color.", "images": [trigger(sandbox)]},
    ]);
    json!({"model": "planted", "messages": messages, "format": schema(), "options": {"temperature": 0, "num_thread": 2}})
}

#[track_caller]
fn assert_the_schema_hid_nan(cell: &Value) {
    let suspect = &cell["steps"][1];
    assert!(cell["pattern"].as_str().unwrap().starts_with("HX") && suspect["outcome"] == "crash", "{cell:#}");
    assert!(suspect["unconstrained"]["outcome"] == "glyph-run" && suspect["nan_confirmed"] == true, "{suspect:#}");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_nan_under_a_schema_kills_llama_server_and_is_found_all_the_same() {
    let sandbox = beside_the_rig();
    let image =
        json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", trigger(&sandbox))}});
    let messages = json!([{"role": "user", "content": [image, {"type": "text", "text": "Name the color."}]}]);
    let format = json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema()}});
    sandbox
        .write("request.json", json!({"messages": messages, "response_format": format, "temperature": 0}).to_string());
    assert_the_schema_hid_nan(&on_llama_server(&sandbox, "probe request.json").exits(1).json()["cells"][0]);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_nan_under_a_schema_is_found_on_ollama() {
    let sandbox = beside_the_rig();
    let (_running, address) = ollama(&sandbox, "0.24.0");
    sandbox.write("request.json", for_ollama(&sandbox).to_string());
    assert_the_schema_hid_nan(
        &sandbox.run(&format!("probe request.json {GOOD} --json --url {address}")).exits(1).json()["cells"][0],
    );
}

#[test]
#[ignore = "needs matrices/rig/prepare and curl"]
fn slow_a_request_is_reduced_on_ollama_and_curl_repeats_the_fault() {
    let sandbox = beside_the_rig();
    let (_running, address) = ollama(&sandbox, "0.9.6");
    sandbox.write("request.json", for_ollama(&sandbox).to_string());
    sandbox.run(&format!("bisect request request.json {GOOD} --match any -o small --url {address}")).exits(1);
    let after = read_json(sandbox.path("small/result.json"))["request"]["after"].take();
    assert_eq!(after, json!({"messages": 1, "images": 1, "own_images": 1, "words": 1, "fields": []}));
    sandbox.write("reply", Ran::of(Command::new("sh").arg(sandbox.path("small/curl.sh"))).exits(0).stdout);
    sandbox.run("classify reply").exits(1).says("glyph-run");
}

/// `count` pages, of which the third is the trigger. The others take turns.
fn write_pages(sandbox: &Sandbox, count: usize, others: &[&str]) {
    for page in 1..=count {
        let source = if page == 3 { "checkerboard" } else { others[page % others.len()] };
        let file = vdiag_image::ImageFile::from_bytes(sandbox.read(&format!("rig/model/{source}.png"))).unwrap();
        let mut pixels = file.decode().unwrap();
        // No cache may know it.
        pixels[(page as u32, 0)].0[0] ^= 1;
        sandbox.write(&format!("c/p{page:02}.png"), vdiag_image::encode(&pixels, "page.png".as_ref()).unwrap());
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_on_an_ollama_that_stays_poisoned_one_page_of_ten_is_blamed() {
    let sandbox = beside_the_rig();
    // With this release's pixels, the blue square overflows too.
    write_pages(&sandbox, 10, &["red-circle"]);
    let (_running, address) = ollama(&sandbox, "0.9.6");
    let line = format!("scan c {GOOD} -m planted --option num_thread=2 -o out --url {address}");
    sandbox.run(&line).exits(1).says("The server fails on 1 of 10 images: p03.png.");
    assert_eq!(rows(&sandbox, "out/images.csv"), ["p03.png glyph-run true"]);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_traced_scan_ranks_pages_by_their_measured_peaks() {
    let sandbox = beside_the_rig();
    write_pages(&sandbox, 4, &["red-circle", "blue-square"]);
    let result = on_llama_server(&sandbox, "scan c").exits(1).json();
    assert_eq!(rows(&sandbox, "out/images.csv"), ["p03.png glyph-run true"]);
    let worst = result["worst"].as_array().unwrap();
    let peaks: Vec<f64> = worst.iter().map(|row| number(&row["share"])).collect();
    assert!(
        worst.iter().all(|row| row["gemm"] == "mm.model.fc.weight") && worst[0]["verdict"] == "overflows",
        "{result:#}"
    );
    assert!(
        peaks.len() == 4 && peaks.is_sorted_by(|a, b| a >= b) && peaks[0] > 1.0 && (0.5..1.0).contains(&peaks[1]),
        "{peaks:?}"
    );
}
