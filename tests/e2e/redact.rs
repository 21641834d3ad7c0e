//! `--redact` keeps only what is known to be safe.

use std::collections::HashMap;

use serde_json::{Value, json};
use vdiag_record::guard::{GuardRun, Handling, Incident};
use vdiag_record::{Gpu, Record, StandIn};
use vdiag_report::{Format, Redactor, join, render};

use crate::checks::faults;
use crate::support::checkpoint::Tiny;
use crate::support::server::Scripted;
use crate::support::traced::clamped_run;
use crate::support::{Sandbox, fixture, read_json};

/// A surname as a word, as a path, inside a tensor's name, and in another script.
const MARKERS: [&str; 4] = ["Quillfeather", "/mnt/c/Users/Quillfeather/a.gguf", "blocks.1.Quillfeather", "欧阳"];
const USERS_TABLES: [&str; 8] = ["skipped", "obstacles", "axes", "env", "options", "files", "lanes", "stored"];

fn every_kind_of_result() -> Vec<Value> {
    let files = ["released/70c6063", "schema-1"].into_iter().flat_map(|folder| fixture(folder).read_dir().unwrap());
    let paths = files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|own| own == "json"));
    let mut results: Vec<Value> = paths.map(read_json).filter(|result| result.get("started").is_some()).collect();
    // Only today's have the details of their reasons and warnings.
    let fresh = crate::released::FRESH_RESULTS.iter().map(|(_, result)| result.clone());
    results.extend(fresh.filter(|result| result.get("started").is_some() && result.to_string().contains("_detail")));
    results.push(clamped_run(&Sandbox::new(), "ffn_down"));
    let mut on_a_gpu = read_json(fixture("schema-1/activations.json"));
    on_a_gpu["device"]["gpu"] = json!(Gpu { rounded_only: vec![String::new()], ..Gpu::default() });
    on_a_gpu["model"]["stand_in_for"] = json!(StandIn::default());
    results.push(on_a_gpu);
    let sandbox = crate::server_scan::with_pages(&["0 0 1"]);
    let server = Scripted::start(&sandbox, "blue=true; marks=ZEBRA");
    let mut scan = sandbox.run(&format!("scan c --json --url {}", server.address)).json();
    scan["tracing"] = json!({"promote": [""]});
    scan["left_broken"] = json!([scan["server"]]);
    scan["warnings"] = json!([""]);
    sandbox.write("r.json", json!({"messages": [{"role": "user", "content": "ZEBRA"}], "grammar": "root"}).to_string());
    results.extend([scan, sandbox.run(&format!("bisect request r.json --json --url {}", server.address)).json()]);
    Tiny::scaled(&[("2.mlp.down_proj.weight", 32768.0), ("merger.mlp.2.weight", 32768.0)]).save(&sandbox, "old");
    let mut gate = sandbox.run("activations a.png -m old --baseline qwen --json").json();
    gate["gate"]["skipped"] = json!({"": ""});
    let mut rescaled = sandbox.run("repair a.png -m old -o new --json").json();
    rescaled["rescaled"]["epsilon"] = json!({"key": "", "old": 1, "new": 1});
    rescaled["trace_again"] = json!([""]);
    sandbox.write("page.png", sandbox.read("a.png"));
    let garbling = Scripted::start(&sandbox, "kind=ollama; heights=1-200");
    let mut diagnosis = sandbox.run(&format!("diagnose page.png -m old --json --url {}", garbling.address)).json();
    let fix = json!({"remedy": "", "file": "", "confirmed": true, "commands": [[""]]});
    let task = json!({"kind": "fix", "remedy": "", "weights": [""]});
    let stages = diagnosis["stages"].as_array_mut().unwrap();
    stages.push(json!({"task": task, "seconds": 1, "left_broken": false, "fix": fix, "repair": rescaled}));
    stages.push(json!({"task": {"kind": "check", "name": "sizes"}, "seconds": 1, "left_broken": false}));
    diagnosis["fix"] = fix;
    diagnosis["warnings"] = json!([""]);
    diagnosis["reproduction"]["trigger"] = json!(["", [""]]);
    diagnosis["setup"]["weights"] = json!([{"name": ""}]);
    ["command", "variables"].iter().for_each(|list| diagnosis["setup"][list] = json!([""]));
    let incidents = vec![Incident { handling: Handling::Refused, ..Incident::default() }; 2];
    let guard = Record::Guard(GuardRun { incidents, ..GuardRun::default() });
    let mut guard: Value = serde_json::from_str(&guard.to_json()).unwrap();
    ["version", "started", "command"].iter().for_each(|field| guard[field] = diagnosis[field].clone());
    results.extend([gate, rescaled, diagnosis, guard]);
    results.extend(crate::compare::results_with_a_comparison());
    // Written anew, they have today's fields too.
    results.iter().map(|old| serde_json::from_str(&parse(old).unwrap().to_json()).unwrap()).collect()
}

