//! The engines' profiles against running builds.

use std::path::{Path, PathBuf};
use std::process::Command;

use ndarray::{ArrayView2, Axis};
use serde_json::{Value, json};
use vdiag_checkpoint::Hub;
use vdiag_image::ImageFile;
use vdiag_record::Architecture;
use vdiag_tower::{Backend, Compute, Cpu, Engine, Model, Options};

use crate::support::checkpoint::Tiny;
use crate::support::server::patterns;
use crate::support::{FAMILIES, Ran, Sandbox, assert_cases_match, fixture, named, number, oracle, rig, root, text};

/// A build of `llama-mtmd-cli`, and the profile for it.
struct Build {
    program: PathBuf,
    engine: String,
    variables: Vec<(&'static str, &'static str)>,
}

impl Build {
    /// Two variables name another than the rig's.
    fn usual() -> Self {
        match std::env::var_os("VDIAG_TEST_MTMD_CLI").zip(std::env::var("VDIAG_TEST_MTMD_ENGINE").ok()) {
            Some((program, engine)) => Self { program: program.into(), engine, variables: Vec::new() },
            // Without BLAS, the rig's build is very slow.
            None => Self::of_the_rig("llama.cpp", "llama.cpp-b9222", &[("MTMD_BACKEND_DEVICE", "BLAS")]),
        }
    }

    fn of_the_rig(folder: &str, engine: &str, variables: &[(&'static str, &'static str)]) -> Self {
        Self { program: rig(folder).join("bin/llama-mtmd-cli"), engine: engine.into(), variables: variables.into() }
    }
}

/// What llama.cpp prints of one tile's output.
struct Printed {
    width: usize,
    tokens: usize,
    first_values: Vec<f32>,
    /// The mean, the deviation, the least and the greatest.
    statistics: Vec<f32>,
}

fn printed_by_llama_cpp(build: &Build, [text_model, mmproj]: &[PathBuf; 2], image: &Path) -> Vec<Printed> {
    let mut command = Command::new(&build.program);
    command.arg("-m").arg(text_model).arg("--mmproj").arg(mmproj).arg("--image").arg(image);
    command.args(
        "-p hi -n 1 --chat-template vicuna --no-warmup -fa off -lv 4 --no-log-prefix --no-log-timestamps".split(' '),
    );
    command.envs(build.variables.clone());
    command.env("MTMD_DEBUG_EMBEDDINGS", "1");
    // It can exit before its logging thread has written everything.
    let mut logs = (0..10).map(|_| String::from_utf8_lossy(&command.output().unwrap().stderr).into_owned());
    let log = logs.find(|log| log.contains("prompt eval time")).expect("llama.cpp must get through the prompt");
    let read = |part: &str| {
        let numbers = |after: &str, count: usize| -> Vec<f32> {
            let words = part.split_once(after).unwrap().1.split([' ', ',', '=', '\n', ']']);
            words.filter_map(|word| word.parse().ok()).take(count).collect()
        };
        let shape = numbers("Shape: [", 2);
        let (first_values, statistics) = (numbers("(first 16 values):", 16), numbers("Stats:", 4));
        Printed { width: shape[0] as usize, tokens: shape[1] as usize, first_values, statistics }
    };
    let printed: Vec<Printed> = log.split("=== MTMD_DEBUG_EMBEDDINGS ===").skip(1).map(read).collect();
    assert!(!printed.is_empty(), "{log}");
    printed
}

/// The largest difference between what llama.cpp printed and the f32 lane under `engine`, in deviations.
fn distance(printed: &[Printed], mmproj: &Path, image: &Path, engine: &str) -> f32 {
    distance_in((Compute::F32, Architecture::X86), printed, mmproj, image, engine)
}

