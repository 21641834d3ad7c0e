//! The checks on real servers, where they must raise no false alarm and must find real damage.

use serde_json::{Value, json};

use crate::checks::{faults, says, step};
use crate::support::{self, Ran, Sandbox, oracle, root, text};

fn rig(path: &str) -> String {
    support::rig(path).display().to_string()
}

/// A `[server]` in which `{model}` is a folder of the rig.
fn llama_server() -> String {
    let language_model = rig("model/text-f32.gguf");
    let projector = rig("{model}/mmproj-f32.gguf");
    let flags =
        "--port {port} -c 640 -np 4 --kv-unified --no-warmup -fa off -ctk f32 -ctv f32".split(' ').map(String::from);
    let start = [rig("llama.cpp/bin/llama-server"), "-m".into(), language_model, "--mmproj".into(), projector];
    format!(
        "[server]\nstart = {}\nurl = '127.0.0.1:{{port}}'\nenv.MTMD_BACKEND_DEVICE = 'BLAS'\n",
        json!(Vec::from_iter(start.into_iter().chain(flags)))
    )
}

fn ollama(kind: &str) -> String {
    let (program, file) = (rig("ollama-0.24.0/bin/ollama"), rig(&format!("{{model}}/Modelfile.{kind}")));
    format!(
        "[server]\nstart = {}\nsetup = {}\nurl = '127.0.0.1:{{port}}'\nmodel = 'eye'\n\
         env = {{ OLLAMA_HOST = '127.0.0.1:{{port}}', OLLAMA_MODELS = {}, OLLAMA_NO_CLOUD = '1' }}\n\
         [request.options]\nnum_ctx = 2048\nnum_thread = 2\n",
        json!([program, "serve"]),
        json!([program, "create", "eye", "-f", file]),
        json!(rig("ollama-store")),
    )
}

/// A cell for each of `checks`, each a name and a folder of the rig.
fn run(server: &str, checks: &[(&str, &str)], status: i32) -> Vec<Value> {
    let sandbox = Sandbox::online();
    let rows = checks.iter().map(|(check, model)| {
        // Asked for detail, a model this small may truly loop.
        let prompt = if *check == "reply-loop" { "Name the color and the shape in the image." } else { "unset" };
        format!("[[rows]]\nname = '{check}'\ncheck = '{check}'\nmodel = '{model}'\nprompt = '{prompt}'\n")
    });
    let tower = json!(rig("{model}/mmproj-f32.gguf"));
    let head = format!("sequence = '{{check}}'\ntower.model = {tower}\n[request]\nprompt = '{{prompt}}'\n");
    sandbox.write("m.toml", head + server + &rows.collect::<String>());
    serde_json::from_value(sandbox.run("matrix m.toml --json").exits(status).json()["cells"].take()).unwrap()
}

/// The small tower is four times quicker, and still tells colours apart.
const CHECKS: [(&str, &str); 8] = [
    ("sees-image", "model-512"),
    ("token-count", "model"),
    ("delivery", "model"),
    ("isolation", "model"),
    ("sizes", "model"),
    ("prompt-length", "model"),
    ("reply-loop", "model"),
    ("multi-image", "model-512"),
];

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_llama_server_fetches_every_kind_of_url() {
    let cells = run(&llama_server(), &[("delivery", "model")], 0);
    for name in ["url", "redirect", "query"] {
        assert_eq!(step(&cells[0], name)["fetched"], true, "{name}");
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_llama_server_passes_every_check() {
    let cells = run(&llama_server(), &CHECKS, 0);
    let counted = step(&cells[1], "1344x1344");
    assert!(counted["image_tokens"] == 21 && counted["predicted_tokens"] == 16, "{counted:#}");
    assert!(step(&cells[2], "redirect")["fetched"] == true && step(&cells[2], "webp")["excused"] == true);
    assert_eq!(step(&cells[5], "513-tokens")["reply"]["prompt_tokens"], 513);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_ollama_passes_every_check_but_for_its_crash_on_webp() {
    let cells = run(&ollama("f32"), &CHECKS, 1);
    for cell in cells.iter().filter(|cell| cell["check"]["name"] != "delivery") {
        assert_eq!(cell["reading"], "healthy", "{cell:#}");
    }
    assert!(cells[2]["pattern"] == "HHX" && says(&cells[2], "As WebP the image fails (crash)"), "{:#}", cells[2]);
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn ollama_is_caught_inventing_an_answer_for_a_model_without_vision() {
    let cells = run(&ollama("text"), &CHECKS[..1], 1);
    assert!(
        faults(&cells[0]) == ["ignored-image"] && step(&cells[0], "blue")["outcome"] == "wrong-image",
        "{cells:#?}"
    );
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_the_loop_matrix_flags_the_option_that_ollama_ignores() {
    let ran = Ran::of(Sandbox::online().command("matrix --json").arg(root().join("matrices/reply-loop.toml")));
    for cell in ran.json()["cells"].as_array().unwrap() {
        let is_flagged = cell["warnings"].to_string().contains("ignored the option dry_multiplier");
        assert!(is_flagged == (cell["axes"]["row"] == "DRY") && cell["reading"] != "not-measured", "{cell:#}");
    }
}

/// `llama_server()` with a damaged copy of the rig's `file` in its place.
fn damaged(sandbox: &Sandbox, file: &str, how: &str, tensors: &str) -> String {
    let copy = sandbox.path("damaged.gguf");
    oracle("damage.py", &[&rig(&file.replace("{model}", "model-512")), text(&copy), how, tensors]);
    llama_server().replace(&rig(file), text(&copy))
}

#[test]
#[ignore = "needs matrices/rig/prepare and Python with gguf"]
fn slow_llama_server_with_shuffled_weights_or_a_high_temperature_gives_garbage() {
    let sandbox = Sandbox::online();
    let hot = "[request.options]\ntemperature = 50\ntop_k = 0\ntop_p = 1\nmin_p = 0\nseed = 1\n";
    for server in [damaged(&sandbox, "model/text-f32.gguf", "shuffle", "ffn_up"), llama_server() + hot] {
        sandbox.write("m.toml", format!("sequence = ['text']\n{}", server.replace("{model}", "model")));
        let step = sandbox.run("matrix m.toml --json").exits(1).json()["cells"][0]["steps"][0].take();
        assert!(["gibberish", "loop", "glyph-run"].contains(&step["outcome"].as_str().unwrap()), "{step:#}");
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare and Python with gguf"]
fn slow_a_projector_that_lost_its_patch_embedding_is_blind() {
    let sandbox = Sandbox::new();
    let server = damaged(&sandbox, "{model}/mmproj-f32.gguf", "zero", "patch_embd.weight");
    assert_eq!(faults(&run(&server, &CHECKS[..1], 1)[0]), ["blind"]);
}
