//! A tower's session: the weights that it keeps between images, and jobs that are stopped midway.

use std::ops::ControlFlow;

use serde_json::{Value, json};
use vdiag_image::ImageFile;
use vdiag_predict::{Device, Error, Event, TowerOptions, TowerSession};
use vdiag_record::{Architecture, Image, Record, Verdict};
use vdiag_tower::{Cpu, Engine, Options, WeightCache};

use crate::support::checkpoint::Tiny;
use crate::support::{Ran, Sandbox, named, number, root, text};

fn options(sandbox: &Sandbox, model: &str, weight_cache: u64) -> TowerOptions {
    let mut options = TowerOptions { model: Some(text(&sandbox.path(model)).into()), ..TowerOptions::default() };
    options.device.device = Device::Cpu;
    options.device.weight_cache = Some(weight_cache);
    options
}

fn open(sandbox: &Sandbox, model: &str, weight_cache: u64) -> TowerSession {
    TowerSession::open(&options(sandbox, model, weight_cache), &mut |_| ControlFlow::Continue(())).unwrap()
}

fn without_times(mut image: Image) -> Image {
    image.lanes.values_mut().for_each(|lane| lane.seconds = 0.0);
    image
}

fn run(session: &TowerSession, sandbox: &Sandbox, image: &str, options: &Options) -> Image {
    let pixels = ImageFile::read(&sandbox.path(image)).unwrap().decode().unwrap();
    without_times(session.run(&pixels, options, &mut |_| ControlFlow::Continue(())).unwrap())
}

#[test]
fn kept_weights_change_no_figure_and_stay_within_their_budget() {
    let sandbox = Sandbox::new();
    let scaled = Options { scales: vec!["blocks.1.mlp.down=3e4".parse().unwrap()], ..Options::default() };
    let exotic =
        Options { lanes: ["tf32", "f16-acc32"].map(|lane| lane.parse().unwrap()).into(), ..Options::default() };
    let runs = [
        ("a.png", &Options::default()),
        ("a.png", &scaled),
        ("red-circle.png", &exotic),
        ("a.png", &Options::default()),
    ];

    let uncached = open(&sandbox, "qwen", 0);
    let expected = runs.map(|(image, options)| run(&uncached, &sandbox, image, options));
    assert!(expected[0] != expected[1] && uncached.backend().cached_bytes() == 0);
    let whole = open(&sandbox, "qwen", u64::MAX);
    run(&whole, &sandbox, "a.png", &Options::default());
    let all_weights = whole.backend().cached_bytes();
    for budget in [all_weights / 3, all_weights, 10 * all_weights] {
        let session = open(&sandbox, "qwen", budget);
        for ((image, options), expected) in runs.iter().zip(&expected) {
            assert!(run(&session, &sandbox, image, options) == *expected, "{image} within {budget}");
            let held = session.backend().cached_bytes();
            assert!(held <= budget && held > all_weights / 5, "{held} of {budget}");
        }
    }
}

#[test]
fn running_the_f32_lane_first_changes_no_figure() {
    let sandbox = Sandbox::new();
    let pixels = ImageFile::read(&sandbox.path("a.png")).unwrap().decode().unwrap();
    let scaled = Options { scales: vec!["blocks.0.mlp.down=1e5".parse().unwrap()], ..Options::default() };
    let cpu = Cpu::new(Architecture::Ampere, false);
    for model in root().join("tests/fixtures/tiny").read_dir().unwrap() {
        let model = model.unwrap().path();
        let session = open(&sandbox, text(&model), 0);
        let has_blocks = !model.ends_with("gemma4_unified");
        for options in [&Options::default()].into_iter().chain(has_blocks.then_some(&scaled)) {
            let expected = session.tower().run(&cpu, &pixels, options, &mut |_| {}).unwrap();
            let stop = ControlFlow::Break(());
            let go_on = ControlFlow::Continue(());
            for (room, answer) in [(0, go_on), (100_000, go_on), (100_000, stop), (u64::MAX, go_on), (u64::MAX, stop)] {
                let (mut previews, mut work) = (0, 0.0);
                let mut preview = |_: &Image| {
                    previews += 1;
                    answer
                };
                let mut progress = |done| {
                    work += done;
                    go_on
                };
                let weights = &mut WeightCache::new(0);
                let ran = session.tower().run_with_a_preview(
                    &cpu,
                    weights,
                    (room, &mut preview),
                    &pixels,
                    options,
                    &mut progress,
                );
                let ran = ran.unwrap();
                assert!(previews > 0 && work > 0.0 && ran.side_outputs == expected.side_outputs);
                assert!(without_times(ran.image) == without_times(expected.image.clone()), "{model:?} in {room} bytes");
            }
        }
    }
}

#[test]
fn a_clear_verdict_comes_early_and_a_close_one_waits_for_the_f16_lane() {
    let sandbox = Sandbox::new();
    let early = |engine: &str, scale: &str| {
        let mut options = options(&sandbox, "qwen", 0);
        options.engines = vec![Engine::find(engine).unwrap()];
        options.run.scales = vec![scale.parse().unwrap()];
        let mut settled = None;
        vdiag_predict::activations(&[sandbox.path("a.png")], &options, &mut |event| {
            if let Event::Settled(image) = event {
                settled = image.verdict;
            }
            ControlFlow::Continue(())
        })
        .unwrap();
        settled
    };
    assert_eq!(early("llama.cpp", "blocks.1.mlp.down=1"), Some(Verdict::Safe));
    assert_eq!(early("llama.cpp", "blocks.1.mlp.down=3e4"), Some(Verdict::Overflows));
    let peak = peak_of_the_second_mlp(&sandbox, "--engine llama.cpp");
    for share in [0.8, 0.99, 1.01] {
        assert_eq!(early("llama.cpp", &format!("blocks.1.mlp.down={}", share * 65_504.0 / peak)), None, "{share}");
    }
    // vLLM clamps the last block's output, so that overflow is not the verdict.
    assert_eq!(early("vllm", "blocks.2.mlp.down=3e4"), None);
}

