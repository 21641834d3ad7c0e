//! `vdiag scan`, and its shards in `vdiag report`.

use serde_json::{Value, json};
use vdiag_image::{Pattern, Size, encode};

use crate::support::{Sandbox, fixture, number};

const COUNT: usize = 24;

/// A corpus, and the options under which some of it is safe, some marginal and some overflows.
fn corpus() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    for seed in 0..COUNT {
        let pixels = Pattern::Noise { cell: 1 + 9 * seed as u32, seed: seed as u64 }.draw(Size::new(56, 56)).unwrap();
        sandbox.write(&format!("c/{}/{seed}.png", seed % 3), encode(&pixels, "a.png".as_ref()).unwrap());
    }
    let plain =
        sandbox.run("scan c -m qwen -e llama.cpp-0.6 --emulate x86 --scale projector.0=1000 --json").exits(0).json();
    let factor = 1000.0 / number(&plain["worst"][1]["share"]) * 1.01;
    (sandbox, format!("-m qwen -e llama.cpp-0.6 --emulate x86 --scale projector.0={factor} --margin 0.95"))
}

fn sorted_rows(csv: &[u8]) -> Vec<String> {
    let mut rows = Vec::from_iter(String::from_utf8_lossy(csv).lines().skip(1).map(String::from));
    rows.sort();
    rows
}

// One of its files has a name that Windows forbids.
#[cfg(unix)]
#[test]
fn verdicts_are_those_of_activations_and_bad_files_do_not_stop_it() {
    let (sandbox, tower) = corpus();
    let names = Vec::from_iter((0..COUNT).map(|seed| format!("c/{}/{seed}.png", seed % 3))).join(" ");
    let each = sandbox.run(&format!("activations {names} {tower} --json")).exits(1).json();
    sandbox.write("c/notes.txt", "words");
    sandbox.write("c/=cut<b>.png", &sandbox.read("a.png")[..60]);
    sandbox.write("c/page.jpg", "<html>");
    #[cfg(unix)]
    std::os::unix::fs::symlink("..", sandbox.path("c/0/loop")).unwrap();

    let result = sandbox.run(&format!("scan c {tower} --json -o out")).exits(1).json();
    let worst = result["worst"].as_array().unwrap();
    for image in each["images"].as_array().unwrap() {
        let scanned =
            worst.iter().find(|scanned| image["path"] == format!("c/{}", scanned["path"].as_str().unwrap())).unwrap();
        assert_eq!(scanned["verdict"], image["verdict"], "{scanned}");
    }
    assert!(
        ["safe", "marginal", "overflows"].iter().all(|verdict| number(&result["counts"][verdict]) > 0.0),
        "{}",
        result["counts"]
    );
    assert!(
        worst.len() == COUNT
            && result["counts"]["not_measured"] == 2
            && result["counts"]["passed_over"] == 1 + cfg!(unix) as u32
    );
    assert_eq!(result["histogram"].as_array().unwrap().iter().map(number).sum::<f64>(), COUNT as f64);

    let [csv, html] = ["out/images.csv", "out/report.html"].map(|name| String::from_utf8(sandbox.read(name)).unwrap());
    assert!(
        csv.lines().count() == COUNT + 3 && csv.lines().nth(1).unwrap().starts_with(worst[0]["path"].as_str().unwrap())
    );
    assert!(csv.contains("'=cut<b>.png") && !html.contains("<b>.png") && html.matches("data:image/jpeg").count() == 6);
    sandbox.run("scan c -m qwen").exits(125).says("page.jpg: this is a web page");
    sandbox.run("scan qwen -m qwen").exits(125).says("Of 0 images");
    sandbox.run("scan a.png -m qwen").fails(2, "no folder");
}

#[test]
fn after_a_kill_nothing_is_lost_or_repeated() {
    let (sandbox, tower) = corpus();
    sandbox.run(&format!("scan c {tower} -o whole")).exits(1);
    // Cut in the middle of the eleventh row. The first ten are marked, to show that they are not measured again.
    let journal = String::from_utf8(sandbox.read("whole/images.jsonl")).unwrap();
    let lines = Vec::from_iter(journal.split_inclusive('\n'));
    sandbox.write("cut/images.jsonl", lines[..11].concat().replace("[56,56]", "[56,57]") + &lines[11][..30]);

    assert!(sandbox.run(&format!("scan c {tower} -o cut")).exits(2).stderr.contains("--resume"));
    assert!(sandbox.run("scan c -m qwen --resume cut").exits(2).stderr.contains("other settings"));
    assert!(sandbox.run(&format!("scan c/0 {tower} --resume cut")).exits(2).stderr.contains("another folder"));
    sandbox.run(&format!("scan c {tower} --resume cut")).exits(1);
    let resumed = String::from_utf8(sandbox.read("cut/images.csv")).unwrap();
    assert_eq!(resumed.matches("56x57").count(), 10);
    assert_eq!(
        sorted_rows(resumed.replace("56x57", "56x56").as_bytes()),
        sorted_rows(&sandbox.read("whole/images.csv"))
    );
}

