//! A tower's session: the weights that it keeps between images, and jobs that are stopped midway.

use std::ops::ControlFlow;

use vdiag_image::ImageFile;
use vdiag_predict::{Device, Error, Event, TowerOptions, TowerSession};
use vdiag_record::{Image, Record};
use vdiag_tower::Options;

use crate::support::checkpoint::Tiny;
use crate::support::{Sandbox, text};

fn options(sandbox: &Sandbox, model: &str, weight_cache: u64) -> TowerOptions {
    let mut options = TowerOptions::default();
    options.model = Some(text(&sandbox.path(model)).into());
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
    let mut scaled = Options::default();
    scaled.scales = vec!["blocks.1.mlp.down=3e4".parse().unwrap()];
    let mut exotic = Options::default();
    exotic.lanes = ["tf32", "f16-acc32"].map(|lane| lane.parse().unwrap()).into();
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

#[cfg(unix)]
#[test]
fn ctrl_c_in_a_long_run_loses_no_image_that_was_shown() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&format!("activations {} -m qwen -o out", "a.png ".repeat(2000)));
    let mut vdiag = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(vdiag.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut verdicts = lines.filter(|line| line.starts_with("SAFE:"));
    // By then the result is too large to be saved after every image.
    assert_eq!(verdicts.by_ref().take(150).count(), 150);
    Command::new("sh").args(["-c", &format!("kill -INT {}", vdiag.id())]).status().unwrap();
    let shown = 150 + verdicts.count();
    assert_eq!(vdiag.wait().unwrap().code(), Some(130));

    let result = crate::support::read_json(sandbox.path("out/result.json"));
    let [saved, left] = ["images", "not_measured"].map(|field| result[field].as_array().unwrap().len());
    assert_eq!((saved, left), (shown, 2000 - shown));
}