fn distance_in(
    (lane, hardware): (Compute, Architecture),
    printed: &[Printed],
    mmproj: &Path,
    image: &Path,
    engine: &str,
) -> f32 {
    let tower = Model::find(text(mmproj), &Hub::from_env()).unwrap().load(&mut |_, _| {}).unwrap();
    let (cpu, mut options) = (Cpu::new(hardware, false), Options::default());
    (options.lanes, options.engine) = (vec![lane], Some(Engine::find(engine).unwrap()));
    let pixels = tower.model().decode(&ImageFile::read(image).unwrap(), &options).unwrap();
    let run = tower.run(&cpu, &pixels, &options, &mut |_| {}).unwrap();
    let output = cpu.download(&run.outputs[0].1).unwrap();
    if output.nrows() != printed.iter().map(|tile| tile.tokens).sum::<usize>() {
        return f32::INFINITY;
    }
    let fed = run.image.lanes[lane.name()]
        .stages
        .iter()
        .filter(|stage| stage.name.ends_with("deepstack") || stage.name == "output");
    let peak = fed.map(|stage| stage.max_abs.0).fold(0.0, f32::max);
    let apart = |real: &Printed, ours: ArrayView2<f32>| {
        let [_, deviation, least, greatest] = real.statistics[..] else { unreachable!() };
        let statistics =
            [ours.mean().unwrap(), ours.std(0.0), ours.fold(0f32, |a, &b| a.min(b)), ours.fold(0f32, |a, &b| a.max(b))];
        let mut pairs = Vec::from_iter(real.first_values.iter().copied().zip(ours.row(0).iter().copied()));
        // llama.cpp puts the deepstack outputs into the same rows.
        match real.width == ours.ncols() {
            true => pairs.extend(real.statistics.iter().copied().zip(statistics)),
            false => pairs.push((greatest.max(-least), peak)),
        }
        pairs.iter().map(|(real, ours)| (real - ours).abs() / deviation).max_by(f32::total_cmp).unwrap()
    };
    // Versions differ in whether the overview comes first.
    let tiles = || output.axis_chunks_iter(Axis(0), printed[0].tokens);
    let nearest = |real: &Printed| tiles().map(|ours| apart(real, ours)).min_by(f32::total_cmp).unwrap();
    printed.iter().map(nearest).max_by(f32::total_cmp).unwrap()
}

/// The profile must fit the real output, and far better than the checkpoint's own preprocessing does.
fn assert_fits_llama_cpp(build: &Build, sandbox: &Sandbox, files: &[PathBuf; 2], images: &[&str]) {
    for image in images.iter().map(|image| sandbox.path(image)) {
        let printed = printed_by_llama_cpp(build, files, &image);
        let [ours, other] = [&build.engine, "reference"].map(|engine| distance(&printed, &files[1], &image, engine));
        println!(
            "{} tiles of {:?}: off by {ours:.1e}, with other pixels by {other:.1e}",
            printed.len(),
            image.file_name().unwrap()
        );
        assert!(ours < 0.01, "{files:?} on {image:?}");
        assert!(other > 0.05 || build.engine != "llama.cpp-b9222", "{files:?} on {image:?} shows nothing");
    }
}

fn with_awkward_images() -> Sandbox {
    let sandbox = Sandbox::online();
    sandbox.run("pattern noise --cell 3 --size 322x157 -o wide.png").exits(0);
    sandbox.run("pattern noise --cell 5 --size 501x733 --seed 1 -o tall.png").exits(0);
    sandbox.write("alpha.png", std::fs::read(fixture("pillow/rgba.png")).unwrap());
    sandbox
}

