//! Holds file keys, JSON fields and saved runs to what the release took and gave. See tests/fixtures/released.

// The release was saved on Linux, with its paths and commands.
#[cfg(unix)]
mod fields;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::Value;

use crate::schema::assert_kept;
use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::guarded::{Guarded, ROUTES};
use crate::support::server::{self, Scripted};
use crate::support::{Ran, Sandbox, fixture, pdf, read_json, text};

const TOWER: &str = "-m hot.gguf --engine llama.cpp-b9222 --emulate ampere";
const ENGINES: &str = "reference,llama.cpp-b9222,llama.cpp-b10488,llama.cpp-0.6,ollama-0.7,ollama-0.24,ollama-0.30,\
                       ollama-0.33,ollama-0.34,transformers-5.27,vllm-0.35";
const LANES: &str = "f16,bf16,f32,f16-forced,f16-acc32,tf32";

/// A name, the arguments, and the exit status. `URL` is a scripted server that sees images, `FAULTY` one that
/// garbles page.png, and `MARKED` one that garbles the word "boom".
const CASES: [(&str, &str, i32); 34] = [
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
    ("gate", "activations a.png TOWER,cpu --baseline qwen", 1),
    ("rescale", "repair a.png TOWER --method rescale -o rescaled.gguf", 0),
    ("probe-request", "probe marked.json --url MARKED", 1),
    ("probe-check-up", "probe --url URL", 0),
    ("trace-of-no-ggml", "trace page.png -- ./scripted_server port={port} suspect=page.png fault=glyphs", 125),
    ("bisect-request", "bisect request marked.json --url MARKED", 1),
    (
        "bisect-size-steps",
        "bisect size a.png --from 30 --to 31 --url FAULTY --sequence steps-3.toml --option top_k=3",
        0,
    ),
    ("scan-dpi", "scan documents TOWER --dpi 40.5", 1),
    ("scan-side", "scan documents TOWER --longest-side 60", 1),
    ("scan-server", "scan suspects --url FAULTY", 1),
    ("diagnose", "diagnose page.png --url FAULTY", 1),
];

/// The folders of the fixtures, each named for its release. Today's results are held to the last.
pub const RELEASES: [&str; 2] = ["a7304db", "70c6063"];

fn with_inputs() -> Sandbox {
    let sandbox = Sandbox::new();
    for file in fixture("released/inputs").read_dir().unwrap().map(Result::unwrap) {
        let mut bytes = std::fs::read(file.path()).unwrap();
        if cfg!(windows) && file.path().extension().is_some_and(|ending| ending == "toml") {
            bytes = String::from_utf8(bytes).unwrap().replace(r#""/bin/echo""#, r#""cmd", "/C", "echo""#).into();
        }
        sandbox.write(file.file_name().to_str().unwrap(), bytes);
    }
    server::copy_to(&sandbox, "scripted_server");
    let hot = Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 32768.0)]);
    sandbox.write("hot.gguf", Gguf::mmproj(&hot).bytes());
    sandbox.write("pages/a.png", sandbox.read("a.png"));
    sandbox.write("pages/torn.png", "no image");
    sandbox.write("documents/two.pdf", pdf::in_colours(&["1 0 0", "0 0 1"]));
    for name in ["a.png", "page.png"] {
        sandbox.write(&format!("suspects/{name}"), sandbox.read(name));
    }
    sandbox
}

/// The results of `release` that were saved as runs, by name.
pub fn saved_runs(release: &str) -> BTreeMap<String, Value> {
    let files = fixture(&format!("released/{release}")).read_dir().unwrap().map(|file| file.unwrap().path());
    let results = files.filter(|file| file.extension().is_some_and(|ending| ending == "json"));
    let named = results.map(|file| (file.file_stem().unwrap().to_str().unwrap().to_owned(), read_json(file)));
    named.filter(|(_, result)| result.get("started").is_some()).collect()
}

/// Each case's name and today's result. Several tests read them, so they are made once.
pub static FRESH_RESULTS: LazyLock<Vec<(&str, Value)>> = LazyLock::new(|| results_in(&with_inputs()));

fn results_in(sandbox: &Sandbox) -> Vec<(&'static str, Value)> {
    let server = Scripted::start(sandbox, "eyes=true");
    let faulty = Scripted::start(sandbox, "");
    let marked = Scripted::start(sandbox, "marks=boom");
    let folder = sandbox.path("").canonicalize().unwrap();
    let mut results = Vec::new();
    for (name, line, status) in CASES {
        let line = line.replace("TOWER", TOWER).replace("ENGINES", ENGINES).replace("LANES", LANES);
        let line = line.replace("URL", &server.address).replace("FAULTY", &faulty.address);
        let line = line.replace("MARKED", &marked.address);
        let out = if name.starts_with("scan") { format!("--out {name}-run") } else { String::new() };
        // The changelog's step for a program that reads a gate's f32 lane.
        let ran = Ran::of(sandbox.command(&format!("--json {line} {out}")).env("VDIAG_BF16", "off")).exits(status);
        results.push((name, serde_json::from_str(&ran.stdout.replace(text(&folder), "FOLDER")).unwrap()));
    }
    let guard = Guarded::start(sandbox, &format!("--url {}", marked.address));
    for prompt in ["Hello.", "boom", "boom"] {
        guard.ask(ROUTES[1], prompt, false);
    }
    results.push(("guard", guard.stop()));
    results
}

