//! Holds file keys, JSON fields and saved runs to what the release took and gave. See tests/fixtures/released.

use serde_json::Value;

use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::server::{self, Scripted};
use crate::support::{Ran, Sandbox, fixture, read_json, text};

const TOWER: &str = "-m hot.gguf --engine llama.cpp-b9222 --emulate ampere";
const ENGINES: &str = "reference,llama.cpp-b9222,llama.cpp-b10488,llama.cpp-0.6,ollama-0.7,ollama-0.24,ollama-0.30,\
                       ollama-0.33,ollama-0.34,transformers-5.27,vllm-0.35";
const LANES: &str = "f16,bf16,f32,f16-forced,f16-acc32,tf32";

/// A name, the arguments, and the exit status. `URL` is a scripted server that sees images, and `FAULTY` one that
/// garbles page.png.
const CASES: [(&str, &str, i32); 23] = [
    ("activations", "activations a.png TOWER --compute LANES", 1),
    ("tokens", "tokens page.png -m qwen --engine ENGINES", 0),
    ("pattern", "pattern rings --size 56 -o rings.png", 0),
    ("classify", "classify replies.jsonl", 1),
    ("doctor", "doctor", 0),
    ("dry-run-started", "matrix started.toml --dry-run", 0),
    ("dry-run-not-started", "matrix not-started.toml --dry-run", 0),
    ("dry-run-container", "matrix container.toml --dry-run", 0),
    ("dry-run-gpu", "matrix gpu.toml --dry-run", 0),
    ("matrix-server", "matrix started.toml", 0),
    ("matrix-tower", "matrix tower.toml", 1),
    ("probe", "probe page.png --url FAULTY --option seed=7", 1),
    ("probe-delivery", "probe --url URL --sequence delivery", 0),
    ("probe-token-count", "probe --url URL --sequence token-count --api openai", 0),
    ("bisect-axis", "bisect axis tower.toml --axis factor", 1),
    ("bisect-size", "bisect size a.png --from 30 --to 33 TOWER", 1),
    ("bisect-size-server", "bisect size a.png --from 30 --to 31 --url URL --sequence steps-2.toml", 0),
    ("bisect-prompt", "bisect prompt page.png --to 1 --url FAULTY", 1),
    ("bisect-region", "bisect region a.png TOWER", 1),
    ("bisect-layers", "bisect layers a.png TOWER", 1),
    ("hunt", "hunt TOWER --tries 1 --url URL", 1),
    ("scan", "scan pages TOWER", 1),
    ("repair", "repair a.png TOWER -o fixed.gguf", 0),
];

/// These depend on the machine or the moment, or are sentences for people. Only their presence is held.
const MAY_DIFFER: &str = "started version platform kernels threads features preview url title log_tail key exact_rows at \
                          hottest reason error warnings text next about checked unmodelled why_not_a_card";

pub fn with_inputs() -> Sandbox {
    let sandbox = Sandbox::new();
    for file in fixture("released/inputs").read_dir().unwrap().map(Result::unwrap) {
        sandbox.write(file.file_name().to_str().unwrap(), std::fs::read(file.path()).unwrap());
    }
    std::os::unix::fs::symlink(server::program(), sandbox.path("scripted_server")).unwrap();
    let hot = Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 32768.0)]);
    sandbox.write("hot.gguf", Gguf::mmproj(&hot).bytes());
    sandbox.write("pages/a.png", sandbox.read("a.png"));
    sandbox.write("pages/torn.png", "no image");
    sandbox
}

fn released(name: &str) -> Value {
    read_json(fixture(&format!("released/results/{name}.json")))
}

fn no_digits(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "")
}

/// Lists what `new` has lost of `old`. With `values`, whole numbers, names and booleans must be equal too.
fn compare(old: &Value, new: &Value, values: bool, place: &str, lost: &mut Vec<String>) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, field) in old {
                let values = values && MAY_DIFFER.split(' ').all(|other| other != key);
                match new.get(key) {
                    Some(new) => compare(field, new, values, &format!("{place}.{key}"), lost),
                    None => lost.push(format!("{place}.{key} is gone")),
                }
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() || !values => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(old, new, values, &format!("{place}[{index}]"), lost);
            }
        }
        (Value::Number(old), Value::Number(_)) if old.is_f64() || !values => {}
        (Value::String(_), Value::String(_)) if !values => {}
        // This file is packed as tightly as the deflate library can, so its bytes are that library's.
        (Value::String(_), Value::String(_)) if place == "probe-token-count.cells[0].steps[0].request.image_sha256" => {
        }
        // Commands hold ports and process ids.
        (Value::String(old), Value::String(new)) if place.contains(".command") && no_digits(old) == no_digits(new) => {}
        _ if old == new => {}
        _ => lost.push(format!("{place} was {old:.200}, and is {new:.200}")),
    }
}

