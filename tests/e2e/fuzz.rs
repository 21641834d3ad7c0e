//! Seeded mutations of good input, for each parser that is written here. None may panic.
//!
//! `VDIAG_FUZZ_SCALE=100` makes each run a hundred times as long.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use vdiag_checkpoint::Hub;
use vdiag_experiment::Plan;
use vdiag_image::{Document, ImageFile, Resolution, Size};
use vdiag_probe::{ChatRequest, ServerConfig, ServerPool};
use vdiag_record::{Outcome, Record};
use vdiag_reply::{LogOptions, classify_log};
use vdiag_report::{Format, Redactor, ScanCsv, Terminal, join, render};
use vdiag_tower::{Engine, Model, Options};

use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::pdf::{Page, deflated, pdf_with, stream};
use crate::support::{Sandbox, fixture, root, text};

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit.max(1)
    }

    fn pick<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        &all[self.below(all.len())]
    }

    /// One of `seeds`, changed in a few places of its first `reach` bytes.
    fn mutated(&mut self, seeds: &[Vec<u8>], reach: usize) -> Vec<u8> {
        const WORDS: [&str; 14] = [
            "{",
            "}",
            "{{",
            "{port}",
            "{flash}",
            "\"unset\"",
            "[]",
            "\n",
            "\"",
            "-1",
            "1e999",
            "18446744073709551615",
            "null",
            "猫",
        ];
        let mut bytes = self.pick(seeds).clone();
        for _ in 0..=self.below(3) {
            let at = self.below(bytes.len().min(reach));
            let end = bytes.len().min(at + 1 + self.below(8));
            match self.below(7) {
                0 => _ = bytes.drain(at..end),
                1 => _ = bytes.splice(at..at, self.pick(&WORDS).bytes()),
                2 => _ = bytes.splice(at..at, bytes[self.below(end)..end].to_vec()),
                3 => bytes[at..end].fill(*self.pick(&[0, 0xFF, 0x7F])),
                4 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte = byte.wrapping_add(1)),
                _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << self.below(8)),
            }
        }
        bytes
    }

    /// Half of them are still JSON, so that they get past its parser.
    fn mutated_json(&mut self, seeds: &[Value]) -> Vec<u8> {
        let mut value = self.pick(seeds).clone();
        if self.below(2) == 0 {
            return self.mutated(&[value.to_string().into()], usize::MAX);
        }
        self.nudge(&mut value);
        value.to_string().into()
    }

    /// Changes one value somewhere, and keeps its type.
    fn nudge(&mut self, value: &mut Value) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                let index = self.below(fields.len());
                self.nudge(fields.values_mut().nth(index).unwrap());
            }
            Value::Array(items) if !items.is_empty() && self.below(3) > 0 => {
                let index = self.below(items.len());
                self.nudge(&mut items[index]);
            }
            _ if self.below(5) == 0 => *value = Value::Null,
            Value::Array(items) => items.truncate(self.below(2)),
            Value::Number(_) => {
                *value = self.pick(&[json!(0), json!(u32::MAX), json!(u64::MAX), json!("nan"), json!(-1e38)]).clone()
            }
            Value::String(text) => *text = (*self.pick(&["", "猫", "x/y"])).into(),
            Value::Bool(truth) => *truth = !*truth,
            _ => {}
        }
    }
}

