//! `vdiag report` on several runs, and what it keeps private.

use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::server::{program, started_by_vdiag};
use crate::support::{Ran, Sandbox, read_json, text};

const RUNS: &str = "report symptom cause layers fix scan";

/// The sandbox is the user's home, and all paths are whole.
fn investigation() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("mine/tax-return.png", sandbox.read("a.png"));
    sandbox
        .write("old.gguf", Gguf::mmproj(&Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 32768.0)])).bytes());
    let [image, model] = ["mine/tax-return.png", "old.gguf"].map(|name| text(&sandbox.path(name)).to_owned());
    let settings = format!(
        "suspect={image}; say=A form from Exampleton.; log=loading {model} and {image} with sk-abcdefghijklmnop"
    );
    sandbox.write("m.toml", started_by_vdiag(&settings).replacen("page.png", &image, 1));
    sandbox.run("matrix m.toml -o symptom").exits(1);
    sandbox.run(&format!("activations {image} -m {model} -o cause")).exits(1);
    sandbox.run(&format!("bisect layers {image} -m {model} -o layers")).exits(1);
    sandbox.run(&format!("repair {image} -m {model} -o new.gguf --out fix")).exits(0);
    sandbox.run(&format!("scan mine -m {model} -o scan")).exits(1);
    sandbox
}

#[test]
fn runs_join_into_an_issue_and_redaction_covers_every_format() {
    let sandbox = investigation();
    let report =
        |line: &str| Ran::of(sandbox.command(line).env(crate::support::HOME, sandbox.path(""))).exits(0).stdout;
    let home = text(sandbox.path("a").parent().unwrap()).to_owned();
    let issue = report(&format!("{RUNS} --format markdown"));
    let mut rest = issue.as_str();
    for words in [
        "# f16 overflow at blocks.1.mlp.down",
        "## Symptom",
        "HXH",
        &crate::support::native("loading ~/old.gguf"),
        "## Cause",
        "must leave f16",
        "## Fix",
        "Wrote new.gguf",
        "## How to reproduce",
        "vdiag matrix m.toml",
        "## Versions and hardware",
        "emulated ampere",
    ] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in its place in\n{issue}")).1;
    }
    assert!(
        issue.contains("tax-return") && ![&home, "sk-abc", "base64"].iter().any(|private| issue.contains(private)),
        "{issue}"
    );

    report(&format!("{RUNS} -o all"));
    assert!(String::from_utf8(sandbox.read("all/report.html")).unwrap().contains("data:image/jpeg"));
    let original = sandbox.read("cause/report.html");
    let mut outputs =
        vec![report(&format!("{RUNS} --redact --json")), report(&format!("{RUNS} --redact --format markdown"))];
    for run in RUNS.split(' ').skip(1) {
        outputs.extend(
            ["markdown", "csv", "html"].map(|format| report(&format!("report {run} --redact --format {format}"))),
        );
        outputs.push(String::from_utf8(sandbox.read(&format!("{run}/report-redacted.html"))).unwrap());
    }
    let hash = sandbox.run("report cause --json").json()["images"][0]["sha256"].as_str().unwrap()[..12].to_owned();
    for output in &outputs {
        for private in [&home, &hash, "sk-abc", "tax-return", "A form from", "data:image/jpeg", "/9j/"] {
            assert!(!output.contains(private), "{private} is in\n{output}");
        }
    }
    assert!(outputs[1].contains("?????") && outputs[1].contains("blocks.1.mlp.down") && outputs[1].contains("image-1"));
    assert_eq!(sandbox.read("cause/report.html"), original);
    sandbox.run("report cause fix --format csv").fails(2, "different columns");
}

/// What the part of a joined report under `heading` says.
fn section(sandbox: &Sandbox, runs: &str, heading: &str) -> String {
    let report = sandbox.run(&format!("report {runs} --format markdown")).exits(0).stdout;
    report.split("\n## ").find(|part| part.starts_with(heading)).unwrap_or_default().into()
}

#[test]
fn only_a_run_of_the_repaired_weights_on_a_failing_image_is_the_fix() {
    let sandbox = investigation();
    let healthy = |out: &str, image: &str, weights: &str| {
        sandbox.run(&format!("probe {image} -o {out} -- {} port={{port}} {weights}", program().display())).exits(0);
    };
    healthy("healed", "a.png", "new.gguf");
    healthy("other-model", "a.png", "other/new.gguf");
    healthy("other-image", "red-circle.png", "new.gguf");
    let mut no_cells = read_json(sandbox.path("healed/result.json"));
    no_cells["cells"] = serde_json::json!([]);
    sandbox.write("no-cells/result.json", no_cells.to_string());

    for flags in ["", "--redact"] {
        assert!(section(&sandbox, &format!("symptom fix healed {flags}"), "Fix").contains("HHH"));
        for (run, why) in
            [("other-model", "repaired weights"), ("other-image", "none of the images"), ("no-cells", "finish")]
        {
            let runs = format!("symptom fix {run} {flags}");
            assert!(!section(&sandbox, &runs, "Fix").contains("1 cell"), "{run}");
            assert!(section(&sandbox, &runs, "Other runs").contains(why), "{run}");
        }
    }
    sandbox
        .run("report cause other-model --format markdown")
        .says("which no server here showed")
        .says("answered it well");
    sandbox.run("activations a.png -m qwen -o safe").exits(0);
    sandbox.run("report safe symptom --format markdown --redact").says("image-1 was predicted to be safe");
    assert!(!sandbox.run(&format!("{RUNS} healed --format markdown")).stdout.contains("disagree"));
}

#[test]
fn a_value_that_two_lanes_put_on_either_side_of_the_ceiling_is_said_to_be_that() {
    let sandbox = Sandbox::new();
    let mut result = sandbox.run("activations a.png -m qwen --scale projector.1=3e6 --json").exits(1).json();
    result["images"][0]["first_overflow"]["cause"] = "output".into();
    let gemms = result["images"][0]["lanes"]["f32"]["gemms"].as_array_mut().unwrap();
    gemms.last_mut().unwrap()["output_max"] = 64_715.into();
    sandbox.write("run/result.json", result.to_string());
    let ran = sandbox.run("report run --format markdown").says("That is the f16 lane's value. The f32 lane has 64,715");
    assert!(!ran.stdout.contains("No summation order avoids it"));
}
