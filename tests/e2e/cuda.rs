//! The CUDA backend: the real binary and kernel source, on the stand-ins of tests/gpu for the driver and cuBLAS.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use ndarray::Array2;
use serde_json::json;

use crate::support::checkpoint::Tiny;
use crate::support::gguf::{BF16, F32, Gguf, Q8_0};
use crate::support::recording::Recorded;
use crate::support::server::patterns;
use crate::support::{FAMILIES, Ran, Sandbox, fixture, named, number, oracle, recording, root, text};

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("stand-ins");
    Ran::of(Command::new(root().join("tests/gpu/stand_ins/build")).arg(&folder)).exits(0);
    folder
});

/// `settings` are words of `NAME=VALUE`, each for a variable `STAND_IN_NAME`. With `cublas`, the loader finds those.
fn pretending(command: &mut Command, settings: &str, cublas: &[&str]) -> Ran {
    let folders = ["driver"].iter().chain(cublas).map(|folder| BUILT.join(folder));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
    let variables = settings.split_whitespace().map(|word| word.split_once('=').unwrap());
    Ran::of(command.envs(variables.map(|(name, value)| (format!("STAND_IN_{name}"), value))))
}

fn gpu_script(name: &str) -> Command {
    let mut command = Command::new(std::env::var_os("VDIAG_TEST_PYTHON").unwrap());
    command.arg("-B").arg(root().join("tests/gpu").join(name));
    command
}

fn on_gpu(sandbox: &Sandbox, settings: &str, line: &str) -> Ran {
    pretending(&mut sandbox.command(line), settings, &["12"])
}

/// The lines of the stand-ins' log that start with `word`, without it.
fn logged(sandbox: &Sandbox, word: &str) -> Vec<String> {
    let log = String::from_utf8(sandbox.read("log")).unwrap();
    log.lines().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
}

#[test]
fn without_a_gpu_auto_says_why_and_cuda_is_not_tested() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("activations a.png -m qwen").exits(0);
    let reason = ran.stderr.lines().find_map(|line| line.strip_prefix("Using the CPU, since ")).unwrap();
    assert!(reason.starts_with("no NVIDIA driver") || reason.starts_with("there is no GPU"), "{reason}");
    sandbox.run("activations a.png -m qwen --device cuda").fails(125, reason);
    sandbox.run("doctor").exits(0).says("GPU not usable").says("features:");
    sandbox.run("doctor --device cuda").exits(125).says(reason);
    assert!(!sandbox.run("activations a.png -m qwen --emulate ada").exits(0).stderr.contains("Using"));
    for options in ["--exact --device cuda:1", "--emulate ada --cublas x", "--device cpu --cublas x"] {
        sandbox.run(&format!("activations a.png -m qwen {options}")).fails(2, "cannot go with");
    }

    sandbox.write("matrix.toml", "images.suspect = 'a.png'\ntower = { model = 'qwen', device = 'cuda' }");
    let result = sandbox.run("matrix matrix.toml --json").exits(125).json();
    assert!(patterns(&result) == ["---"] && result["cells"][0]["steps"][0]["reason"] == reason, "{result:#}");
}

#[test]
#[ignore = "needs g++ and Python"]
fn slow_every_tower_engine_and_lane_matches_the_cpu() {
    // The first GPU has no bf16 and no pools.
    for settings in ["CARDS=7.0 NO_POOLS=1 DRIVER=12000", "CARDS=9.0"] {
        let ran =
            pretending(gpu_script("towers.py").arg(env!("CARGO_BIN_EXE_vdiag")), settings, &["12", "13"]).exits(0);
        let passed = ran.stdout.lines().filter(|line| line.starts_with("ok ")).count();
        assert_eq!(passed, FAMILIES.len() + 5, "{}", ran.stdout);
    }
}

/// The mock's recording shows that the file is read rightly. Those in the fixtures are from real GPUs.
#[test]
#[ignore = "needs g++ and Python"]
fn slow_recorded_sums_keep_to_the_bound_and_overflow_where_every_order_must() {
    let sandbox = Sandbox::new();
    let mut command = gpu_script("record.py");
    command.arg(sandbox.path("sums.safetensors")).args(["--patches", "256", "--cublas"]);
    pretending(command.arg(BUILT.join("13/libcublas.so.13")), "CARDS=9.0", &[]).exits(0);
    let gpus = fixture("gpu").read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    for folder in gpus.chain([sandbox.path("")]) {
        recording::read(&folder.join("sums.safetensors")).iter().for_each(Recorded::assert_keeps_to_the_bound);
    }
}