/// The saved runs of `release`, each in a folder of its name.
fn with_saved_runs(release: &str) -> (Sandbox, BTreeMap<String, Value>) {
    let sandbox = with_inputs();
    let mut runs = saved_runs(release);
    for (name, result) in &mut runs {
        // The scripted server is built anew, and a matrix whose program has changed does not resume.
        for attempt in ["/cells/0", "/cells/0/other_repeats/0"] {
            if let Some(Value::Object(files)) = result.pointer_mut(&format!("{attempt}/server/files")) {
                files.remove("./scripted_server");
            }
        }
        sandbox.write(&format!("{name}/result.json"), result.to_string());
        if result["kind"] == "scan" {
            let journal = std::fs::read(fixture(&format!("released/{release}/{name}.jsonl"))).unwrap();
            sandbox.write(&format!("{name}/images.jsonl"), journal);
        }
    }
    (sandbox, runs)
}

#[test]
fn released_results_open_whole() {
    let mut kinds = BTreeSet::new();
    for release in RELEASES {
        let (sandbox, runs) = with_saved_runs(release);
        for (name, saved) in runs {
            let opened = sandbox.run(&format!("report {name} --json")).exits(0).json();
            assert_kept(&saved, &opened, &name);
            for format in ["html", "markdown", "csv", "junit"] {
                sandbox.run(&format!("report {name} --format {format}")).exits(0);
            }
            kinds.insert(saved["kind"].as_str().unwrap().to_owned());
        }
    }
    assert_eq!(kinds.len(), 8, "{kinds:?}");
}

/// With the command that the result has saved. A scan starts with a good image, so it gets a live `server`.
fn resume(sandbox: &Sandbox, name: &str, saved: &Value, server: &Scripted) -> Value {
    let mut command: Vec<String> = serde_json::from_value(saved["command"].clone()).unwrap();
    if saved["kind"] == "scan"
        && let Some(at) = command.iter().position(|word| word == "--url")
    {
        command[at + 1] = server.address.clone();
    }
    let ran = Ran::of(sandbox.command("--json").args(&command[1..]).args(["--resume", name]));
    assert!(matches!(ran.status, Some(0 | 1)), "{name}: {}", ran.stderr);
    ran.json()
}

#[cfg(unix)]
#[test]
fn released_runs_resume_with_all_their_work() {
    for (release, count) in RELEASES.into_iter().zip([9, 14]) {
        let (sandbox, mut runs) = with_saved_runs(release);
        let server = Scripted::start(&sandbox, "");
        runs.retain(|name, _| ["matrix", "bisect", "scan"].iter().any(|command| name.starts_with(command)));
        assert_eq!(runs.len(), count);
        for (name, saved) in runs {
            let journal = || std::fs::read_to_string(sandbox.path(&format!("{name}/images.jsonl"))).unwrap_or_default();
            let measured = |journal: String| {
                journal.lines().filter(|row| !row.contains("torn")).map(str::trim).collect::<String>()
            };
            let rows_before = measured(journal());
            let resumed = resume(&sandbox, &name, &saved, &server);
            for work in ["cells", "trials", "counts"] {
                assert_kept(&saved[work], &resumed[work], &name);
            }
            assert_eq!(measured(journal()), rows_before, "{name}: an image was measured again");
            // What today's vdiag has saved over it resumes too.
            assert_kept(&resumed["trials"], &resume(&sandbox, &name, &saved, &server)["trials"], &name);
        }
    }
}

#[test]
fn a_released_search_goes_on_where_it_stopped_unless_its_input_has_changed() {
    let (sandbox, runs) = with_saved_runs("70c6063");
    let server = Scripted::start(&sandbox, "");
    let mut stopped = runs["bisect-size"].clone();
    stopped["trials"].as_array_mut().unwrap().pop();
    stopped["trials"][0]["attempt"]["steps"][0]["name"] = "from the release".into();
    sandbox.write("stopped/result.json", stopped.to_string());
    let resumed = resume(&sandbox, "stopped", &stopped, &server);
    assert_eq!(resumed["trials"][0]["attempt"]["steps"][0]["name"], "from the release");
    assert_kept(&runs["bisect-size"]["boundaries"], &resumed["boundaries"], "boundaries");
    assert_eq!(resumed["trials"].as_array().map(Vec::len), runs["bisect-size"]["trials"].as_array().map(Vec::len));

    let steps = String::from_utf8(sandbox.read("steps-3.toml")).unwrap();
    sandbox.write("steps-3.toml", steps.replace("Seen.", "Not seen."));
    let command: Vec<String> = serde_json::from_value(runs["bisect-size-steps"]["command"].clone()).unwrap();
    Ran::of(sandbox.command("").args(&command[1..]).args(["--resume", "bisect-size-steps"])).fails(2, "had another");
}
