//! Past each limit of docs/reference/limits.md comes a refusal, within a cap on memory and on processor time.

use std::fs::File;

use serde_json::json;

use crate::support::checkpoint::Tiny;
use crate::support::server::{Scripted, started_by_vdiag};
use crate::support::{Ran, Sandbox, fixture};

/// 600 MB of data and 20 s. Each input below asks for far more.
fn capped(sandbox: &Sandbox, line: &str) -> Ran {
    Ran::of(sandbox.limited("ulimit -d 600000; ulimit -t 20", line).env("RAYON_NUM_THREADS", "2"))
}

/// A file that takes no room on the disk.
fn hollow(sandbox: &Sandbox, name: &str, start: &[u8], length: u64) {
    sandbox.write(name, start);
    File::options().write(true).open(sandbox.path(name)).unwrap().set_len(length).unwrap();
}

#[test]
fn images_and_patches() {
    let sandbox = Sandbox::new();
    let mut jpeg = std::fs::read(fixture("pillow/420.jpg")).unwrap();
    let frame = jpeg.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    jpeg[frame + 5..frame + 9].fill(0xF0);
    sandbox.write("huge.jpg", jpeg);
    hollow(&sandbox, "long.png", &sandbox.read("a.png"), 2 << 30);
    let mut greedy = Tiny::qwen();
    greedy.preprocessor["size"] = json!({"shortest_edge": 40_000_000, "longest_edge": 50_000_000});
    greedy.save(&sandbox, "greedy");
    for (line, words) in [
        ("activations huge.jpg -m qwen", "over the limit of 178956970 pixels"),
        ("pattern checker --size 60000x60000 -o x.png", "over the limit of 178956970 pixels"),
        ("pattern enlarge a.png --factor 5000 -o x.png", "over the limit"),
        ("activations long.png -m qwen", "over the limit of 1431655760 bytes"),
        ("activations /dev/zero -m qwen", "not an image"),
        ("activations a.png -m greedy", "patches, and the limit is 131072"),
    ] {
        capped(&sandbox, line).fails(2, words);
    }
}

#[test]
fn headers_and_tensors() {
    let sandbox = Sandbox::new();
    let counts =
        |tensors: u64, keys: u64| [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes()].concat();
    let long_string = [&counts(0, 1)[..], &1u64.to_le_bytes(), b"k\x08\0\0\0", &(1u64 << 30).to_le_bytes()].concat();
    for (start, words) in [(counts(1 << 30, 0), "tensors, and the limit"), (long_string, "header is over the limit")] {
        hollow(&sandbox, "m.gguf", &start, 4 << 30);
        capped(&sandbox, "tokens a.png -m m.gguf").fails(2, words);
    }
    let header =
        json!({"visual.x": {"dtype": "F16", "shape": [65536, 32768], "data_offsets": [0, 4u64 << 30]}}).to_string();
    let large_tensor = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    for (start, words) in
        [((1u64 << 30).to_le_bytes().into(), "header is over the limit"), (large_tensor, "limit of 1073741824 values")]
    {
        hollow(&sandbox, "qwen/model.safetensors", &start, start.len() as u64 + (4 << 30));
        capped(&sandbox, "activations a.png -m qwen").fails(2, words);
    }
    hollow(&sandbox, "qwen/config.json", b"{", 1 << 30);
    capped(&sandbox, "tokens a.png -m qwen").fails(2, "over the limit of 64 MiB");
}

#[test]
fn text_files_and_cells() {
    let sandbox = Sandbox::new();
    hollow(&sandbox, "long", b"a = 1", 2 << 30);
    for (line, words) in [
        ("matrix long", "16 MiB"),
        ("classify long", "64 MiB"),
        ("report long", "1024 MiB"),
        ("matrix /dev/zero", "not text"),
    ] {
        capped(&sandbox, line).fails(2, words);
    }
    let (head, values) = ("server.url = '127.0.0.1:1'\nsequence = ['text']\n", json!(Vec::from_iter(0..1000)));
    for (body, words) in [
        (format!("axes = {{ a = {values}, b = {values}, c = {values} }}"), "more than 100000 cells"),
        (format!("axes.a = {values}\n{}", "[[rows]]\n".repeat(101)), "more than 100000 cells"),
        (
            format!("request.prompt = '{}'\naxes.a = '{}'", "{a}".repeat(50_000), "x".repeat(50_000)),
            "one cell is over the limit",
        ),
        (
            format!("request.options.o = {}\naxes.a = [{values}]", json!(vec!["{a}"; 50_000])),
            "one cell is over the limit",
        ),
        (format!("request.options.o = {}1{}", "[".repeat(100_000), "]".repeat(100_000)), "not TOML"),
    ] {
        sandbox.write("m.toml", format!("{head}{body}"));
        capped(&sandbox, "matrix m.toml --dry-run").fails(2, words);
    }
}

#[test]
fn replies_and_logs() {
    let sandbox = Sandbox::new();
    for fault in ["flood", "endless-line"] {
        let server = Scripted::start(&sandbox, &format!("fault={fault}"));
        let result = capped(&sandbox, &format!("probe page.png --sequence once --json --url {}", server.address))
            .exits(1)
            .json();
        let step = &result["cells"][0]["steps"][0];
        assert!(
            step["reason"].as_str().unwrap().contains("far past")
                && step["reply"]["text"].as_str().unwrap().len() < 270_000
        );
    }

    hollow(&sandbox, "server.log", b"", 64 << 30);
    std::io::Write::write_all(
        &mut File::options().append(true).open(sandbox.path("server.log")).unwrap(),
        b"\nCLIP using CUDA0 backend\n",
    )
    .unwrap();
    let server = Scripted::start(&sandbox, "");
    let result =
        capped(&sandbox, &format!("probe a.png --log server.log --json --url {}", server.address)).exits(0).json();
    assert_eq!(result["cells"][0]["server"]["tower"], "gpu");

    sandbox.write("m.toml", started_by_vdiag("chatter=40"));
    let result = capped(&sandbox, "matrix m.toml -o out --json").exits(1).json();
    let log = sandbox.path("out").join(result["cells"][0]["server"]["log_file"].as_str().unwrap());
    assert!((15 << 20..=16 << 20).contains(&log.metadata().unwrap().len()));
}