#[test]
fn the_emulator_gives_every_bit_of_an_h200s_sums_in_the_order_that_cublas_chose() {
    let products = recording::read(&fixture("gpu/nvidia-h200/sums.safetensors"));
    assert_eq!(products.len(), 18);
    let (mut in_its_own_order, mut other_verdicts) = (0, 0);
    for product in products {
        let are_alike =
            |ours: &Array2<f32>| ours.iter().zip(&product.sums).all(|(a, b)| a == b || a.is_nan() && b.is_nan());
        // cuBLAS's log names a split in three for these.
        let parts = if ["1024x3420x1280", "3888x3420x1280"].contains(&product.shape.as_str()) { 3 } else { 1 };
        assert!(are_alike(&product.emulated_in_parts(parts)), "{}", product.shape);
        let ours = product.emulated();
        in_its_own_order += usize::from(are_alike(&ours));
        other_verdicts += ours.iter().zip(&product.sums).filter(|(a, b)| a.is_finite() != b.is_finite()).count();
    }
    assert_eq!((in_its_own_order, other_verdicts), (12, 895), "docs/reference/arithmetic.md has these figures");
}

#[test]
#[ignore = "needs g++"]
fn weight_gemms_are_called_as_ggml_calls_them() {
    let sandbox = Sandbox::new();
    let line = "activations a.png -m qwen --compute f16,f16-acc32,bf16,tf32,f32 --json";
    let ran = on_gpu(&sandbox, "LOG=log", line).exits(0);
    let down: Vec<String> =
        logged(&sandbox, "gemm TN m=32 n=24 k=68 lda=68 ldb=68 ldc=32").into_iter().take(5).collect();
    let expected = [
        "types=0,0,0 compute=69 math=0 algorithm=-1 batch=1",
        "types=0,0,0 compute=77 math=3 algorithm=-1 batch=1",
        "types=14,14,0 compute=68 math=3 algorithm=99 batch=1",
        "types=2,2,2 compute=64 math=3 algorithm=99 batch=1",
        "types=2,2,0 compute=68 math=3 algorithm=99 batch=1",
    ];
    assert_eq!((down, logged(&sandbox, "leaked")), (expected.map(String::from).to_vec(), vec!["0".to_owned()]));

    assert!(ran.stderr.contains("Using cuda:0, Stand-in, not a GPU, which passed its self-test"));
    let result = ran.json();
    assert!(result["device"]["emulates"].is_null() && result["device"]["gpu"]["architecture"] == "ampere");
    assert!(result["command"].to_string().ends_with(r#""--device","cuda:0"]"#), "{}", result["command"]);
}

#[test]
#[ignore = "needs g++"]
fn the_gpu_decides_the_engines_arithmetic_and_what_it_lacks_is_labelled() {
    let sandbox = Sandbox::new();
    let types = [("ffn_up", F32), ("ffn_down", BF16), ("attn_v", Q8_0)];
    let store = |file: Gguf, (name, stored): &(&str, u32)| file.storing(&format!("v.blk.0.{name}.weight"), *stored);
    sandbox.write("mixed.gguf", types.iter().fold(Gguf::mmproj(&Tiny::qwen()), store).bytes());
    for (gpu, expected) in [
        ("7.0", ["f16-acc32", "f32", "bf16", "f16-acc32"]),
        ("7.5", ["f16", "f32", "bf16", "f32"]),
        ("12.0", ["f16", "tf32", "bf16", "f32"]),
    ] {
        let ran =
            on_gpu(&sandbox, &format!("CARDS={gpu}"), "activations a.png -m mixed.gguf --compute f16 -o out").exits(0);
        assert_eq!(ran.says("Measured on Stand-in").stdout.contains("This GPU has no bf16 arithmetic"), gpu != "12.0");
        let gemms =
            crate::support::read_json(sandbox.path("out/result.json"))["images"][0]["lanes"]["f16"]["gemms"].take();
        let arithmetic = ["attn.q", "mlp.up", "mlp.down", "attn.v"]
            .map(|gemm| &named(&gemms, &format!("blocks.0.{gemm}"))["compute"]);
        assert_eq!(json!(arithmetic), json!(expected), "{gpu}");
    }
}

#[test]
#[ignore = "needs g++"]
fn a_partial_sum_is_reported_as_cublas_found_it() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::qwen());
    // Each output of the last GEMM rises to 128,000 in the first half of k, and returns to 0.
    tiny.tensor("visual.merger.mlp.0.weight").fill(0.0);
    tiny.tensor("visual.merger.mlp.0.bias").fill(50.0);
    tiny.matrix("visual.merger.mlp.2.weight")
        .indexed_iter_mut()
        .for_each(|((_, k), w)| *w = if k < 64 { 40.0 } else { -40.0 });
    tiny.save(&sandbox, "model");
    let line = "activations a.png -m model --device cuda";
    let first = on_gpu(&sandbox, "", &format!("{line} --json")).exits(1).json()["images"][0]["first_overflow"].take();
    assert_eq!(first["size"], 128_000.0, "the size is the sum's, not its bound's");
    on_gpu(&sandbox, "", line)
        .exits(1)
        .says("A partial sum overflowed inside cuBLAS")
        .says("No order takes it past 129,");
    // Its two halves reach 64,000 each.
    let split = on_gpu(&sandbox, "FAULT=split-k", line).exits(0);
    split.says("MARGINAL").says("In cuBLAS's order").says("another order could take a partial sum as far as 129,");
}

