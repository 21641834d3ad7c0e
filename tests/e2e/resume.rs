//! A resumed run trusts nothing that has changed, and two runs keep out of each other's way.

#[cfg(target_os = "linux")]
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::support::checkpoint::Tiny;
use crate::support::server::{patterns, program};
use crate::support::{Sandbox, read_json};

fn change_the_preprocessor(sandbox: &Sandbox) {
    let mut settings = read_json(sandbox.path("qwen/preprocessor_config.json"));
    settings["image_std"] = json!([0.01, 0.01, 0.01]);
    sandbox.write("qwen/preprocessor_config.json", settings.to_string());
}

#[test]
fn a_scan_goes_on_in_a_folder_that_has_moved_and_not_in_another_of_that_name() {
    let sandbox = Sandbox::new();
    for (folder, image) in [("one", "a.png"), ("moved", "a.png"), ("other", "red-circle.png")] {
        sandbox.write(&format!("{folder}/pages/1.png"), sandbox.read(image));
    }
    sandbox.run("scan one/pages -m qwen -o out").exits(0);
    let journal = sandbox.read("out/images.jsonl");
    assert!(sandbox.run("scan other/pages -m qwen --resume out").exits(2).stderr.contains("another folder"));
    sandbox.run("scan moved/pages -m qwen --resume out").exits(0);

    // The same settings, laid out in another way.
    let settings = read_json(sandbox.path("qwen/preprocessor_config.json"));
    sandbox.write("qwen/preprocessor_config.json", format!("{settings:#}\r\n"));
    sandbox.run("scan one/pages -m qwen --resume out").exits(0);
    change_the_preprocessor(&sandbox);
    assert!(sandbox.run("scan one/pages -m qwen --resume out").exits(2).stderr.contains("preprocessor_config.json"));
    assert_eq!(sandbox.read("out/images.jsonl"), journal);
}

#[cfg(target_os = "linux")]
#[test]
fn a_replaced_file_whose_name_is_not_utf_8_is_measured_again() {
    let sandbox = Sandbox::new();
    sandbox.write("pages/notes.txt", "words");
    let path = sandbox.path("pages").join(std::ffi::OsStr::from_bytes(b"caf\xE9.png"));
    for (image, size) in [("a.png", [37, 23]), ("red-circle.png", [448, 448])] {
        std::fs::write(&path, sandbox.read(image)).unwrap();
        let result = sandbox.run("scan pages -m qwen --resume out --json").exits(0).json();
        assert_eq!((&result["counts"]["safe"], &result["worst"][0]["size"]), (&json!(1), &json!(size)));
    }
}

#[cfg(unix)]
#[test]
fn a_matrix_notices_another_program_or_other_weights_but_not_its_own_log() {
    let sandbox = Sandbox::new();
    let script = format!(
        "#!/bin/sh\necho started >> own.log\ntest -f m-00001-of-00002.gguf\nexec '{}' \"$@\"\n",
        program().display()
    );
    sandbox.write("serve.sh", &script);
    let files = ["weights.bin", "m-00001-of-00002.gguf", "m-00002-of-00002.gguf", "models/a/b.safetensors"];
    files.iter().for_each(|file| sandbox.write(file, "1"));
    sandbox.write("own.log", "");
    let server = crate::support::server::started_by_vdiag("--model=weights.bin; own.log; models; n={n}");
    let server = server.replace(&json!(program()).to_string(), "'/bin/sh', 'serve.sh'");
    sandbox.write("m.toml", server + "[axes]\nn = [1, 2]");
    sandbox.run("matrix m.toml -o out").exits(1);
    let saved = sandbox.read("out/result.json");

    for (file, content) in files.map(|file| (file, "1")).into_iter().chain([("serve.sh", script.as_str())]) {
        sandbox.write(file, format!("{content}#"));
        sandbox.run("matrix m.toml --resume out").fails(2, &format!("{file} has changed"));
        sandbox.write(file, content);
    }
    assert_eq!(sandbox.read("out/result.json"), saved);
    sandbox.run("matrix m.toml --resume out").exits(1);
    assert_eq!(sandbox.read("own.log"), b"started\nstarted\n");
}

#[test]
fn a_tower_with_other_weights_or_settings_is_not_resumed() {
    let sandbox = Sandbox::new();
    sandbox
        .write("m.toml", "images.suspect = 'a.png'\ntower.model = 'qwen'\ntower.margin = '{m}'\naxes.m = [0.5, 0.9]");
    let lines = [
        "matrix m.toml --resume m",
        "bisect axis m.toml --axis m --resume a",
        "bisect size a.png --from 35 -m qwen --resume s",
    ];
    for (line, folder) in lines.iter().zip(["m", "a", "s"]) {
        // This is all that a run leaves which is killed in its first cell.
        std::fs::create_dir(sandbox.path(folder)).unwrap();
        sandbox.run(line).exits(0);
    }
    let settings = sandbox.read("qwen/preprocessor_config.json");
    change_the_preprocessor(&sandbox);
    for line in lines {
        sandbox.run(line).fails(2, "qwen has changed");
    }

    sandbox.write("qwen/preprocessor_config.json", settings);
    assert_eq!(patterns(&sandbox.run("matrix m.toml --resume m --json").exits(0).json()).len(), 2);
    Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 2.0)]).save(&sandbox, "qwen");
    sandbox.run(lines[0]).fails(2, "qwen has changed");
    sandbox.run("matrix m.toml --resume typo").exits(2);
}

#[test]
fn a_second_run_in_one_folder_keeps_the_logs_of_the_first() {
    let sandbox = Sandbox::new();
    for word in ["first", "second"] {
        let line = format!("probe a.png -o out -- {} port={{port}} log={word}", program().display());
        sandbox.run(&line).exits(0);
    }
    for (result, word) in [("result-earlier-1.json", "first"), ("result.json", "second")] {
        let log = read_json(sandbox.path("out").join(result))["cells"][0]["server"]["log_file"].take();
        assert!(String::from_utf8(sandbox.read(&format!("out/{}", log.as_str().unwrap()))).unwrap().contains(word));
    }
}