/// `attempt` says whether its input was accepted. Both answers must be common, or the mutations miss the parser.
fn fuzz(rounds: u64, mut attempt: impl FnMut(&mut Dice) -> bool) {
    let rounds = rounds * std::env::var("VDIAG_FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let dice = (0..rounds).map(|seed| Dice(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15)));
    let outcomes = Vec::from_iter(dice.map(|mut dice| catch_unwind(AssertUnwindSafe(|| attempt(&mut dice))).ok()));
    let panicked = Vec::from_iter((0..outcomes.len()).filter(|&seed| outcomes[seed].is_none()).take(10));
    assert!(panicked.is_empty(), "these seeds panic: {panicked:?}");
    let accepted = outcomes.iter().filter(|outcome| **outcome == Some(true)).count() as u64;
    assert!((rounds / 50..rounds - rounds / 50).contains(&accepted), "{accepted} of {rounds} were accepted");
}

fn files_in(folder: &str, ending: &str) -> Vec<Vec<u8>> {
    let mut paths = Vec::from_iter(root().join(folder).read_dir().unwrap().map(|file| file.unwrap().path()));
    paths.sort();
    paths.iter().filter(|path| text(path).ends_with(ending)).map(|path| std::fs::read(path).unwrap()).collect()
}

#[test]
fn gguf_headers() {
    let (sandbox, hub) = (Sandbox::new(), Hub::from_env());
    let seeds = [
        Gguf::mmproj(&Tiny::qwen()).bytes(),
        Gguf::combined(&Tiny::qwen()).bytes(),
        std::fs::read(fixture("stored-types.gguf")).unwrap(),
    ];
    fuzz(1500, |dice| {
        let reach = *dice.pick(&[1000, 4000]);
        sandbox.write("m.gguf", dice.mutated(&seeds, reach));
        let Ok(model) = Model::find(text(&sandbox.path("m.gguf")), &hub) else { return false };
        model.sizes(Size::new(60, 40), &Options::default()).is_ok() && model.load(&mut |_, _| {}).is_ok()
    });
}

#[test]
fn streams_of_replies() {
    let body = |raw: Vec<u8>| raw[raw.windows(4).position(|gap| gap == b"\r\n\r\n").unwrap() + 4..].to_vec();
    let seeds = Vec::from_iter(files_in("tests/fixtures/wire", ".http").into_iter().map(body));
    let (listener, (bodies, next)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel::<Vec<u8>>());
    let config = ServerConfig {
        url: listener.local_addr().unwrap().to_string(),
        kind: Some(vdiag_record::ServerKind::Openai),
        ..ServerConfig::default()
    };
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(&[&b"HTTP/1.1 200 OK\r\n\r\n"[..], &next.try_recv().unwrap_or_default()].concat());
            let _ = stream.shutdown(Shutdown::Write).and_then(|()| stream.read_to_end(&mut Vec::new()));
        }
    });
    let request = ChatRequest::new("text", None, "", 1);
    let mut servers = ServerPool::default();
    let notify = &mut |_: vdiag_probe::SessionEvent| {};
    let mut session = servers.open(&config, None, "", notify).ok().unwrap();
    fuzz(1500, |dice| {
        bodies.send(dice.mutated(&seeds, usize::MAX)).unwrap();
        session.send(&request).unwrap().outcome == Outcome::Healthy
    });
    let observation = session.close(Ok(()));
    assert!(observation.steps.len() >= 1500, "{:?}", observation.stopped_by);
}

#[test]
fn matrices_and_their_placeholders() {
    let sandbox = Sandbox::new();
    let seeds = [r#"sequence = ["text", "good"]
server = { start = ["{flags}", "-p", "{port}", "{{x}}"], url = "127.0.0.1:{port}", env = { A = "{flash}" } }
request = { prompt = "é {flash}{n}", max_tokens = "{n}", options = { o = "{flags}" } }
axes = { flash = ["on", "{n}"], n = [1, 20] }
rows = [{ flags = ["run", "{flash}"], expect = "HX" }, { name = "b", flags = "x", repeats = 2 }]"#
        .into()];
    fuzz(1000, |dice| {
        sandbox.write("m.toml", dice.mutated(&seeds, usize::MAX));
        Plan::read(&sandbox.path("m.toml")).is_ok_and(|plan| !plan.dry_run().cells.is_empty())
    });
}

#[test]
fn profiles() {
    let (seeds, model) = (
        files_in("crates/vdiag-tower/engines", ".toml"),
        Model::find(text(&fixture("tiny/qwen2_5_vl")), &Hub::from_env()).unwrap(),
    );
    fuzz(2000, |dice| {
        let options = Options {
            engine: Engine::parse("own", &String::from_utf8_lossy(&dice.mutated(&seeds, usize::MAX))).ok(),
            ..Options::default()
        };
        options.engine.is_some() && model.sizes(Size::new(60, 40), &options).is_ok()
    });
}

#[test]
fn images() {
    let seeds =
        [".jpg", ".tiff", "exif.png", "turned.png"].map(|ending| files_in("tests/fixtures/pillow", ending)).concat();
    // Seed 7889 makes the JPEG library panic.
    fuzz(8000, |dice| {
        let reach = *dice.pick(&[200, usize::MAX]);
        ImageFile::from_bytes(dice.mutated(&seeds, reach)).and_then(|file| file.decode()).is_ok()
    });
}

/// The JSON pointers in `value`, grouped by field, so that a deep field is picked as often as a shallow one.
fn add_pointers(value: &Value, field: &str, pointer: &str, found: &mut BTreeMap<String, Vec<String>>) {
    found.entry(field.into()).or_default().push(pointer.into());
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        add_pointers(item, &format!("{field}/*"), &format!("{pointer}/{index}"), found);
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        let key = key.replace('~', "~0").replace('/', "~1");
        add_pointers(item, &format!("{field}/{key}"), &format!("{pointer}/{key}"), found);
    }
}