#[test]
#[ignore = "needs g++"]
fn each_failure_has_its_own_message() {
    let sandbox = Sandbox::new();
    for (settings, cublas, words) in [
        ("FAULT=stub", "12", "no NVIDIA driver was found (only the toolkit's stub"),
        ("DRIVER=11080", "12", "the NVIDIA driver is for CUDA 11.8"),
        ("CARDS=", "12", "there is no GPU cuda:0: the driver shows 0"),
        ("CARDS=6.1", "12", "compute capability 6.1"),
        ("MEMORY=100000", "12", "out of memory"),
        ("FAULT=zero-gemm", "12", "failed its self-test, so its results cannot be trusted (f16 GEMM"),
        ("FAULT=tf32-always", "12", "f32 GEMM"),
        ("", "11", "no usable cuBLAS 12 or 13 was found (not on the library path"),
        ("CARDS=7.0", "13", "no usable cuBLAS"),
    ] {
        let run = |device: &str| {
            pretending(&mut sandbox.command(&format!("activations a.png -m qwen {device}")), settings, &[cublas])
        };
        run("--device cuda").fails(125, words);
        let auto = run("").exits(0).says("Emulated on the CPU");
        assert!(auto.stderr.starts_with("Using the CPU, since") && auto.stderr.contains(words), "{}", auto.stderr);
    }
    on_gpu(&sandbox, "", "activations a.png -m qwen --device cuda:1").fails(125, "no GPU cuda:1: the driver shows 1");
    assert!(on_gpu(&sandbox, "CARDS=6.1,8.9", "activations a.png -m qwen").exits(0).stderr.contains("Using cuda:1"));

    // The self-test fits, and the image does not.
    let ran = on_gpu(&sandbox, "MEMORY=4000000", "activations page.png -m qwen").exits(125);
    assert!(
        ran.stderr.contains("passed its self-test") && ran.stderr.contains("error: the GPU is out of memory"),
        "{ran:?}"
    );
}

#[test]
#[ignore = "needs g++"]
fn a_toolkits_stub_does_not_hide_the_driver() {
    let sandbox = Sandbox::new();
    pretending(&mut sandbox.command("activations a.png -m qwen --device cuda"), "", &["stubs", "12"]).exits(0);
}

#[test]
#[ignore = "needs g++"]
fn beside_a_server_all_memory_goes_back_after_each_image() {
    let sandbox = Sandbox::new();
    let matrix = "sequence = 'once'\nimages.suspect = 'page.png'\ntower = { model = 'qwen', device = 'cuda' }\n\
                  server = { start = ['cp', 'log', 'log-at-the-start'], url = 'http://127.0.0.1:{port}' }";
    sandbox.write("matrix.toml", matrix);
    on_gpu(&sandbox, "LOG=log", "matrix matrix.toml");
    sandbox.write("log", sandbox.read("log-at-the-start"));
    let [from, to] = ["trimmed-from", "trimmed-to"].map(|word| logged(&sandbox, word).pop().unwrap());
    assert!(from.parse::<u64>().unwrap() > 4_000_000 && to == "0", "from {from} to {to}");
}

