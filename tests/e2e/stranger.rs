//! What a new user meets first: help, completions, the starter file, odd terminals, and files as people have them.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::checkpoint::Tiny;
use crate::support::hub::TestHub;
use crate::support::server::{Scripted, patterns, started_by_vdiag};
use crate::support::{Ran, Sandbox, fixture};

/// `words`, and each command below it.
fn commands(sandbox: &Sandbox, words: &str) -> Vec<String> {
    let help = sandbox.run(&format!("{words} --help")).exits(0).stdout;
    let listed = help.split("\n\n").filter(|part| part.starts_with("Commands")).flat_map(|part| part.lines().skip(1));
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let below = names.filter(|name| *name != "help").flat_map(|name| commands(sandbox, &format!("{words} {name}")));
    [words.trim().to_owned()].into_iter().chain(below).collect()
}

/// crates/vdiag/src/tests/manual.rs checks that the examples parse.
#[test]
fn every_command_has_an_example_and_is_completed() {
    let sandbox = Sandbox::new();
    let (all, scripts) = (
        commands(&sandbox, ""),
        ["bash", "zsh", "fish", "PowerShell"].map(|shell| sandbox.run(&format!("completions {shell}")).exits(0).stdout),
    );
    assert!(all.len() > 20, "{all:?}");
    for name in scripts[0].lines().filter_map(|line| line.trim().strip_prefix("vdiag,")?.strip_suffix(')')) {
        assert!(name == "help" || all.iter().any(|listed| listed == name), "{name} is in no group of the help");
    }
    for words in all {
        let help = sandbox.run(&format!("{words} --help")).stdout;
        let examples = help.split_once("Example").map(|(_, examples)| examples);
        assert!(examples.is_some_and(|text| text.contains(&format!("vdiag {words}"))), "no example in\n{help}");
        assert!(scripts.iter().all(|script| script.contains(words.rsplit(' ').next().unwrap())));
    }
    sandbox.write("completions", &scripts[0]);
    let typed =
        "source completions; COMP_WORDS=(vdiag probe --seq); COMP_CWORD=2; _vdiag vdiag --seq probe; echo $COMPREPLY";
    assert_eq!(Ran::of(Command::new("bash").args(["-c", typed]).current_dir(sandbox.path(""))).stdout, "--sequence\n");
}

#[test]
fn the_starter_matrix_runs_and_replaces_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run("matrix --init").exits(0);
    sandbox.run("matrix --init").fails(2, "exists already");
    let (server, text) =
        (Scripted::start(&sandbox, "kind=ollama"), String::from_utf8(sandbox.read("matrix.toml")).unwrap());
    sandbox.write("matrix.toml", text.replace("127.0.0.1:11434", &server.address));
    assert_eq!(patterns(&sandbox.run("matrix matrix.toml --json").exits(0).json()), ["HHH", "HHH"]);

    let is_setting = |line: &&str| line.contains(" = ") || line.starts_with('[');
    let taken_in = text
        .lines()
        .filter(|line| !line.starts_with("url"))
        .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    sandbox.write("all.toml", Vec::from_iter(taken_in).join("\n"));
    sandbox.run("matrix all.toml --dry-run").exits(0).says("Cell 4: flash = off");
}

/// What a terminal of `columns` shows.
fn on_a_terminal(sandbox: &Sandbox, columns: usize, variables: &str, line: &str) -> String {
    let inner =
        format!("stty cols {columns} rows 50; {variables} '{}' {line} 2>/dev/null", env!("CARGO_BIN_EXE_vdiag"));
    let mut command = Command::new("script");
    command
        .args(["-qec", &inner, "/dev/null"])
        .current_dir(sandbox.path(""))
        .env("TERM", "xterm")
        .env_remove("NO_COLOR");
    Ran::of(command.env("CUDA_VISIBLE_DEVICES", "").env("HF_HOME", "hf")).stdout
}

