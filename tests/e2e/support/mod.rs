//! What the end-to-end tests share.

pub mod checkpoint;
pub mod gguf;
pub mod guarded;
pub mod hub;
pub mod pdf;
#[cfg(target_os = "linux")]
pub mod recording;
pub mod routes;
pub mod server;
pub mod signals;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "most of it is for the rig"))]
pub mod traced;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub const SMOLVLM: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";

const NEEDED_BY_WINDOWS: [&str; 6] = ["SystemRoot", "ComSpec", "PATHEXT", "ProgramData", "TEMP", "TMP"];
/// The variable that names the user's folder.
pub const HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };

pub const FAMILIES: [&str; 12] = [
    "qwen2_vl",
    "qwen2_5_vl",
    "qwen3_vl",
    "qwen3_5",
    "gemma3",
    "gemma4",
    "gemma4_unified",
    "glm4v",
    "glm_ocr",
    "paddleocr_vl",
    "idefics3",
    "llava",
];

pub fn root() -> PathBuf {
    std::path::absolute(Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()).unwrap()
}

pub fn fixture(path: &str) -> PathBuf {
    root().join("tests/fixtures").join(path)
}

/// What matrices/rig/prepare has built.
pub fn rig(path: &str) -> PathBuf {
    root().join("matrices/rig/built").join(path)
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Runs a script of tests/oracle and returns what it prints.
pub fn oracle(script: &str, args: &[&str]) -> String {
    let python = std::env::var_os("VDIAG_TEST_PYTHON").expect("VDIAG_TEST_PYTHON must name a Python with transformers");
    let output = Command::new(python).arg(root().join("tests/oracle").join(script)).args(args).output().unwrap();
    assert!(output.status.success(), "{script} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// A folder to run vdiag in. It holds `a.png`, the sample images, and the tiny checkpoints `qwen` and `smol`.
pub struct Sandbox {
    folder: TempDir,
    online: bool,
    /// The vdiag that it runs.
    pub program: PathBuf,
}

impl Sandbox {
    /// vdiag sees an empty cache, no network and none of the user's settings.
    pub fn new() -> Self {
        let program = env!("CARGO_BIN_EXE_vdiag").into();
        let sandbox = Self { folder: tempfile::tempdir().unwrap(), online: false, program };
        std::fs::copy(fixture("pillow/rgb.png"), sandbox.path("a.png")).unwrap();
        let folders = [
            (fixture("tiny/qwen2_5_vl"), "qwen"),
            (fixture("tiny/idefics3"), "smol"),
            (root().join("probes/images"), ""),
        ];
        for (from, to) in folders {
            for file in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
                sandbox.write(text(&Path::new(to).join(file.file_name())), std::fs::read(file.path()).unwrap());
            }
        }
        sandbox
    }

    /// vdiag sees the user's own hub settings and cache.
    pub fn online() -> Self {
        Self { online: true, ..Self::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// vdiag with the words of `line` as its arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(self.folder.path()).args(line.split_whitespace());
        if !self.online {
            command.env_clear().env("HF_HOME", self.path("hf")).env("HF_HUB_OFFLINE", "1");
            command.envs(
                NEEDED_BY_WINDOWS
                    .iter()
                    .filter_map(|name| Some((name, std::env::var_os(name).filter(|_| cfg!(windows))?))),
            );
        }
        // Most tests are of the CPU backend, also on a machine with a GPU.
        command.env("OLLAMA_MODELS", self.path("store")).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    /// As [`Sandbox::command`], in a shell that first runs `limits`.
    #[cfg(unix)]
    pub fn limited(&self, limits: &str, line: &str) -> Command {
        let (inner, mut command) = (self.command(line), Command::new("/bin/sh"));
        command.args(["-c", &format!("{limits}; exec \"$@\""), "sh"]).arg(inner.get_program()).args(inner.get_args());
        let variables = inner.get_envs().filter_map(|(name, value)| Some((name, value?)));
        command.current_dir(self.folder.path()).env_clear().envs(variables);
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    /// The first image of the result of `vdiag activations LINE`, which must exit with `status`.
    pub fn measure(&self, line: &str, status: i32) -> Value {
        self.run(&format!("activations {line} --json")).exits(status).json()["images"][0].take()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{:.3000}", self.stderr, self.stdout);
        self
    }

    /// Checks that standard output holds `words`, however its lines are wrapped and padded.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let flowing = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(flowing.contains(words), "{words:?} is not in:\n{}", self.stdout);
        self
    }

    /// The same for standard error.
    #[track_caller]
    pub fn notes(self, words: &str) -> Self {
        let flowing = self.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(flowing.contains(words), "{words:?} is not in:\n{}", self.stderr);
        self
    }

    /// Checks for one line of error that holds `words`, and no result.
    #[track_caller]
    pub fn fails(self, status: i32, words: &str) -> Self {
        let errors: Vec<&str> = self.stderr.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(errors.len() == 1 && errors[0].contains(words), "{words:?} is not the error in:\n{}", self.stderr);
        assert_eq!(self.stdout, "");
        self.exits(status)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// The entry called `name` in a list of stages or GEMMs.
#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry["name"] == name || entry["gemm"] == name).unwrap()
}

/// A finite number. The words for the others fail.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a finite number"))
}

/// Each of the f32 lane's stages must be within 0.1% of the peak that transformers found.
#[track_caller]
pub fn assert_peaks_match(image: &Value, expected: &Value) {
    assert_eq!(image["tokens"], expected["tokens"], "{}", expected["purpose"]);
    let (stages, peaks) = (&image["lanes"]["f32"]["stages"], expected["stages"].as_object().unwrap());
    assert_eq!(stages.as_array().unwrap().len(), peaks.len() + 1, "only patch_embed has no hook");
    let mut worst = 0f64;
    for (name, want) in peaks {
        let error = (number(&named(stages, name)["max_abs"]) / number(want) - 1.0).abs();
        assert!(error < 1e-3, "{name} is off by {error:e} for {}", expected["purpose"]);
        worst = worst.max(error);
    }
    println!("{} peaks, the worst off by {worst:.1e}", peaks.len());
}

/// Runs `model` on the cases of the tiny checkpoint in `folder`, and returns them.
#[track_caller]
pub fn assert_cases_match(sandbox: &Sandbox, folder: &Path, model: &str) -> Vec<Value> {
    // A GGUF file does not hold the checkpoint's limits on the area.
    let settings = read_json(folder.join("preprocessor_config.json"));
    let frames = if settings["image_processor_type"].to_string().contains("Glm") { 2 } else { 1 };
    let limits = [
        ("min_pixels", "/size/shortest_edge"),
        ("max_pixels", "/size/longest_edge"),
        ("max_tokens", "/max_soft_tokens"),
    ];
    let limit = |(key, place): &(&str, &str)| {
        Some(format!(
            "pixels.{key} = {}
",
            settings.pointer(place)?.as_u64()? / frames
        ))
    };
    sandbox.write(
        "limits.toml",
        limits.iter().filter_map(limit).collect::<String>() + "about = 'The limits of the checkpoint'",
    );
    let engine = if Path::new(model).is_dir() { "reference" } else { "limits.toml" };

    let cases: Vec<Value> = serde_json::from_value(read_json(folder.join("expected.json"))).unwrap();
    for case in &cases {
        sandbox.run(&format!("pattern enlarge a.png --size {} -o case.png", case["size"].as_str().unwrap())).exits(0);
        let flags: Vec<String> = serde_json::from_value(case["flags"].clone()).unwrap();
        let mut command = sandbox.command("activations case.png --json");
        let result = Ran::of(command.args(flags).args(["--model", model, "--engine", engine])).exits(0).json();
        assert_eq!(result["model"]["unused_tensors"], serde_json::json!([]));
        assert_peaks_match(&result["images"][0], case);
    }
    cases
}

/// `text` with this system's separator in place of each slash.
pub fn native(text: &str) -> String {
    text.replace('/', std::path::MAIN_SEPARATOR_STR)
}