#[test]
fn shards_merge_into_the_whole_and_a_missing_one_is_named() {
    let (sandbox, tower) = corpus();
    let whole = sandbox.run(&format!("scan c {tower} -o whole --json")).json();
    (1..=3).for_each(|shard| drop(sandbox.run(&format!("scan c {tower} --shard {shard}/3 --resume s{shard}"))));
    let merged = sandbox.run("report s3 s1 s2 --json").exits(0).json();
    let paths =
        |scan: &Value| Value::from_iter(scan["worst"].as_array().unwrap().iter().map(|image| image["path"].clone()));
    assert_eq!(
        json!([merged["counts"], merged["histogram"], paths(&merged)]),
        json!([whole["counts"], whole["histogram"], paths(&whole)])
    );
    let csv = sandbox.run("report s1 s2 s3 --format csv").exits(0).stdout;
    assert_eq!(sorted_rows(csv.as_bytes()), sorted_rows(&sandbox.read("whole/images.csv")));
    let hidden = sandbox.run("report s1 s2 s3 --format csv --redact").exits(0).stdout;
    assert!(hidden.lines().count() == COUNT + 1 && !hidden.contains(".png"));

    assert!(sandbox.run("report s1 s3 --format markdown").exits(0).says("Missing shards: 2/3").stderr.contains("2/3"));
    sandbox.run("report s1 s1").fails(2, "given twice");
    sandbox.run("scan c -m qwen --shard 2/3 -o other").exits(0);
    sandbox.run("report s1 other").fails(2, "other settings");
    assert!(sandbox.run("scan c -m qwen --shard 0/3").exits(2).stderr.contains("counts from 1"));
}

#[test]
fn what_has_changed_or_lies_elsewhere_is_never_called_safe() {
    let sandbox = Sandbox::new();
    sandbox.write("1/x.png", sandbox.read("a.png"));
    let scan = |status: i32| sandbox.run("scan 1 -m qwen --resume out --json").exits(status).json();
    let before = scan(0);
    sandbox.write("1/x.png", sandbox.read("red-circle.png"));
    let after = scan(0);
    assert!(after["counts"]["safe"] == 1 && after["worst"][0]["size"] != before["worst"][0]["size"]);
    let hidden = sandbox.run("report out --redact --json").json();
    assert!(
        hidden["folder"] != "1"
            && hidden["version"] == after["version"]
            && hidden["worst"][0]["gemm"] == after["worst"][0]["gemm"]
    );
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../qwen", sandbox.path("1/more")).unwrap();
        assert_eq!(scan(125)["unreadable"][0]["path"], "more");
    }
}

#[test]
fn every_file_that_may_hold_a_picture_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("c/a.png", sandbox.read("a.png"));
    sandbox.write("c/notes", "P1 is the first page");
    sandbox.run("scan c -m qwen").exits(0);
    let unread: [(&[u8], &str); 5] = [
        (b"\0\0\0\x0CjP  \r\n\x87\n", "JPEG 2000"),
        (b"\xFF\x0A\x30", "JPEG XL"),
        (b"P6\n1 1\n255\nabc", "Netpbm"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (b"%PDF-1.7\n", "PDF"),
    ];
    unread.iter().zip(0..).for_each(|((bytes, _), number)| sandbox.write(&format!("c/{number}"), bytes));
    sandbox.write("c/fax.tiff", std::fs::read(fixture("three-pages.tiff")).unwrap());
    #[cfg(unix)]
    std::os::unix::fs::symlink("nowhere", sandbox.path("c/link")).unwrap();

    for _ in 0..2 {
        let result = sandbox.run("scan c -m qwen --resume out --json").exits(125).json();
        let rows = result["unreadable"].as_array().unwrap();
        assert!(rows.iter().zip(unread).all(|(row, (_, format))| row["error"].as_str().unwrap().contains(format)));
        let counts = &result["counts"];
        assert!(
            counts["safe"] == 4 && counts["not_measured"] == 5 + u32::from(cfg!(unix)) && counts["passed_over"] == 1
        );
    }
}

#[test]
fn shards_that_are_all_empty_measured_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("c/notes.txt", "words");
    let statuses =
        |out: &str| [1, 2].map(|part| sandbox.run(&format!("scan c -m qwen --shard {part}/2 -o {out}{part}")).status);
    assert_eq!(statuses("none"), [Some(125); 2]);
    sandbox.run("report none1 none2 --format markdown").exits(125).says("No image was found");
    sandbox.write("c/a.png", sandbox.read("a.png"));
    assert_eq!(statuses("one"), [Some(0); 2]);
}

#[cfg(target_os = "linux")]
#[test]
fn an_image_that_exhausts_memory_is_one_failed_row() {
    let sandbox = Sandbox::new();
    sandbox.write("c/a.png", sandbox.read("a.png"));
    sandbox.run("pattern checker --size 4000x4000 -o c/large.png").exits(0);
    let line = "scan c -m qwen --max-pixels 12845056 --resume out --json";
    let result = crate::support::Ran::of(sandbox.limited("ulimit -d 500000", line).env("RAYON_NUM_THREADS", "2"))
        .exits(125)
        .json();
    assert!(result["counts"]["safe"] == 1 && result["unreadable"][0]["error"].as_str().unwrap().contains("of memory"));

    // This is what two runs leave that the kernel has killed at that image.
    sandbox.write("out/unfinished.json", r#"{"large.png": 2}"#);
    let result = sandbox.run(line).exits(125).json();
    assert!(
        result["counts"]["safe"] == 1 && result["unreadable"][0]["error"].as_str().unwrap().contains("ended twice")
    );
}
