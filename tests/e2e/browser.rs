//! Each kind of report in Chromium, with markup wherever a user or a server can put text.

use crate::support::checkpoint::Tiny;
use crate::support::gguf::Gguf;
use crate::support::guarded::{Answer, Guarded, chat, send};
use crate::support::server::{Scripted, started_by_vdiag};
use crate::support::{Ran, Sandbox, oracle, text};

/// No slash and no semicolon, so that it can be a file's name and a setting of the scripted server.
const MARKUP: &str = "=1+1\"'><img class=planted src=x onerror=alert(1)><b class=planted>";
const RUNS: [&str; 14] = [
    "comparison",
    "activations",
    "gate",
    "matrix",
    "trace",
    "check",
    "size",
    "axis",
    "layers",
    "hunt",
    "scan",
    "repair",
    "diagnosis",
    "guard",
];

fn hostile_runs() -> Sandbox {
    let (sandbox, image) = (Sandbox::new(), format!("{MARKUP}.png"));
    for name in [image.clone(), format!("pages/{image}")] {
        sandbox.write(&name, sandbox.read("a.png"));
    }
    sandbox.write(&format!("pages/@{MARKUP}.jpg"), "not an image");
    sandbox.write("m.gguf", Gguf::mmproj(&Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 32768.0)])).bytes());
    let server = started_by_vdiag(&format!(
        "say={MARKUP}</pre></details>; log={MARKUP}</pre><script>alert(1)</script>; fault={{fault}}"
    ));
    sandbox.write(
        "m.toml",
        format!("title = {MARKUP:?}\nrequest.prompt = {MARKUP:?}\naxes.fault = [{MARKUP:?}, 'glyphs']\n{server}"),
    );
    let server = Scripted::start(&sandbox, "eyes=true; flaw=invents");
    let garbling = Scripted::start(&sandbox, &format!("kind=ollama; suspect=none; heights=1-200; say={MARKUP}"));
    let [wrong, sound] = ["wrong_unless=--never; prompt_tokens=9", ""].map(|fault| {
        Scripted::start(&sandbox, &format!("odds=true; kind=llama-server; say={MARKUP} It is fine.; {fault}"))
    });
    for (run, line, takes_image) in [
        ("comparison", &format!("compare --url {} --against-url {}", wrong.address, sound.address)[..], true),
        ("diagnosis", &format!("diagnose -m m.gguf --url {}", garbling.address), true),
        ("activations", "activations page.png -m m.gguf", true),
        ("gate", "activations -m m.gguf --emulate turing,x86 --baseline qwen", true),
        ("matrix", "matrix m.toml", false),
        ("check", &format!("probe --sequence delivery --url {}", server.address), true),
        ("size", "bisect size -m m.gguf --samples 1 --from 30", true),
        ("axis", "bisect axis m.toml --axis fault", false),
        ("layers", "bisect layers -m m.gguf", true),
        ("hunt", "hunt -m m.gguf --tries 2", false),
        ("scan", "scan pages -m m.gguf", false),
        ("repair", "repair -m m.gguf -o new.gguf", true),
    ] {
        let mut command = sandbox.command(&format!("{line} --out {run}"));
        Ran::of(command.args(takes_image.then_some(&image))).exits(i32::from(run != "repair"));
    }
    let busy = Scripted::start(&sandbox, "busy=true; kind=ollama");
    let guard = Guarded::start(&sandbox, &format!("--url {}", busy.address));
    let mut request = chat("a garble", true);
    request["model"] = MARKUP.into();
    assert_eq!(Answer::of(send(&guard.address, "/api/chat", "", &request.to_string())).status, 422);
    guard.stop();
    std::fs::rename(sandbox.path("out"), sandbox.path("guard")).unwrap();
    sandbox.write("trace/result.json", crate::support::traced::clamped_run(&sandbox, MARKUP).to_string());
    sandbox.run("report trace").exits(0);
    sandbox.run(&format!("report {} -o joined", RUNS.join(" "))).exits(0);
    sandbox
}

#[test]
fn no_csv_cell_is_a_formula() {
    let sandbox = hostile_runs();
    for run in RUNS {
        let rows = sandbox.run(&format!("report {run} --format csv")).exits(0).stdout;
        assert!(
            ["hunt", "size", "layers", "repair", "diagnosis", "comparison"].contains(&run) || rows.contains("'=1+1"),
            "{run}: {rows}"
        );
        for row in csv::Reader::from_reader(rows.as_bytes()).into_records().map(Result::unwrap) {
            let is_formula = |cell: &&str| {
                cell.len() > 1 && cell.starts_with(['=', '+', '-', '@', '\t']) && cell.parse::<f64>().is_err()
            };
            assert_eq!(row.iter().find(is_formula), None, "{run}");
        }
    }
}

#[test]
#[ignore = "needs Chromium, and Playwright in VDIAG_TEST_PYTHON"]
fn reports_are_quiet_offline_and_readable_on_a_phone_and_on_paper() {
    let sandbox = hostile_runs();
    let pages = Vec::from_iter(RUNS.iter().chain(&["joined"]).map(|run| sandbox.path(&format!("{run}/report.html"))));
    assert_eq!(oracle("in_browser.py", &Vec::from_iter(pages.iter().map(|page| text(page)))), "");

    sandbox.write(
        "bad.html",
        "<img src=missing.png class=planted><script>throw 1</script><p style='width:2000px;font-size:6px;color:#eee'>text</p>
         <div class=bad style='height:9px'></div><details><summary>a</summary>hidden</details>",
    );
    let problems = oracle("in_browser.py", &[text(&sandbox.path("bad.html"))]);
    for kind in ["error", "request", "markup", "too wide", "too small", "too faint", "colour alone", "not printed"] {
        assert!(problems.contains(kind), "{kind} is not among:\n{problems}");
    }
}