fn parse(result: &Value) -> Option<Record> {
    Record::from_json(&result.to_string()).ok()
}

/// The pointer of each string and each null, and the same without its indexes.
fn places(value: &Value, pointer: String, field: String, found: &mut Vec<(String, String)>) {
    match value {
        Value::String(_) | Value::Null => found.push((pointer, field)),
        Value::Array(items) => {
            (0..).zip(items).for_each(|(at, item)| places(item, format!("{pointer}/{at}"), field.clone(), found))
        }
        Value::Object(fields) => fields.iter().for_each(|(key, inner)| {
            places(inner, format!("{pointer}/{}", key.replace('/', "~1")), format!("{field}/{key}"), found)
        }),
        _ => {}
    }
}

/// The places that take any text. The others are enums and numbers.
fn free_text(result: &Value) -> Vec<String> {
    let mut all = Vec::new();
    places(result, String::new(), String::new(), &mut all);
    // A detail of an unknown kind is dropped, and with it the text that is planted in its fields.
    all.retain(|(pointer, _)| !pointer.ends_with("/kind"));
    let mut takes_text = HashMap::new();
    all.retain(|(pointer, field)| {
        *takes_text.entry(field.clone()).or_insert_with(|| {
            let mut planted = result.clone();
            *planted.pointer_mut(pointer).unwrap() = "text".into();
            parse(&planted).is_some()
        })
    });
    all.into_iter().map(|(pointer, _)| pointer).collect()
}

fn plant_in_keys(value: &mut Value, marker: &str) {
    value.as_array_mut().into_iter().flatten().for_each(|item| plant_in_keys(item, marker));
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        plant_in_keys(field, marker);
        if let Some(table) = field.as_object_mut().filter(|_| USERS_TABLES.contains(&key.as_str())) {
            let first = table.values().next().cloned();
            table.extend(first.or((key == "env").then(|| marker.into())).map(|value| (marker.into(), value)));
        }
    }
}

#[test]
fn a_marker_in_every_string_of_every_kind_of_result_is_gone() {
    let results = every_kind_of_result();
    assert!(results.len() > 20);
    for result in results {
        let pointers = free_text(&result);
        assert!(pointers.len() > 15, "{pointers:?}");
        for (marker, keeps_the_text) in MARKERS.into_iter().zip([true, false, false, true]) {
            let mut planted = result.clone();
            for pointer in &pointers {
                let text = planted.pointer_mut(pointer).unwrap();
                *text = format!("{}{marker}", text.as_str().filter(|_| keeps_the_text).unwrap_or_default()).into();
            }
            plant_in_keys(&mut planted, marker);
            let redacted = Redactor::new(None, true).records(&[parse(&planted).unwrap()]);
            let mut outputs = vec![redacted[0].to_json(), join(&redacted, Format::Markdown).unwrap()];
            outputs.extend(
                [Format::Html, Format::Markdown, Format::Csv, Format::Junit]
                    .into_iter()
                    .filter_map(|form| render(&redacted[0], form)),
            );
            for output in outputs {
                let leak = output.lines().find(|line| line.contains("Quillfeather") || line.contains('欧'));
                assert_eq!(leak, None, "in a result of the kind {}", result["kind"]);
            }
        }
    }
}

#[test]
fn what_a_maintainer_needs_stays() {
    for result in every_kind_of_result() {
        let redacted = Redactor::new(None, true).records(&[parse(&result).unwrap()]);
        let redacted: Value = serde_json::from_str(&redacted[0].to_json()).unwrap();
        let faults = |result: &Value| {
            Vec::from_iter(result["cells"].as_array().into_iter().flatten().map(|cell| faults(cell).join(" ")))
        };
        assert_eq!(faults(&redacted), faults(&result));
        let needed =
            "gemm pattern version dialect family compute op weight backend label follows along started emulates";
        for pointer in free_text(&result) {
            let field = pointer.rsplit('/').find(|part| part.parse::<usize>().is_err()).unwrap();
            // A check's notes are left out, which moves its faults.
            if needed.split(' ').any(|one| one == field) && !pointer.contains("/findings/") {
                assert_eq!(redacted.pointer(&pointer), result.pointer(&pointer), "{pointer}");
            }
        }
    }
}