#[test]
fn every_kind_of_saved_result_in_every_format() {
    use crate::released::{FRESH_RESULTS, RELEASES, saved_runs};

    let oldest = files_in("tests/fixtures/schema-1", ".json");
    let oldest = oldest.iter().map(|bytes| serde_json::from_slice::<Value>(bytes).unwrap());
    let released = RELEASES.into_iter().flat_map(|release| saved_runs(release).into_values());
    let todays =
        FRESH_RESULTS.iter().map(|(_, result)| result.clone()).chain(crate::compare::results_with_a_comparison());
    let mut kinds: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for result in oldest.chain(released).chain(todays).filter(|result| result.get("started").is_some()) {
        let mut pointers = BTreeMap::new();
        add_pointers(&result, "", "", &mut pointers);
        kinds.entry(result["kind"].to_string()).or_default().push((result, Vec::from_iter(pointers.into_values())));
    }
    assert_eq!(kinds.len(), 9, "{:?}", kinds.keys());

    for seeds in kinds.values() {
        fuzz(200, |dice| {
            let (result, fields) = dice.pick(seeds);
            let mut result = result.clone();
            for _ in 0..=dice.below(3) {
                let pointers = dice.pick(fields);
                if let Some(value) = result.pointer_mut(dice.pick(pointers).as_str()) {
                    dice.nudge(value);
                }
            }
            let Ok(record) = Record::from_json(&result.to_string()) else { return false };
            let records = Redactor::new(None, dice.below(4) == 0).records(&[record]);
            for format in [Format::Html, Format::Markdown, Format::Csv, Format::Junit] {
                drop((render(&records[0], format), join(&records, format)));
            }
            if let Record::Scan(scan) = &records[0] {
                let mut table = ScanCsv::of(scan, Vec::new()).unwrap();
                scan.worst.iter().chain(&scan.unreadable).for_each(|row| table.add(row).unwrap());
            }
            assert!(!Terminal::new(Some(80), true).verbose(true).page(&records[0]).is_empty());
            Record::from_json(&records[0].to_json()).expect("what vdiag writes, it opens");
            true
        });
    }
}

#[test]
fn captured_requests() {
    let sandbox = Sandbox::new();
    let image = BASE64_STANDARD.encode(std::fs::read(fixture("interlaced.png")).unwrap());
    let parts = json!([{"type": "text", "text": "Read."},
                       {"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{image}")}}]);
    let seeds = [
        json!({"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": parts}], "tools": [{"type": "function"}]}),
        json!({"model": "m", "format": {"type": "object"}, "messages": [{"role": "user", "content": "é", "images": [image]}]}),
        json!([{"body": {"model": "m", "prompt": "Read.", "images": [image], "options": {"num_predict": -1}}}]),
    ];
    sandbox.write("m.toml", "images.suspect = 'r.json'\nserver.url = '127.0.0.1:1'");
    fuzz(1000, |dice| {
        sandbox.write("r.json", dice.mutated_json(&seeds));
        Plan::read(&sandbox.path("m.toml")).is_ok_and(|plan| !plan.dry_run().cells.is_empty())
    });
}

#[test]
fn logs_of_replies() {
    let chunk = |text: &str| json!({"id": "a", "choices": [{"index": 0, "delta": {"content": text}}]});
    let seeds = [
        r#"{"id": 1, "request": {"prompt": "x"}, "response": {"message": {"content": "A cat."}, "done": true}}"#.into(),
        r#"[{"text": "!!!!!!!!!!!!!!!!!!!!", "finish_reason": "length"}, {"text": NaN, "status_code": 500}]"#.into(),
        format!("{}\n{}\n", chunk("A 猫"), chunk(" sits.")),
        "id;response\r\np1;\"A \"\"cat\"\"\nsits.\"\r\n".into(),
    ]
    .map(String::into_bytes);
    fuzz(3000, |dice| {
        let log = dice.mutated(&seeds, usize::MAX);
        classify_log(&log[..], &LogOptions::default(), &mut |_| ControlFlow::Continue(())).is_ok()
    });
}

#[test]
fn pdf_files() {
    let sandbox = Sandbox::new();
    let drawing = "q 20 0 0 20 2 2 cm /Im Do Q 0 0 1 rg 4 30 9 9 re f BT /F 9 Tf 2 24 Td (Total) Tj ET";
    let picture = "/Subtype /Image /Width 2 /Height 2 /ColorSpace /DeviceGray /BitsPerComponent 8 /Filter /FlateDecode";
    let pages = [Page(36, 48, drawing.into()), Page(20, 20, String::new())];
    let seeds = [pdf_with(&pages, stream(picture, &deflated(&[0, 80, 160, 240])))];
    fuzz(1500, |dice| {
        sandbox.write("a.pdf", dice.mutated(&seeds, usize::MAX));
        let Ok(mut document) = Document::read(&sandbox.path("a.pdf")) else { return false };
        (1..=document.pages()).all(|page| document.page(page, Resolution::LongestSide(48)).is_ok())
    });
}