/// Runs every case, and gives each one's name and result.
pub fn fresh_results(sandbox: &Sandbox) -> Vec<(&'static str, Value)> {
    let server = Scripted::start(sandbox, "eyes=true");
    let faulty = Scripted::start(sandbox, "");
    let folder = sandbox.path("").canonicalize().unwrap();
    let run = |(name, line, status): (&'static str, &str, i32)| {
        let line = line.replace("TOWER", TOWER).replace("ENGINES", ENGINES).replace("LANES", LANES);
        let line = line.replace("URL", &server.address).replace("FAULTY", &faulty.address);
        let out = if name == "scan" { "--out scanned" } else { "" };
        let ran = sandbox.run(&format!("{line} {out} --json")).exits(status);
        (name, serde_json::from_str(&ran.stdout.replace(text(&folder), "FOLDER")).unwrap())
    };
    CASES.map(run).into()
}

#[test]
fn released_commands_and_files_give_the_released_fields() {
    let sandbox = with_inputs();
    let results = fresh_results(&sandbox);
    if std::env::var_os("VDIAG_RECORD_RELEASE").is_some() {
        for (name, result) in results {
            std::fs::write(fixture(&format!("released/results/{name}.json")), result.to_string() + "\n").unwrap();
        }
        std::fs::write(fixture("released/results/scan.jsonl"), sandbox.read("scanned/images.jsonl")).unwrap();
        panic!("recorded; run this again without VDIAG_RECORD_RELEASE");
    }
    let mut lost = Vec::new();
    for (name, result) in results {
        compare(&released(name), &result, true, name, &mut lost);
    }
    assert!(lost.is_empty(), "{lost:#?}");
}

/// The released results that were saved, each in a folder of its name.
fn with_saved_runs() -> (Sandbox, Vec<&'static str>) {
    let sandbox = with_inputs();
    let names: Vec<&str> =
        CASES.iter().map(|case| case.0).filter(|name| released(name).get("started").is_some()).collect();
    for name in &names {
        sandbox.write(&format!("{name}/result.json"), released(name).to_string());
    }
    sandbox.write("scan/images.jsonl", std::fs::read(fixture("released/results/scan.jsonl")).unwrap());
    (sandbox, names)
}

#[test]
fn released_results_open_whole() {
    let (sandbox, names) = with_saved_runs();
    assert_eq!(names.len(), 15);
    for name in names {
        let opened = sandbox.run(&format!("report {name} --json")).exits(0).json();
        crate::schema::assert_kept(&released(name), &opened, name);
        for format in ["html", "markdown", "csv"] {
            sandbox.run(&format!("report {name} --format {format}")).exits(0);
        }
    }
}

#[test]
fn released_runs_resume_with_all_their_work() {
    let (sandbox, mut names) = with_saved_runs();
    names.retain(|name| ["matrix", "bisect", "scan"].iter().any(|command| name.starts_with(command)));
    assert_eq!(names.len(), 9);
    for name in names {
        let saved = released(name);
        let command: Vec<String> = serde_json::from_value(saved["command"].clone()).unwrap();
        let ran = Ran::of(sandbox.command("--json").args(&command[1..]).args(["--resume", name]));
        assert!(matches!(ran.status, Some(0 | 1)), "{name}: {}", ran.stderr);
        for work in ["cells", "trials", "counts", "key"] {
            crate::schema::assert_kept(&saved[work], &ran.json()[work], name);
        }
    }
    let journal = String::from_utf8(sandbox.read("scan/images.jsonl")).unwrap();
    let saved = std::fs::read_to_string(fixture("released/results/scan.jsonl")).unwrap();
    let place = |journal: &str| journal.find("\"a.png\"").unwrap();
    assert_eq!(place(&journal), place(&saved), "the image was measured again");
}