/// Each of `cases` is a family and the flags of to_gguf.py.
fn assert_families_fit(build: &Build, cases: &[&str]) {
    let sandbox = with_awkward_images();
    for case in cases {
        println!("{case}");
        let words: Vec<&str> = case.split(' ').collect();
        let [source, out] = [fixture("tiny").join(words[0]), sandbox.path("converted")];
        oracle("to_gguf.py", &[&[text(&source), text(&out)], &words[1..]].concat());
        let files = ["text.gguf", "mmproj.gguf"].map(|file| out.join(file));
        assert_fits_llama_cpp(build, &sandbox, &files, &["wide.png", "tall.png", "alpha.png"]);
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare and Python with gguf"]
fn slow_every_family_gives_the_output_of_llama_cpp() {
    let mut cases = FAMILIES.to_vec();
    cases.retain(|&family| family != "gemma4_unified");
    cases.push("gemma4 --layer-scales --unnamed-activation");
    assert_families_fit(&Build::usual(), &cases);
}

#[test]
#[ignore = "needs matrices/rig/build-llama.cpp and Python with gguf"]
fn slow_every_family_gives_the_output_of_llama_cpp_1_0() {
    let quirks = ["gemma4 --layer-scales --unnamed-activation", "qwen2_5_vl --limits 60000 200000"];
    assert_families_fit(&Build::of_the_rig("llama.cpp-1.0", "llama.cpp-1.0", &[]), &[&FAMILIES[..], &quirks].concat());
}

#[test]
#[ignore = "needs matrices/rig/prepare, lavapipe and Python with gguf"]
fn slow_vulkan_clamps_the_same_sums_on_lavapipe() {
    let sandbox = with_awkward_images();
    // Only the largest outputs of the last GEMM overflow, so the order of the sums hardly matters.
    let plain = sandbox.measure("wide.png -m qwen -e llama.cpp-b9222 --compute f32", 0);
    let peak = number(&named(&plain["lanes"]["f32"]["gemms"], "projector.1")["output_max"]);
    Tiny::scaled(&[("merger.mlp.2.weight", (1.2 * 65_504.0 / peak) as f32)]).save(&sandbox, "hot");
    oracle("to_gguf.py", &[text(&sandbox.path("hot")), text(&sandbox.path("hot")), "--f16"]);
    let (files, image) =
        (["hot/text.gguf", "hot/mmproj.gguf"].map(|file| sandbox.path(file)), sandbox.path("wide.png"));
    let on_lavapipe = [("MTMD_BACKEND_DEVICE", "Vulkan0"), ("GGML_VK_VISIBLE_DEVICES", "0")];
    // Clamped, and then with the setting that vdiag advises.
    for (setting, is_clamped) in [(None, true), (Some(("GGML_VK_DISABLE_F16", "1")), false)] {
        let build = Build::of_the_rig(
            "llama.cpp",
            "llama.cpp-b9222",
            &on_lavapipe.into_iter().chain(setting).collect::<Vec<_>>(),
        );
        let printed = printed_by_llama_cpp(&build, &files, &image);
        let [clamped, exact] = [Compute::F16, Compute::F32]
            .map(|lane| distance_in((lane, Architecture::Vulkan), &printed, &files[1], &image, &build.engine));
        println!("off the clamped lane by {clamped:.1e}, and off f32 by {exact:.1e}");
        let (near, far) = if is_clamped { (clamped, exact) } else { (exact, clamped) };
        assert!(near < 0.05 && far > 0.25);
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_real_smolvlm_gives_the_output_of_llama_cpp() {
    let files = ["model/text-f32.gguf", "model/mmproj-f32.gguf"].map(rig);
    assert_fits_llama_cpp(&Build::usual(), &with_awkward_images(), &files, &["wide.png", "alpha.png"]);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_the_tower_predicts_which_images_garble_on_llama_server() {
    let sandbox = Sandbox::online();
    let result = Ran::of(sandbox.command("matrix --json").arg(root().join("matrices/predicted.toml"))).exits(1).json();
    for cell in result["cells"].as_array().unwrap() {
        let (observed, predicted) = (&cell["steps"][0], &cell["prediction"]["steps"][0]);
        let is_close = (number(&predicted["share"]) - 1.0).abs() < 0.02;
        assert!(predicted["reason"].as_str().unwrap().starts_with("projector.0") && cell["pattern"] != "-", "{cell:#}");
        assert!(is_close || (cell["pattern"] == "X") == (predicted["verdict"] == "overflows"), "{cell:#}");
        assert!(cell["pattern"] == "H" || observed["nan_confirmed"] == true, "{cell:#}");
    }
    let count = |letter| patterns(&result).into_iter().filter(|&pattern| pattern == letter).count();
    assert!(count("H") >= 12 && count("X") >= 8, "{:?}", patterns(&result));

    let mut command = sandbox.command("activations --engine llama.cpp-b9222 --emulate x86 --compute f16 --json");
    let result =
        Ran::of(command.arg(rig("model/checkerboard.png")).arg("-m").arg(rig("model/mmproj-f16.gguf"))).exits(1).json();
    let overflow = &result["images"][0]["first_overflow"];
    assert!(overflow["gemm"] == "projector.0" && overflow["cause"] == "input", "{overflow}");
}

/// Starts a release of Ollama on the sandbox's store, converts each of `models`, and sends `wide.png` to the first.
fn on_ollama(sandbox: &Sandbox, release: &str, models: &[&str]) -> Value {
    let program = rig(&format!("ollama-{release}/bin/ollama"));
    let setup =
        Vec::from_iter(models.iter().map(|name| json!([program, "create", name, "-f", format!("{name}/Modelfile")])));
    let matrix = format!(
        "sequence = 'once'\nimages.suspect = 'wide.png'\nrequest.max_tokens = 1\n[server]\nstart = {}\nsetup = {}\n\
         url = '127.0.0.1:{{port}}'\nmodel = '{}'\nenv = {{ OLLAMA_HOST = '127.0.0.1:{{port}}', OLLAMA_NO_CLOUD = 1 }}",
        json!([program, "serve"]),
        json!(setup),
        models[0]
    );
    sandbox.write("ollama.toml", matrix);
    sandbox.run("matrix ollama.toml --json").json()["cells"][0]["steps"][0].take()
}

#[test]
#[ignore = "needs matrices/rig/prepare and Python with transformers"]
fn slow_a_panic_that_ollama_0_7_reports_under_status_200_is_a_crash() {
    let sandbox = with_awkward_images();
    oracle("for_ollama.py", &[text(&fixture("tiny/qwen2_5_vl")), text(&sandbox.path("plain")), "--gain", "1"]);
    sandbox.run("pattern checker --size 2000x8 -o wide.png").exits(0);
    let step = on_ollama(&sandbox, "0.7.1", &["plain"]);
    assert!(
        step["outcome"] == "crash" && step["refusal"]["kind"] == "unfit" && step["reply"]["status"] == 200,
        "{step:#}"
    );
}

#[test]
#[ignore = "needs matrices/rig/prepare and Python with transformers"]
fn slow_ollamas_own_engine_overflows_at_the_predicted_peak() {
    const CONVERTED: [&str; 3] = ["qwen2_5_vl", "qwen3_vl", "gemma3"];
    let sandbox = with_awkward_images();
    let write = |family: &str, name: &str, gain: &[&str]| {
        oracle("for_ollama.py", &[&[text(&fixture("tiny").join(family)), text(&sandbox.path(name))], gain].concat())
    };
    CONVERTED.iter().for_each(|family| drop(write(family, family, &[])));
    write("qwen2_5_vl", "plain", &["--gain", "1"]);
    assert_eq!(on_ollama(&sandbox, "0.24.0", &[&["plain"], &CONVERTED[..]].concat())["outcome"], "healthy");
    for family in CONVERTED {
        assert_cases_match(&sandbox, &fixture("tiny").join(family), &format!("ollama:{family}"));
    }

    let predicted = |model: &str, engine: &str| {
        sandbox.run(&format!("activations wide.png -m ollama:{model} -e {engine} --emulate x86 --json")).json()["images"][0].take()
    };
    let peak = |engine: &str| number(&named(&predicted("plain", engine)["headroom"], "blocks.2.mlp.down")["max_abs"]);
    let plain_peak = peak("ollama-0.24");
    assert!((peak("reference") / plain_peak - 1.0).abs() > 0.05, "the pixels must matter");
    for (name, share, verdict) in [("under", 0.995, "marginal"), ("over", 1.005, "overflows")] {
        write("qwen2_5_vl", name, &["--gain", &(share * 65_504.0 / plain_peak).to_string()]);
        // Two markers go around the image, and 0.7 adds nine tokens of text.
        for (release, engine, markers) in [("0.24.0", "ollama-0.24", 2.0), ("0.7.1", "ollama-0.7", 11.0)] {
            // Only an empty store keeps what a matrix's setup creates, and the prediction reads it from there.
            std::fs::remove_dir_all(sandbox.path("store")).unwrap();
            let (observed, predicted) = (on_ollama(&sandbox, release, &[name]), predicted(name, engine));
            assert!(predicted["verdict"] == verdict && observed["outcome"] != "not-measured", "{observed:#}");
            assert_eq!(observed["outcome"] == "healthy", verdict == "marginal", "{observed:#}");
            assert!(
                name == "over" || number(&observed["image_tokens"]) == number(&predicted["tokens"]) + markers,
                "{observed:#}"
            );
        }
    }
}
