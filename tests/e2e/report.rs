//! What a run prints and saves.

use std::process::Stdio;

use vdiag_record::{Architecture, Record};
use vdiag_report::{Format, render};

use crate::support::{Ran, Sandbox, named, number};

fn saved(sandbox: &Sandbox, file: &str) -> String {
    String::from_utf8(sandbox.read(file)).unwrap()
}

#[test]
fn each_run_gets_a_new_folder_and_json_is_the_saved_result() {
    let sandbox = Sandbox::new();
    let printed = [(); 2].map(|()| sandbox.run("activations a.png --model qwen --json").exits(0).stdout);
    let folders: Vec<_> =
        std::fs::read_dir(sandbox.path("reports")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(folders.len(), 2);
    for folder in folders {
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
        assert!(printed.contains(&std::fs::read_to_string(folder.join("result.json")).unwrap()));
    }
}

#[test]
fn a_result_with_nan_reads_back_whole_and_gives_the_same_report() {
    let sandbox = Sandbox::new();
    sandbox.run("activations a.png page.png --model qwen --scale blocks.1.mlp.down=3e4 -o out").exits(1);
    let json = saved(&sandbox, "out/result.json");
    assert!(
        json.starts_with("{\n  \"schema\": 1,\n  \"kind\": \"activations\"")
            && json.contains("\"nan\"")
            && json.contains("\"inf\"")
    );
    let record = Record::from_json(&json).unwrap();
    assert!(record.to_json() == json);
    assert!(render(&record, Format::Html).unwrap() == saved(&sandbox, "out/report.html"));
}

#[test]
fn the_recorded_command_repeats_the_run() {
    let sandbox = Sandbox::new();
    let flags = "--compute F32,f16 --emulate Hopper --exact --max-pixels 9000 --scale projector.0=0.1 --margin 0.0001 --fail-on marginal";
    let first = sandbox.run(&format!("activations page.png --model qwen {flags} --json -o out")).exits(1).json();
    let command: Vec<String> = serde_json::from_value(first["command"].clone()).unwrap();
    let again = Ran::of(sandbox.command("--json").args(&command[1..])).exits(1).json();
    for field in ["/command", "/device", "/compute", "/images/0/headroom", "/images/0/lanes/f16/stages"] {
        assert_eq!(first.pointer(field).unwrap(), again.pointer(field).unwrap());
    }
    assert!(saved(&sandbox, "out/report.html").replace("&#39;", "").contains(&command.join(" ")));
}

#[test]
fn the_terminal_shows_each_block_and_the_images_side_by_side() {
    let sandbox = Sandbox::new();
    let line = "a.png red-circle.png --model qwen --compute f32 --scale blocks.2.mlp.down=1000";
    let stages = sandbox.measure(line, 0)["lanes"]["f32"]["stages"].take();
    let peak = |stage: &str| number(&named(&stages, stage)["max_abs"]);
    let cell = |stage: &str| format!("{},{:03}", peak(stage).round() as u32 / 1000, peak(stage).round() as u32 % 1000);
    let ran =
        sandbox.run(&format!("activations {line}")).exits(0).says("Emulated on the CPU, not measured on a GPU: ampere");
    let ran =
        ran.says(&format!("blocks.2 {} mlp.down", cell("blocks.2"))).says("Largest absolute values at blocks.2.mlp,");
    let ran = ran.says(&format!("a.png safe 37x23 6 {}", cell("blocks.2.mlp"))).says("red-circle.png safe 448x448 256");
    let gemms = sandbox.measure(line, 0)["lanes"]["f32"]["gemms"].take();
    let inside = number(&named(&gemms, "blocks.2.mlp.down")["output_max"]);
    let ran = ran.says(&format!("{:03} {:.3} output", inside.round() as u32 % 1000, inside / 65_504.0));
    assert_eq!(ran.stdout.matches("A lane is one run").count(), 1);
    assert!(!ran.stdout.contains('\x1b'), "a pipe gets no colours");
}

#[test]
fn images_are_compared_where_the_overflow_is() {
    let ran = Sandbox::new().run("activations a.png red-circle.png --model qwen --scale projector.1=3e4").exits(1);
    ran.says("Largest absolute values at output, and the largest value inside projector.1")
        .says("a.png overflows 37x23 6 inf");
}

#[test]
fn what_a_verdict_leaves_out_is_said() {
    let (sandbox, mut tiny) = (Sandbox::new(), crate::support::checkpoint::Tiny::qwen());
    tiny.config["vision_config"]["depth"] = 2.into();
    tiny.tensor("visual.merger.mlp.2.bias")[0] = 1e5;
    tiny.save(&sandbox, "odd");
    let ran =
        sandbox.run("activations a.png --model odd").exits(0).says("UNUSED WEIGHTS: The config does not call for 12");
    ran.says("transformers and vLLM in float16 could not hold it");
}

#[test]
fn the_report_has_every_part_and_needs_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.run("activations a.png page.png --model qwen --scale blocks.1.mlp.down=3e4 -o out").exits(1);
    let html = saved(&sandbox, "out/report.html");
    let mut rest = html.as_str();
    for part in [
        "prefers-color-scheme: dark",
        "f16 first goes non-finite in blocks.1.mlp.down",
        "What to do",
        "side by side",
        "Peak by block",
        "f16 ceiling, 65,504",
        "bf16 lane",
        "Hottest patches",
        "data:image/jpeg;base64,",
        "Outlier channels",
        "All 24 GEMMs",
        "Error against f32",
        "Repeat this run",
    ] {
        rest = &rest[rest.find(part).unwrap_or_else(|| panic!("{part} is missing or out of order"))..];
    }
    for outside in ["<script", "http:", "https:", "url(", "@import", "NaN%;", "=\"NaN"] {
        assert!(!html.contains(outside), "{outside}");
    }
}