#[test]
#[ignore = "needs util-linux's script"]
fn a_terminal_gets_colour_unless_told_not_to_and_lines_that_fit() {
    let sandbox = Sandbox::new();
    sandbox.write("m.toml", started_by_vdiag(""));
    for line in ["activations a.png -m qwen -o out", "matrix m.toml -o out", "tokens a.png -m qwen", "--help", "doctor"]
    {
        assert_eq!(on_a_terminal(&sandbox, 100, "", line).contains('\x1b'), line != "doctor", "{line}");
        let narrow = on_a_terminal(&sandbox, 50, "NO_COLOR=1", line);
        assert!(
            !narrow.contains('\x1b') && narrow.lines().all(|line| line.trim_end().chars().count() <= 50),
            "{narrow}"
        );
        assert!(!on_a_terminal(&sandbox, 3, "", line).is_empty(), "{line}");
    }
}

#[test]
fn no_command_minds_a_closed_pipe() {
    let sandbox = Sandbox::new();
    sandbox.write("m.toml", started_by_vdiag("fault="));
    sandbox.write("r.jsonl", r#"{"text": "A cat."}"#);
    for line in [
        "--help",
        "completions zsh",
        "doctor",
        "tokens a.png -m qwen",
        "classify r.jsonl",
        "matrix m.toml -o out",
        "report out --format csv",
        "scan . -m smol --no-split",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status =
            sandbox.command(line).stdout(Stdio::from(writer.try_clone().unwrap())).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(0), "{line}");
    }
}

/// `text` as other editors and shells save it.
fn as_people_have_it(text: &str) -> [Vec<u8>; 3] {
    let windows = format!("\u{FEFF}\r\n{}\r\n\r\n", text.replace('\n', "\r\n"));
    let wide = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    [wide(&windows, u16::to_le_bytes), wide(&windows, u16::to_be_bytes), windows.into()]
}

