//! `vdiag scan --url`, on the scripted server.

use serde_json::{Value, json};

use crate::support::pdf::in_colours;
use crate::support::server::{Scripted, chats, program};
use crate::support::{Ran, Sandbox, read_json};

const WHITE: &str = "1 1 1";
const BLUE: &str = "0 0 1";
const MAGENTA: &str = "1 0 1";

pub fn with_pages(colours: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("c/book.pdf", in_colours(colours));
    sandbox
}

/// The path, the outcome and whether it poisons, of each row that is not plainly healthy.
pub fn rows(sandbox: &Sandbox, csv: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_path(sandbox.path(csv)).unwrap();
    assert_eq!(reader.headers().unwrap().iter().skip(7).collect::<Vec<_>>(), ["outcome", "poisons", "reason"]);
    let rows = reader.records().map(Result::unwrap).filter(|row| &row[7] != "healthy" || &row[8] == "true");
    rows.map(|row| format!("{} {} {}", &row[0], &row[7], &row[8])).collect()
}

fn scan(sandbox: &Sandbox, server: &Scripted, options: &str) -> Ran {
    sandbox.run(&format!("scan c --resume out --url {} {options}", server.address))
}

#[test]
fn only_the_trigger_is_blamed() {
    for (settings, poisons) in [("kind=ollama; sticky=true", true), ("kind=vllm", false)] {
        let sandbox = with_pages(&[WHITE, BLUE, WHITE, WHITE, BLUE]);
        let server = Scripted::start(&sandbox, &format!("blue=true; {settings}"));
        scan(&sandbox, &server, "-m eye")
            .exits(1)
            .says("The server fails on 2 of 5 images: book.pdf#2 and book.pdf#5.")
            .says(&format!("vdiag diagnose 'c/book.pdf#2' --url {} --served-model eye", server.address));
        assert_eq!(rows(&sandbox, "out/images.csv"), [2, 5].map(|page| format!("book.pdf#{page} glyph-run {poisons}")));
        let result = read_json(sandbox.path("out/result.json"));
        assert!(result["counts"]["healthy"] == 3 && result["left_broken"] == json!([]), "{result:#}");

        let sent = chats(&sandbox).len();
        scan(&sandbox, &server, "-m eye").exits(1).says("2 of 5 images");
        assert_eq!(chats(&sandbox).len(), sent + 1);
        scan(&sandbox, &server, "-m eye --prompt Read.").fails(2, "other settings");
    }
}

#[test]
fn a_page_that_is_answered_well_and_poisons_is_blamed_and_not_its_victim() {
    let sandbox = with_pages(&[WHITE, MAGENTA, WHITE, MAGENTA]);
    let server = Scripted::start(&sandbox, "kind=ollama; magenta=true");
    for _ in 0..2 {
        let result = scan(&sandbox, &server, "--json").exits(1).json();
        assert_eq!(rows(&sandbox, "out/images.csv"), ["book.pdf#2 healthy true", "book.pdf#4 healthy true"]);
        assert!(result["counts"]["healthy"] == 2 && result["counts"]["failed"] == 2, "{result:#}");
    }
}

#[test]
fn a_server_that_cannot_be_reset_leaves_the_rest_unmeasured_until_it_is() {
    let sandbox = with_pages(&[WHITE, BLUE, WHITE]);
    let server = Scripted::start(&sandbox, "blue=true; sticky=true");
    scan(&sandbox, &server, "").exits(1).says("was still failing").says("Go on with --resume");
    assert_eq!(rows(&sandbox, "out/images.csv"), ["book.pdf#2 glyph-run true", "book.pdf#3 not-measured "]);
    scan(&sandbox, &server, "").fails(125, "even a good image");
    scan(&sandbox, &server, "--reset echo>reset").exits(1);
    assert_eq!(rows(&sandbox, "out/images.csv"), ["book.pdf#2 glyph-run true"]);
}

#[test]
fn a_server_that_vdiag_starts_is_started_again_after_a_crash() {
    let sandbox = with_pages(&[BLUE, WHITE]);
    let result = Ran::of(sandbox.command("scan c -o out --json --").arg(program()).args([
        "port={port}",
        "blue=true",
        "fault=crash",
    ]))
    .exits(1)
    .json();
    assert_eq!(rows(&sandbox, "out/images.csv"), ["book.pdf#1 crash true"]);
    assert!(result["warnings"].to_string().contains("Nothing inside the program was measured"), "{result:#}");
}

#[test]
fn shards_on_different_servers_are_merged() {
    let sandbox = with_pages(&[BLUE]);
    (0..6).for_each(|number| sandbox.write(&format!("c/{number}.png"), sandbox.read("a.png")));
    for shard in [1, 2] {
        let server = Scripted::start(&sandbox, "blue=true");
        sandbox.run(&format!("scan c --shard {shard}/2 -o s{shard} --url {}", server.address));
    }
    let merged: Value = sandbox.run("report s1 s2 --json").exits(0).json();
    assert!(merged["counts"]["healthy"] == 6 && merged["counts"]["failed"] == 1, "{merged:#}");
    sandbox.run("report s1 s2 --format csv --out both").exits(0);
    assert_eq!(rows(&sandbox, "both/report.csv"), ["book.pdf#1 glyph-run false"]);
}
