//! `vdiag bisect`, on scripted servers and tiny towers.

use std::ops::ControlFlow;

use serde_json::{Value, json};
use vdiag_image::{ImageFile, Pattern, RgbImage, Size, encode};
use vdiag_record::Architecture;
use vdiag_tower::{Compute, Cpu, Model, Options, WeightCache};

use crate::support::checkpoint::Tiny;
use crate::support::server::{Scripted, chats, started_by_vdiag};
use crate::support::{Sandbox, read_json, text};

fn boundaries(result: &Value) -> Vec<String> {
    let line = |found: &Value| {
        format!("{} {} {} {}", found["before"], found["after"], found["becomes"], found["open"]).replace('"', "")
    };
    result["boundaries"].as_array().unwrap().iter().map(line).collect()
}

fn with_image(pixels: &RgbImage) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("b.png", encode(pixels, "b.png".as_ref()).unwrap());
    sandbox
}

#[test]
fn an_axis_is_searched_for_garbling_and_for_sticking_separately() {
    let sandbox = Sandbox::new();
    let releases = ["sticky=1", "sticky=2", "sticky=3", "exit=1", "new=1", "new=2", "fault=", "fault=none"];
    let matrix = |releases: &[&str]| {
        format!("{}[axes]\nrelease = {}\nother = [1, 2]", started_by_vdiag("{release}; o={other}"), json!(releases))
    };
    sandbox.write("m.toml", matrix(&releases[..6]));
    let line = "bisect axis m.toml --axis release --where other=1 --json -o out";
    let result = sandbox.run(line).exits(1).json();
    assert_eq!((&result["follows"], boundaries(&result)), (&json!("sticky"), vec!["sticky=3 new=1 good 1".to_owned()]));
    let html = String::from_utf8(sandbox.read("out/report.html")).unwrap();
    assert!(html.contains("It stays poisoned at sticky=3, and recovers at new=1.") && html.contains("class=\"track"));

    sandbox.write("m.toml", matrix(&releases));
    let result = sandbox.run(line).exits(1).json();
    assert_eq!(
        (&result["follows"], boundaries(&result)),
        (&json!("glyph-run"), vec!["new=2 fault= good 0".to_owned()])
    );
    sandbox.run("bisect axis m.toml --axis release").fails(2, "--where other=1");
    sandbox.run("bisect axis m.toml --axis relese").fails(2, "release");
    sandbox.run("bisect axis m.toml --axis release --match healthy").exits(2);
}

#[test]
fn a_flaky_release_is_repeated_and_named() {
    let sandbox = Sandbox::new();
    sandbox.write("m.toml", started_by_vdiag("{release}") + "[axes]\nrelease = ['fault=', 'flaky=1', 'a=1']");
    let ran = sandbox.run("bisect axis m.toml --axis release --repeats 3").exits(1);
    ran.says("It passes at fault=, and fails (glyph-run) at flaky=1.")
        .says("flaky=1 is flaky: bad in")
        .says("of 5 tries");
}

#[test]
fn every_band_of_sizes_is_found_and_a_search_goes_on_where_it_stopped() {
    let sandbox = with_image(&RgbImage::new(100, 400));
    let server = Scripted::start(&sandbox, "heights=120-170,333-999");
    let line = format!("bisect size b.png --url {} --json", server.address);
    let result = sandbox.run(&format!("{line} -o out")).exits(1).json();
    assert_eq!(boundaries(&result), ["30x119 30x120 bad 0", "43x170 43x171 good 0", "83x332 83x333 bad 0"]);
    assert_eq!(result["largest_safe"], "30x119");

    let mut stopped = result.clone();
    stopped["trials"].as_array_mut().unwrap().truncate(result["trials"].as_array().unwrap().len() - 1);
    sandbox.write("out/result.json", stopped.to_string());
    let before = chats(&sandbox).len();
    assert_eq!(boundaries(&sandbox.run(&format!("{line} --resume out")).exits(1).json()), boundaries(&result));
    assert!((3..=8).contains(&(chats(&sandbox).len() - before)), "one trial was left");
    sandbox.run(&format!("{line} --resume out --to 300")).fails(2, "another image, target or range");
    assert_eq!(read_json(sandbox.path("out/result.json"))["complete"], true);

    let swept = sandbox.run(&format!("{line} --all --step 48 --repeats 1")).exits(1).json();
    assert_eq!(swept["trials"].as_array().unwrap().len(), 8);
    sandbox.run(&format!("{line} --to 100")).exits(0);
}

#[test]
fn a_server_that_stays_broken_is_reset_or_else_not_blamed_on_later_sizes() {
    let sandbox = with_image(&RgbImage::new(100, 400));
    let run = |more: &[&str]| {
        let server = Scripted::start(&sandbox, "heights=300-999; sticky=1");
        let mut command = sandbox.command(&format!("bisect size b.png --url {} --json --step 20", server.address));
        crate::support::Ran::of(command.args(more)).exits(1).json()
    };
    assert_eq!(boundaries(&run(&["--reset", "echo > reset"])), ["71x284 76x304 bad 0"]);
    let unhealed = run(&[]);
    assert_eq!(boundaries(&unhealed), ["16x64 100x400 bad 16"]);
    assert_eq!(unhealed["left_broken"].as_array().unwrap().len(), 1);
}