#[test]
#[ignore = "needs g++"]
fn cublas_is_found_wherever_people_have_it() {
    let sandbox = Sandbox::new();
    let install = |folder: &str, major: &str, ending: &str| {
        for library in ["cublas", "cublasLt"].map(|name| format!("lib{name}.so.{major}")) {
            sandbox.write(
                &format!("{folder}/{library}{ending}"),
                std::fs::read(BUILT.join(major).join(&library)).unwrap(),
            );
        }
    };
    install("toolkit/lib64", "12", "");
    install("venv/lib/python3.12/site-packages/nvidia/cublas/lib", "12", "");
    install("conda/lib/python3.13/site-packages/nvidia/cu13/lib", "13", "");
    install("ollama/lib/ollama/cuda_v12", "12", ".8.4.1");
    install("ollama/lib/ollama/cuda_v13", "13", ".1.0.3");
    install("both/lib/python3.13/site-packages/nvidia/cu13/lib", "13", "");
    install("both/lib/python3.13/site-packages/nvidia/cublas/lib", "12", "");
    install("old", "11", "");
    ["ollama/bin/ollama", "venv/bin/python3"].iter().for_each(|program| sandbox.write(program, ""));
    let run = |(variable, folder): (&str, &str), settings: &str, flags: &str| {
        let mut command =
            sandbox.command(&format!("activations a.png -m qwen --compute f32 --device cuda --json {flags}"));
        pretending(command.env(variable, sandbox.path(folder)), settings, &[])
    };
    for (variable, settings, flags, found) in [
        (("CUDA_HOME", "toolkit"), "", "", "toolkit/lib64/libcublas.so.12"),
        (("PATH", "venv/bin"), "", "", "nvidia/cublas/lib/libcublas.so.12"),
        (("CONDA_PREFIX", "conda"), "", "", "nvidia/cu13/lib/libcublas.so.13"),
        (("PATH", "ollama/bin"), "", "", "cuda_v13/libcublas.so.13.1.0.3"),
        (("VIRTUAL_ENV", "both"), "", "", "nvidia/cu13/lib/libcublas.so.13"),
        (("VIRTUAL_ENV", "both"), "FAULT=13-refuses", "", "nvidia/cublas/lib/libcublas.so.12"),
        (("PATH", "ollama/bin"), "DRIVER=12040", "", "cuda_v12/libcublas.so.12.8.4.1"),
        (("CUDA_HOME", "toolkit"), "", "--cublas ollama/lib/ollama/cuda_v12", "cuda_v12/libcublas.so.12.8.4.1"),
        (
            ("CUDA_HOME", "toolkit"),
            "",
            "--cublas ollama/lib/ollama/cuda_v13/libcublas.so.13.1.0.3",
            "libcublas.so.13.1.0.3",
        ),
    ] {
        let gpu = run(variable, settings, flags).exits(0).json()["device"]["gpu"].take();
        assert!(gpu["cublas_path"].as_str().unwrap().ends_with(found), "{gpu}");
        assert!(found.contains(&format!("so.{}", &gpu["cublas"].as_str().unwrap()[..2])), "{gpu}");
    }
    for (settings, path, words) in [
        ("", "nowhere", "there is none at nowhere"),
        ("FAULT=13-refuses", "ollama/lib/ollama/cuda_v13", "libcublas.so.13.1.0.3: cublasGemm"),
        ("", "a.png", "invalid ELF header"),
        ("", "toolkit/lib64/libcublasLt.so.12", "cublasGetProperty"),
        ("", "old/libcublas.so.11", "libcublasLt.so.11"),
        ("DRIVER=12040", "ollama/lib/ollama/cuda_v13", "version 13.1.2, which needs driver 580"),
    ] {
        run(("CUDA_HOME", "toolkit"), settings, &format!("--cublas {path}")).fails(125, words);
    }
}