#[test]
fn ollamas_manifests() {
    let sandbox = Sandbox::new();
    Gguf::mmproj(&Tiny::qwen()).install(&sandbox, "ollama.test/library/m/latest", "projector");
    let manifest = sandbox.read("store/manifests/ollama.test/library/m/latest");
    let digest = "a".repeat(64);
    sandbox.write(&format!("store/blobs/sha256-{digest}"), &manifest);
    let list = json!({"mediaType": "application/vnd.ollama.manifest.list.v2+json",
                      "manifests": [{"digest": format!("sha256:{digest}"), "runner": "llamacpp"}]});
    let seeds = [serde_json::from_slice(&manifest).unwrap(), list];
    fuzz(200, |dice| {
        sandbox.write("store/manifests-v2/ollama.com/library/m/latest", dice.mutated_json(&seeds));
        let ran = sandbox.run("tokens a.png -m ollama:m");
        assert!(matches!(ran.status, Some(0 | 2 | 125)), "{}", ran.stderr);
        ran.status == Some(0)
    });
}

#[cfg(target_os = "linux")]
#[test]
fn trace_events() {
    let (large, infinite) = (7e4f32.to_bits(), f32::INFINITY.to_bits());
    let tensor =
        json!({"name": "n", "type": "f32", "type_number": 0, "shape": [8, 2, 1, 1], "strides": [4, 32, 64, 64]});
    let parameters = [0; 16];
    let of_checks = json!([
        {"begin": {"whole": true}},
        {"wrong": {"op": "MUL_MAT", "node": "n", "backend": "CPU", "weight": "blk.0.up", "op_number": 29, "parameters": [0],
                   "result": tensor, "operands": [tensor, null], "output": large, "error": large, "limit": 0,
                   "factor": [large, true], "rows": 2, "wrong_rows": 1, "first_rows": 0, "last_rows": 1,
                   "first_columns": 8, "last_columns": 2, "replaced": false}},
        {"unchecked": {"op": "ARGSORT", "backend": "CPU", "why": "no-reference"}},
        {"checked": {"products": 1, "others": 2, "closest": 0}},
        {"parameters": {"op": "ROPE", "parameters": parameters}},
        {"fingerprints": {"weight": "blk.0.up", "stored": "f16", "widths": [8, 8], "rows": 0}},
        {"tokens": 0},
        {"operand": {"index": 0, "bytes": 0}},
        "end",
        {"pixels": {"width": 1, "height": 1, "tiles": 1}},
    ]);
    let seeds = [
        of_checks,
        json!([
            "loaded",
            {"begin": {"whole": true}},
            {"product": {"weight": "v.blk.0.up", "stored": "f16", "backend": "CPU", "input": [large, large],
                         "output": [infinite, 0], "clamped": false, "emulated": false}},
            {"fault": {"op": "MUL_MAT", "node": "n", "backend": "CPU", "weight": "v.blk.0.up", "output_type": "f32",
                       "product_type": "f16", "input": large, "output": infinite, "wide_output": large, "clamped": false,
                       "emulated": false, "source": {"tensor": "cache_k_l0", "origin": "state", "cells": [3, 4]}}},
            {"read": 4096},
            "end",
            {"multiply": {"k": 2, "columns": 2, "rows": 1, "input_type": "f16", "kernel": "cublas"}},
        ]),
    ];
    fuzz(1000, |dice| {
        let events = String::from_utf8_lossy(&dice.mutated_json(&seeds)).into_owned();
        let lines = match serde_json::from_str::<Vec<Value>>(&events) {
            Ok(events) => events.iter().map(|event| format!("{event}\n")).collect(),
            Err(_) => events + "\n",
        };
        let gpu = vdiag_trace::Emulation { family: vdiag_numerics::CoreGeneration::Ampere, is_before_ampere: false };
        let tracer =
            vdiag_trace::Tracer::start(vdiag_trace::Settings { emulated: Some(gpu), ..Default::default() }).unwrap();
        let socket = &tracer.variables(|_| None)["VDIAG_TRACE_SOCKET"];
        let mut library = std::os::unix::net::UnixStream::connect(socket).unwrap();
        let sent = library.write_all(&[lines.as_bytes(), &[0x3C; 12]].concat());
        _ = sent.and_then(|()| library.shutdown(Shutdown::Write)).and_then(|()| library.read_to_end(&mut Vec::new()));
        tracer.take(&|| true);
        // A panic on the tracer's own thread ends as this refusal.
        tracer.check().inspect_err(|error| assert!(!error.to_string().contains("vdiag itself failed"))).is_ok()
    });
}