#[test]
fn the_length_at_which_a_prompt_hangs() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, "words=503-9999; fault=hang");
    let line = format!(
        "bisect prompt --url {} --from 490 --to 520 --timeout 1 --repeats 1 --samples 0 --json",
        server.address
    );
    let result = sandbox.run(&line).exits(1).json();
    // The prompt itself has three words.
    assert_eq!(
        (&result["follows"], boundaries(&result)),
        (&json!("hang"), vec!["499 words 500 words bad 0".to_owned()])
    );
    drop(server);
    sandbox.run(&line.replace("--json", "")).exits(125).says("Nothing could be tested");
}

#[test]
fn a_region_is_reduced_to_what_fails() {
    let mut pixels = Pattern::Checker { cell: 3, offset: (0, 0) }.draw(Size::new(128, 96)).unwrap();
    pixels[(90, 20)] = [0, 0, 255].into();
    let sandbox = with_image(&pixels);
    let server = Scripted::start(&sandbox, "blue=1");
    let result =
        sandbox.run(&format!("bisect region b.png --url {} --json -o out --repeats 1", server.address)).exits(1).json();
    assert_eq!(result["reduced"]["within"], json!([88, 18, 4, 3]));
    let reduced = ImageFile::read(&sandbox.path("out/reduced.png")).unwrap().decode().unwrap();
    assert_eq!((reduced.dimensions(), reduced[(90, 20)].0), ((128, 96), [0, 0, 255]));
    assert!(reduced.pixels().filter(|&&pixel| pixel != reduced[(0, 0)]).count() <= 2);
    sandbox.run(&format!("bisect region red-circle.png --url {}", server.address)).exits(0).says("nothing to reduce");
}

#[test]
fn a_tower_can_be_asked_in_place_of_a_server() {
    let sandbox = with_image(&RgbImage::new(100, 80));
    let always = "-m qwen --scale blocks.1.mlp.down=32768";
    sandbox
        .run(&format!("bisect size b.png {always} --samples 1"))
        .exits(1)
        .says("It overflows at all 3 points that gave an answer, out of 37");
    sandbox.run(&format!("bisect region b.png {always}")).exits(1).says("the content is not the cause");
    sandbox.run("bisect size b.png -m qwen --samples 0").exits(0).says("were not tried");
    assert!(
        sandbox.run("bisect size b.png -m qwen --samples 0 --margin 0.00001 --json").exits(0).json()["largest_safe"]
            .is_null()
    );
    sandbox.run("bisect size b.png").exits(2);
    sandbox.run("bisect size b.png -m qwen --from 200").fails(2, "nothing to search from 200 to 100");
}

#[test]
fn the_fewest_gemms() {
    let sandbox = Sandbox::new();
    let promote = |faults: &str, status: i32| {
        sandbox.run(&format!("bisect layers a.png -m qwen {faults} --json")).exits(status).json()["promote"].take()
    };
    assert_eq!(promote("", 0), json!([]));
    assert_eq!(promote("--scale blocks.1.mlp.down=32768", 1), json!(["blocks.1.mlp.down"]));
    assert_eq!(
        promote("--scale blocks.2.mlp.down=1e6 --scale blocks.0.attn.out=1e6", 1),
        json!(["blocks.0.attn.out", "blocks.2.mlp.down"])
    );
    let stream = "bisect layers a.png -m qwen -e transformers --scale blocks.1.mlp.down=32768";
    sandbox.run(stream).exits(1).says("No set of GEMMs helps");
}

#[test]
fn a_rerun_starts_at_the_changed_block_and_gives_what_a_whole_run_does() {
    let sandbox = Sandbox::new();
    Tiny::scaled(&[("visual.blocks.2.mlp.down_proj.weight", 32768.0)]).save(&sandbox, "model");
    let tower = Model::find(text(&sandbox.path("model")), &vdiag_checkpoint::Hub::from_env())
        .unwrap()
        .load(&mut |_, _| {})
        .unwrap();
    let image = ImageFile::read(&sandbox.path("a.png")).unwrap().decode().unwrap();
    let (cpu, mut trail, mut options) =
        (Cpu::new(Architecture::Ampere, false), vdiag_tower::ActivationCache::default(), Options::default());
    options.lanes = vec![Compute::F16];
    let mut run_cached = |options: &Options, steps: &mut usize| {
        let mut progress = |_| {
            *steps += 1;
            ControlFlow::Continue(())
        };
        tower.run_cached(&cpu, &mut WeightCache::new(0), Some(&mut trail), &image, options, &mut progress).unwrap()
    };
    assert!(run_cached(&options, &mut 0).image.first_overflow.is_some());
    for (gemm, is_shorter) in [("blocks.2.mlp.down", true), ("blocks.0.mlp.up", false)] {
        options.widened.insert(gemm.into());
        let mut steps = [0, 0];
        let again = run_cached(&options, &mut steps[0]);
        let whole = tower.run(&cpu, &image, &options, &mut |_| steps[1] += 1).unwrap();
        assert!(again.outputs == whole.outputs && again.image.headroom == whole.image.headroom);
        assert_eq!(2 * steps[0] < steps[1], is_shorter, "{steps:?}");
    }
}

#[test]
fn the_images_own_size_is_tried_and_no_untried_size_is_called_safe() {
    let sandbox = with_image(&RgbImage::new(203, 406));
    let server = Scripted::start(&sandbox, "heights=406-406");
    for range in ["--to 900", "--to 900 --step 50", "--to 900 --all"] {
        let ran =
            sandbox.run(&format!("bisect size b.png {range} --url {}", server.address)).exits(1).says("at 203x406");
        assert!(!ran.stdout.contains("safe to send"));
        ran.says(if range.ends_with("--all") { "between two points was not tried" } else { "The largest that passed" });
    }
    sandbox.run(&format!("bisect size b.png --url {}", server.address)).exits(1).says("any of them may fail");
}
