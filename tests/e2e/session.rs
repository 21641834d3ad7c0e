//! A tower's session: the weights that it keeps between images, and jobs that are stopped midway.

use std::ops::ControlFlow;

use vdiag_image::ImageFile;
use vdiag_predict::{Device, Error, Event, TowerOptions, TowerSession};
use vdiag_record::{Architecture, Image, Record};
use vdiag_tower::{Cpu, Options, WeightCache};

use crate::support::checkpoint::Tiny;
use crate::support::{Sandbox, root, text};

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
fn a_clear_verdict_is_printed_before_the_tables_and_a_close_one_waits_for_the_f16_lane() {
    let sandbox = Sandbox::new();
    let early = |flags: &str| {
        let ran = sandbox.run(&format!("activations a.png -m qwen {flags}"));
        let before_tables = ran.stdout.split("patch_embed").next().unwrap().to_owned();
        before_tables.lines().find_map(|line| Some(line.split_once(", as the f32 lane")?.0.to_owned()))
    };
    assert_eq!(early("").as_deref(), Some("a.png is safe in f16"));
    assert_eq!(early("--scale blocks.1.mlp.down=3e4").as_deref(), Some("a.png overflows f16 in blocks.1.mlp.down"));

    let result = sandbox.run("activations a.png -m qwen --json").exits(0).json();
    let gemms = result["images"][0]["lanes"]["f32"]["gemms"].as_array().unwrap();
    let peak = gemms.iter().find(|gemm| gemm["name"] == "blocks.1.mlp.down").unwrap()["output_max"].as_f64().unwrap();
    for share in [0.8, 0.99, 1.01] {
        assert_eq!(early(&format!("--scale blocks.1.mlp.down={}", share * 65_504.0 / peak)), None, "{share}");
    }
    // vLLM clamps the last block's output, so that overflow is not the verdict.
    assert_eq!(early("--engine vllm --scale blocks.2.mlp.down=3e4"), None);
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
    let mut verdicts = lines.filter(|line| line.starts_with("SAFE:"));
    // By then the result is too large to be saved after every image.
    assert_eq!(verdicts.by_ref().take(150).count(), 150);
    crate::support::signals::send("INT", &vdiag);
    let shown = 150 + verdicts.count();
    assert_eq!(vdiag.wait().unwrap().code(), Some(130));

    let result = crate::support::read_json(sandbox.path("out/result.json"));
    let [saved, left] = ["images", "not_measured"].map(|field| result[field].as_array().unwrap().len());
    assert_eq!((saved, left), (shown, 2000 - shown));
}