#[test]
#[ignore = "needs g++"]
fn doctor_tests_each_gpu_and_only_observes_what_cublas_does_not_promise() {
    let sandbox = Sandbox::new();
    let ran = on_gpu(&sandbox, "CARDS=7.5,6.1", "doctor").exits(0).says("cuda:0 Stand-in, not a GPU, turing (7.5)");
    ran.says("cuBLAS 12.1.2")
        .says("no bf16")
        .says("a partial sum overflows")
        .says("after every 8 products")
        .says("not usable: Stand-in");

    let gpu = on_gpu(&sandbox, "FAULT=wide-sums", "doctor --json").exits(0).json()["cards"][0].take();
    let (trials, observed) = (gpu["trials"].as_array().unwrap(), &gpu["observations"]);
    assert!(trials.len() > 40 && trials.iter().all(|trial| trial["failure"].is_null()), "{gpu:#}");
    assert!(
        observed["partial_sum_overflows"] == false
            && ["equal_to_emulator", "equal_where_aligned"]
                .iter()
                .all(|key| number(&observed[key]) < number(&observed["compared"]) / 2.0)
    );
    on_gpu(&sandbox, "FAULT=zero-gemm", "doctor").exits(1).says("FAILED f16 GEMM: value 0 is 0e0");
}

#[test]
#[ignore = "needs g++"]
fn a_matrix_can_run_its_tower_on_the_gpu() {
    let sandbox = Sandbox::new();
    let tower = "model = 'qwen', device = '{device}', scale = 'blocks.1.mlp.down=30000'";
    sandbox.write(
        "matrix.toml",
        format!("sequence = 'once'\nimages.suspect = 'a.png'\naxes.device = ['cpu', 'cuda']\ntower = {{ {tower} }}"),
    );
    let ran = on_gpu(&sandbox, "", "matrix matrix.toml -o out").exits(1);
    ran.says("ran on Stand-in, not a GPU (ampere) with cuBLAS 12.1.2 and emulated ampere hardware");
    assert_eq!(patterns(&crate::support::read_json(sandbox.path("out/result.json"))), ["X", "X"]);
}

#[test]
#[ignore = "needs g++"]
fn weights_stay_on_the_gpu_between_images_unless_an_image_needs_the_room() {
    let run = |settings: &str, line: &str| {
        let sandbox = Sandbox::new();
        let line = format!("activations {line} -m qwen --compute f16 --device cuda --json");
        let mut images = on_gpu(&sandbox, &format!("LOG=log {settings}"), &line).exits(0).json()["images"].take();
        images.as_array_mut().unwrap().iter_mut().for_each(|image| image["lanes"]["f16"]["seconds"] = json!(0));
        let [uploaded, peak, leaked] =
            ["uploaded", "peak", "leaked"].map(|word| logged(&sandbox, word)[0].parse::<u64>().unwrap());
        assert_eq!(leaked, 0);
        (images, uploaded, peak)
    };
    let (expected, always_uploaded, peak) = run("", "a.png a.png page.png --weight-cache 0");
    let (images, uploaded, larger_peak) = run("", "a.png a.png page.png");
    assert!(images == expected && larger_peak > peak);
    let weights = crate::support::fixture("tiny/qwen2_5_vl/model.safetensors").metadata().unwrap().len();
    assert!(always_uploaded - uploaded > weights, "{always_uploaded} against {uploaded}");
    // The last image fits only once the weights are gone.
    assert!(run(&format!("MEMORY={peak}"), "a.png a.png page.png").0 == expected);
}

#[test]
#[ignore = "needs g++ and Python with transformers"]
fn slow_qwen_3b_at_1350x1800_fits_a_small_gpu_and_only_meters_come_back() {
    let sandbox = Sandbox::new();
    // Memory does not depend on the depth. Block 7 has full attention.
    oracle("qwen_3b.py", &[text(&sandbox.path("3b")), "--depth", "8"]);
    let ran = on_gpu(
        &sandbox,
        "MEMORY=2000000000 SKIP_WORK=10000000 LOG=log",
        "activations checks.png -m 3b --device cuda --json",
    );
    assert_eq!(ran.exits(0).json()["images"][0]["patches"], 12_288);
    assert_eq!(logged(&sandbox, "gemm TN m=1280 n=12288 k=3420").len(), 8 * 3, "no GEMM may be cut into chunks");
    let [peak, copied] = ["peak", "copied-back"].map(|word| logged(&sandbox, word)[0].parse::<f64>().unwrap());
    println!(
        "{:.2} GB on the GPU, {:.0} MB copied back, {} GEMM calls",
        peak / 1e9,
        copied / 1e6,
        logged(&sandbox, "gemm").len()
    );
    // One block's output in each lane would be 1.5 GB.
    assert!(peak > 5e8 && copied < 2e8);
}