#[cfg(unix)]
#[test]
fn a_file_name_stays_text() {
    let sandbox = Sandbox::new();
    let name = "<img src=x onerror=\"alert(1)\">\x1b[2J'$(id).png";
    sandbox.write(name, sandbox.read("a.png"));
    let ran = Ran::of(sandbox.command("activations a.png --model qwen -o out").arg(name)).exits(0);
    assert!(!ran.stdout.contains('\x1b') && ran.stdout.contains(r"\u{1b}[2J"));
    let html = saved(&sandbox, "out/report.html");
    assert!(!html.contains("<img src=x") && !html.contains('\x1b') && html.contains("&#60;img src=x"));
    let ran =
        Ran::of(sandbox.command("activations --model qwen").arg(format!("absent {name}"))).fails(2, "no such file");
    assert!(!ran.stderr.contains('\x1b'));
}

#[test]
fn a_closed_pipe_loses_no_result() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Ran::of(sandbox.command("activations a.png --model qwen -o out").stdout(Stdio::from(writer))).exits(0);
    assert!(saved(&sandbox, "out/result.json").contains("\"verdict\": \"safe\""));
}

#[test]
fn the_work_reported_adds_up_to_the_work_announced() {
    use vdiag_tower::{Cpu, Model, Options};
    for family in ["tiny/qwen2_5_vl", "tiny/idefics3"].map(crate::support::fixture) {
        let model = Model::find(family.to_str().unwrap(), &vdiag_checkpoint::Hub::from_env()).unwrap();
        let (tower, cpu) = (model.load(&mut |_, _| {}).unwrap(), Cpu::new(Architecture::Ampere, false));
        let (image, mut done) = (vdiag_image::RgbImage::new(300, 170), 0.0);
        tower.run(&cpu, &image, &Options::default(), &mut |work| done += work).unwrap();
        assert_eq!(done, tower.work(&cpu, vdiag_image::Size::of(&image), &Options::default()).unwrap());
    }
}