#[test]
fn utf_16_without_a_byte_order_mark_is_refused() {
    let sandbox = Sandbox::new();
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = |text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
        sandbox.write("m.toml", wide("tower.model = 'qwen'"));
        sandbox.write("r.json", wide(r#"{"prompt": "Hello."}"#));
        sandbox.write("r.csv", wide("id,text\n1,Hello.\n"));
        for line in ["matrix m.toml", "probe r.json --url 127.0.0.1:1", "classify r.json", "classify r.csv"] {
            sandbox.run(line).fails(2, "byte order mark; save it as UTF-8");
        }
    }
}

#[test]
fn each_text_file_gives_the_same_result_in_any_encoding() {
    let sandbox = Sandbox::new();
    let config = String::from_utf8(sandbox.read("qwen/config.json")).unwrap();
    sandbox.write("m.toml", "sequence = 'steps.toml'\nserver.url = '127.0.0.1:1'\nimages.suspect = 'a.png'");
    for (file, text, line) in [
        ("steps.toml", "[[steps]]\nimage = 'suspect'\nprompt = '猫'", "matrix m.toml --dry-run"),
        (
            "m.toml",
            "sequence = 'once'\nserver.url = '127.0.0.1:1'\nimages.suspect = 'a.png'",
            "matrix m.toml --dry-run",
        ),
        ("own.toml", "based_on = 'vllm'\npixels.max_pixels = 40000", "tokens page.png -m qwen -e own.toml"),
        ("r.jsonl", "{\"id\": 1, \"text\": \"é\"}\n\n{\"id\": 2, \"text\": 42}", "classify r.jsonl"),
        ("qwen/config.json", &config, "tokens page.png -m qwen"),
    ] {
        sandbox.write(file, text);
        let result = || sandbox.run(&format!("{line} --json")).exits(0).json();
        let clean = result();
        for bytes in as_people_have_it(text) {
            sandbox.write(file, bytes);
            assert_eq!(result(), clean, "{file}");
        }
    }
}

#[test]
fn case_numbers_as_strings_and_hyphens_change_nothing() {
    let sandbox = Sandbox::new();
    let run = |matrix: &str, profile: &str| {
        sandbox.write("m.toml", matrix);
        sandbox.write("own.toml", profile);
        let mut cell = sandbox.run("matrix m.toml --json").exits(0).json()["cells"][0].take();
        (cell["steps"].take(), cell["tower"]["compute"].take(), cell["tower"]["device"].take())
    };
    let clean = run(
        "sequence = 'once'\nimages.suspect = { pattern = 'rings', cell = 5, size = '90' }\nrequest = { prompt = '7', max_tokens = 9 }
         tower = { model = 'qwen', compute = 'f16', emulate = 'turing', no_split = false, engine = 'own.toml' }",
        "pixels.max_pixels = 4000\n[[when]]\nhardware = 'turing'\narithmetic.f16_weights = 'bf16'",
    );
    let typed = run(
        "sequence = 'Once'\nimages.suspect = { pattern = 'Rings', cell = '5', size = 90 }\nrequest = { prompt = 7, max-tokens = '9' }
         tower = { model = 'qwen', compute = 'F16', emulate = 'TURING', no-split = 'False', engine = 'own.toml' }",
        "pixels.max-pixels = '4000'\n[[when]]\nhardware = 'Turing'\narithmetic.f16_weights = 'BF16'",
    );
    assert_eq!(typed, clean);
    sandbox.write("own.toml", "# to do");
    sandbox.run("tokens a.png -m qwen -e own.toml").fails(2, "sets nothing");
}

#[test]
fn paths_may_start_at_home_and_hold_spaces_and_other_scripts() {
    let sandbox = Sandbox::new();
    Tiny::qwen().save(&sandbox, "home/мои модели/qwen");
    sandbox.write("home/写真 1.png", sandbox.read("a.png"));
    sandbox.write("home/m.toml", "images.suspect = '~/写真 1.png'\ntower.model = '~/мои модели/qwen'");
    let run = |words: &[&str]| {
        Ran::of(sandbox.command("--json").args(words).env("HOME", sandbox.path("home"))).exits(0).json()
    };
    let result = run(&["activations", "~/写真 1.png", "--model=~/мои модели/qwen", "--out=~/نتائج"]);
    assert_eq!(result["images"][0]["headroom"], sandbox.measure("a.png -m qwen", 0)["headroom"]);
    assert_eq!(run(&["report", "~/نتائج"]), result);
    assert_eq!(patterns(&run(&["matrix", "~/m.toml"])), ["HHH"]);
}

#[test]
fn the_address_of_a_models_page_stands_for_its_id() {
    let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[("acme/tower", &Tiny::qwen())]));
    let run = |model: &str| {
        Ran::of(
            sandbox
                .command(&format!("activations a.png --json -m {model}"))
                .env("HF_ENDPOINT", &hub.url)
                .env_remove("HF_HUB_OFFLINE"),
        )
    };
    let [by_page, by_id] = ["https://hf.co/acme/tower/tree/main", "acme/tower"].map(|model| run(model).exits(0).json());
    assert!(by_page["model"] == by_id["model"] && by_page["command"] == by_id["command"], "{:#}", by_page["command"]);
    run("hf.co/acme/tower/blob/main/mmproj.gguf").fails(2, "it has no GGUF file");
}

#[test]
fn an_interlaced_png_has_the_pixels_of_the_plain_one() {
    let sandbox = Sandbox::new();
    sandbox.write("interlaced.webp", std::fs::read(fixture("interlaced.png")).unwrap());
    assert_eq!(sandbox.read("interlaced.webp")[28], 1, "the interlace flag");
    let stages =
        |image: &str| -> Value { sandbox.measure(&format!("{image} -m qwen"), 0)["lanes"]["f32"]["stages"].take() };
    assert_eq!(stages("interlaced.webp"), stages("a.png"));
}

#[test]
fn what_was_saved_in_place_of_a_file_is_named() {
    let (pointer, page) =
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "\n<!DOCTYPE html><html>");
    for (content, words) in [(pointer, "Git LFS pointer"), (page, "web page")] {
        for (file, model) in
            [("a.png", "qwen"), ("m.gguf", "m.gguf"), ("qwen/model.safetensors", "qwen"), ("qwen/config.json", "qwen")]
        {
            let sandbox = Sandbox::new();
            sandbox.write(file, content);
            sandbox.run(&format!("activations a.png -m {model}")).fails(2, words);
        }
    }
    let sandbox = Sandbox::new();
    for (brand, words) in [("heic", "a HEIC image"), ("avif", "an AVIF image")] {
        sandbox.write("photo.jpg", format!("\0\0\0\x1cftyp{brand}\0\0\0\0mif1"));
        sandbox.run("tokens photo.jpg -m qwen").fails(2, words);
    }
}