fn peak_of_the_second_mlp(sandbox: &Sandbox, flags: &str) -> f64 {
    let gemms = &sandbox.measure(&format!("a.png -m qwen {flags}"), 0)["lanes"]["f32"]["gemms"];
    number(&named(gemms, "blocks.1.mlp.down")["output_max"])
}

#[test]
fn screening_in_bf16_changes_no_verdict_and_each_is_printed_once() {
    let sandbox = Sandbox::new();
    sandbox.write("one/a.png", sandbox.read("a.png"));
    let peak = peak_of_the_second_mlp(&sandbox, "");
    for share in [0.01, 0.5, 0.7, 0.745, 0.755, 0.995, 1.005, 1.3, 3.0] {
        let flags = format!("-m qwen --scale blocks.1.mlp.down={}", share * 65_504.0 / peak);
        let [plain, screened] = ["off", "portable"].map(|bf16| {
            let run = |line: String| Ran::of(sandbox.command(&line).env("VDIAG_BF16", bf16)).stdout;
            let printed = run(format!("activations a.png {flags}"));
            let verdicts = ["SAFE", "MARGINAL", "OVERFLOWS"].map(|word| printed.matches(word).count());
            assert_eq!(verdicts.iter().sum::<usize>(), 1, "{printed}");
            let scan: Value = serde_json::from_str(&run(format!("scan one {flags} --json"))).unwrap();
            assert_eq!(json!(verdicts), json!(["safe", "marginal", "overflows"].map(|name| &scan["counts"][name])));
            (verdicts, scan["worst"][0]["share"].clone())
        });
        assert_eq!(plain.0, screened.0, "{share}");
        // Only an image that bf16 has cleared has another peak.
        assert!(share > 0.01 || plain.1 != screened.1, "{plain:?}");
        assert!(share < 0.7 || plain.1 == screened.1, "{share}");
    }
}

#[test]
fn kept_weights_are_not_read_again() {
    let sandbox = Sandbox::new();
    Tiny::qwen().save(&sandbox, "model");
    let sessions = [u64::MAX, 0].map(|budget| open(&sandbox, "model", budget));
    let run_both = || sessions.each_ref().map(|session| run(session, &sandbox, "a.png", &Options::default()));
    let before = run_both();
    // The files are written in place, so a session that reads them again sees the new weights.
    Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 2.0)]).save(&sandbox, "model");
    let after = run_both();
    assert!(after[0] == before[0] && after[1] != before[1]);
}

#[test]
fn two_models_on_one_device_do_not_share_weights() {
    let sandbox = Sandbox::new();
    Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 32768.0)]).save(&sandbox, "hot");
    let matrix = "sequence = 'once'\nimages.suspect = ['a.png', 'red-circle.png']\naxes.model = ['qwen', 'hot']\n\
                  tower = { model = '{model}', weight_cache = 100 }";
    sandbox.write("m.toml", matrix);
    let result = sandbox.run("matrix m.toml --json").exits(1).json();
    assert_eq!(crate::support::server::patterns(&result), ["H", "H", "X", "X"]);
}

#[test]
fn a_job_that_is_stopped_gives_what_it_had_finished() {
    let sandbox = Sandbox::new();
    let images = ["a.png", "red-circle.png", "page.png"].map(|name| sandbox.path(name));
    let stopped = vdiag_predict::activations(&images, &options(&sandbox, "qwen", 0), &mut |event| match event {
        Event::Progress { task, .. } if task.ends_with("red-circle.png") => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    let Err(Error::Unfinished { partial, .. }) = stopped else { panic!("it was not stopped") };
    let Record::Activations(result) = *partial else { panic!("another kind") };
    assert_eq!(result.images.len(), 1);
    assert_eq!(result.not_measured, [text(&images[1]), text(&images[2])]);
}

#[test]
fn ctrl_c_in_a_long_run_loses_no_image_that_was_shown() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&format!("activations {} -m qwen -o out", "a.png ".repeat(2000)));
    let mut vdiag = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(vdiag.stdout.take().unwrap()).lines().map(Result::unwrap);
    // A verdict may come before its lanes end, but this follows their table.
    let mut verdicts = lines.filter(|line| line.starts_with("The closest is"));
    // By then the result is too large to be saved after every image.
    assert_eq!(verdicts.by_ref().take(150).count(), 150);
    crate::support::signals::send("INT", &vdiag);
    let shown = 150 + verdicts.count();
    assert_eq!(vdiag.wait().unwrap().code(), Some(130));

    let result = crate::support::read_json(sandbox.path("out/result.json"));
    let [saved, left] = ["images", "not_measured"].map(|field| result[field].as_array().unwrap().len());
    assert_eq!((saved, left), (shown, 2000 - shown));
}