#[test]
fn errors_and_logs_are_reduced_to_known_phrases_and_settings_need_a_known_name() {
    let sandbox = Sandbox::new();
    let mut result = read_json(fixture("released/70c6063/probe.json"));
    let cell = &mut result["cells"][0];
    cell["steps"][1]["reply"]["error"] = json!("CUDA error: out of memory for data:image/png;base64,iVBORw0KGgo");
    cell["steps"][1]["reply"]["text"] = json!("李李李李李李李李李李");
    cell["server"]["log_tail"] =
        json!(["api_key=['12345']", "Authorization: Basic YTpi", "a.cpp:1: GGML_ASSERT(x) failed"]);
    cell["steps"][1]["reply"]["finish_reason"] = json!("4111 1111 1111 1111");
    cell["axes"] = json!({"host": "10.2.3.4", "who": "Ada Green"});
    cell["server"]["env"] = json!({"DB_PASS": "12345", "GGML_CUDA_CUBLAS_COMPUTE_TYPE": "f32"});
    cell["server"]["command"] =
        json!(["/opt/a/llama-server", "--api-key", "12345", "-c", "4096", "-m", "/srv/Qwen2.5-VL-3B.gguf"]);
    sandbox.write("run/result.json", result.to_string());

    let redacted = sandbox.run("report run --redact --json").exits(0).json();
    let cell = &redacted["cells"][0];
    assert_eq!(cell["steps"][1]["reply"]["error"], "[withheld, but for: CUDA error; out of memory]");
    assert_eq!(cell["steps"][1]["reply"]["text"], "[withheld]");
    assert_eq!(cell["server"]["log_tail"], json!(["[withheld, but for: GGML_ASSERT]"]));
    assert_eq!(cell["server"]["env"]["GGML_CUDA_CUBLAS_COMPUTE_TYPE"], "f32");
    let command = json!(["llama-server", "[withheld]", "[withheld]", "-c", "4096", "-m", "Qwen2.5-VL-3B.gguf"]);
    assert_eq!(cell["server"]["command"], command);
    for private in ["\"12345", "4111 ", "10.2.3.4", "Ada"] {
        assert!(!cell.to_string().contains(private), "{private}");
    }
}

#[test]
fn reasons_and_warnings_keep_their_sentences_and_lose_their_quotations() {
    let sandbox = Sandbox::new();
    let matrix = crate::support::server::started_by_vdiag("sticky=true") + "env.QUILLFEATHER = '1'";
    sandbox.write("m.toml", matrix);
    sandbox.run("matrix m.toml -o run").exits(1).says("never mention QUILLFEATHER");
    let redacted = sandbox.run("report run --redact --json").exits(0).json();
    let cell = &redacted["cells"][0];
    assert!(cell["steps"][1]["reason"].as_str().unwrap().starts_with("\"?\" repeats "), "{cell}");
    assert!(cell["warnings"][0].as_str().unwrap().contains("never mention [withheld], so setting it"), "{cell}");
    assert!(!redacted.to_string().contains("QUILL"));
}

#[test]
fn a_released_result_keeps_its_backend_when_it_is_redacted() {
    let mut result = read_json(fixture("released/70c6063/probe.json"));
    result["cells"][0]["server"]["tower"] = "gpu".into();
    result["cells"][0]["server"]["tower_evidence"] = "CLIP using Vulkan0 backend".into();
    let redacted = Redactor::new(None, true).records(&[parse(&result).unwrap()]);
    let Record::Matrix(matrix) = &redacted[0] else { panic!("a probe is saved as a matrix") };
    assert_eq!(matrix.cells[0].shown.server.as_ref().unwrap().hardware(), vdiag_record::Hardware::Vulkan);
}

#[test]
fn markdown_hides_a_home_folder_under_an_axis_of_any_name() {
    let sandbox = Sandbox::new();
    let mut result = read_json(fixture("released/70c6063/probe.json"));
    result["axes"] = json!(["tower"]);
    result["cells"][0]["axes"] = json!({"tower": "/home/quill/a.gguf"});
    result["cells"][0]["server"]["env"] = json!({"preview": "on"});
    sandbox.write("run/result.json", result.to_string());
    assert!(!sandbox.run("report run --format markdown").exits(0).says("a.gguf").stdout.contains("quill"));
}
