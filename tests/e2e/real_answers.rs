//! Known answers, text models and every route, on the real servers of the rig.

use serde_json::{Value, json};

use crate::diagnose::{issue, result, steps};
use crate::real_diagnose::diagnose;
use crate::support::traced::{assert_has, beside_the_rig};
use crate::support::{Ran, Sandbox};

const LLAMA_SERVER: &str = "rig/llama.cpp/bin/llama-server -c 4096 -np 1 --no-warmup";
const OLLAMA: &str = "rig/ollama-0.24.0/bin/ollama";
const SOUND: &str = "-m rig/text-model/text.gguf";
const PLANTED: &str = "-m rig/text-planted/text.gguf";
const QUESTION: &str = "What is the capital of France?";

fn probe(sandbox: &Sandbox, arguments: &str, server: &str) -> Ran {
    let mut command = sandbox.command(&format!("probe {arguments} -o out -- {server}"));
    Ran::of(command.env("MTMD_BACKEND_DEVICE", "BLAS").env("OLLAMA_NO_CLOUD", "1"))
}

/// With a store that has the model of that Modelfile alone.
pub fn with_an_ollama_model(modelfile: &str) -> Sandbox {
    let sandbox = beside_the_rig();
    create_in_ollama(&sandbox, &format!("rig/{modelfile}"));
    sandbox
}

pub fn create_in_ollama(sandbox: &Sandbox, modelfile: &str) {
    let matrix = format!(
        "sequence = ['text']\nrequest.max_tokens = 1\n[server]\nstart = ['{OLLAMA}', 'serve']\nurl = '127.0.0.1:{{port}}'
         env.OLLAMA_HOST = '127.0.0.1:{{port}}'\nsetup = [['{OLLAMA}', 'create', 'small', '-f', '{modelfile}']]"
    );
    sandbox.write("create.toml", matrix);
    assert!(sandbox.run("matrix create.toml").status <= Some(1));
}

fn bodies() -> [Value; 4] {
    let messages = json!([{"role": "user", "content": QUESTION}]);
    [
        json!({"model": "gpt-4", "messages": messages, "max_tokens": 24, "temperature": 0}),
        json!({"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}),
        json!({"input": QUESTION, "temperature": 0}),
        json!({"system": "Be brief.", "messages": messages, "max_tokens": 24, "temperature": 0}),
    ]
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_llama_server_answers_on_each_route_and_a_planted_overflow_fails_on_each() {
    let sandbox = beside_the_rig();
    sandbox.write("all.json", json!(bodies()).to_string());
    probe(&sandbox, "all.json --expect paris --sequence once", &format!("{LLAMA_SERVER} {SOUND}"))
        .exits(0)
        .says("4 healthy");
    probe(&sandbox, "all.json --sequence once", &format!("{LLAMA_SERVER} {PLANTED}")).exits(1).says("4 with a failure");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_planted_overflow_is_found_from_an_embedding() {
    let sandbox = beside_the_rig();
    sandbox.write("embedding.json", json!({"input": "The cat sat on the mat."}).to_string());
    let server = |model: &str| format!("{LLAMA_SERVER} {model} --embeddings --pooling mean");
    probe(&sandbox, "embedding.json", &server(SOUND)).exits(0).says("is finite and not all zero");
    diagnose(&sandbox, "embedding.json", &server(PLANTED)).exits(1).says("the fix is confirmed");
    assert_has(&result(&sandbox)["cause"], json!({"kind": "f16-overflow", "weight": "blk.29.ffn_down.weight"}));
    assert!(issue(&sandbox).contains("/v1/embeddings"));
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn a_damaged_tensor_is_named_from_the_file() {
    let sandbox = beside_the_rig();
    let mut bytes = sandbox.read("rig/text-model/text.gguf");
    let middle = bytes.len() / 2;
    bytes[middle..][..4096]
        .iter_mut()
        .zip(0u32..)
        .for_each(|(byte, place)| *byte = (place.wrapping_mul(2_654_435_761) >> 13) as u8);
    sandbox.write("damaged.gguf", bytes);
    diagnose(&sandbox, "", &format!("{LLAMA_SERVER} -m damaged.gguf"))
        .exits(1)
        .says("A file of weights is damaged, in blk.");
    assert_eq!(steps(&result(&sandbox)), "read-files");
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_planted_overflow_is_found_from_a_prompt_and_repair_takes_the_diagnosis() {
    let on_ollama = with_an_ollama_model("text-planted/Modelfile");
    for (sandbox, server) in
        [(beside_the_rig(), format!("{LLAMA_SERVER} {PLANTED}")), (on_ollama, format!("{OLLAMA} serve"))]
    {
        diagnose(&sandbox, "--prompt Hello", &server)
            .exits(1)
            .says("an f16 overflow in the language model, and the fix is confirmed");
        assert_eq!(result(&sandbox)["cause"]["weight"], "blk.29.ffn_down.weight");
        assert!(["image", "ision"].iter().all(|word| !issue(&sandbox).contains(word)), "{}", issue(&sandbox));

        let mut repair = sandbox.command("repair --from out -o again.gguf --json");
        let repair = Ran::of(repair.env("OLLAMA_NO_CLOUD", "1")).exits(0).json();
        assert_has(&repair, json!({"tensors": ["blk.29.ffn_down.weight"], "clean": true}));
        assert_eq!(repair["traced"]["has_fault"], false);
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare"]
fn slow_a_sound_text_model_raises_no_alarm() {
    let on_ollama = with_an_ollama_model("text-model/Modelfile");
    for (sandbox, server) in
        [(beside_the_rig(), format!("{LLAMA_SERVER} {SOUND}")), (on_ollama, format!("{OLLAMA} serve"))]
    {
        diagnose(&sandbox, "", &server).exits(0).says("No fault was found in what was checked");
        assert!(steps(&result(&sandbox)).ends_with("known-answers text-requests compare"));
        diagnose(&sandbox, "--prompt Hello", &server).exits(0);
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare, and its model-500m"]
fn slow_sound_vision_models_raise_no_alarm_on_known_answers() {
    for model in ["model-512", "model-500m"] {
        let server = format!("{LLAMA_SERVER} -m rig/{model}/text.gguf --mmproj rig/{model}/mmproj-f32.gguf");
        probe(&beside_the_rig(), "--sequence known-answers", &server).exits(0);
        probe(
            &with_an_ollama_model(&format!("{model}/Modelfile.f32")),
            "--sequence known-answers",
            &format!("{OLLAMA} serve"),
        )
        .exits(0);
    }
}

#[test]
#[ignore = "needs matrices/rig/prepare, and VDIAG_TEST_PYTHON"]
fn slow_a_projector_with_its_channels_reversed_is_found() {
    let sandbox = beside_the_rig();
    sandbox.write("reversed.gguf", sandbox.read("rig/model-512/mmproj-f32.gguf"));
    let script = "import gguf
patches = next(one.data for one in gguf.GGUFReader('reversed.gguf', 'r+').tensors if one.name == 'v.patch_embd.weight')
patches[:] = patches[:, ::-1].copy()";
    let mut python = std::process::Command::new(std::env::var_os("VDIAG_TEST_PYTHON").unwrap());
    Ran::of(python.args(["-c", script]).current_dir(sandbox.path(""))).exits(0);
    let server = format!("{LLAMA_SERVER} -m rig/model-512/text.gguf --mmproj reversed.gguf");
    diagnose(&sandbox, "", &server).exits(1).says("red is called blue");
    assert_eq!(result(&sandbox)["cause"]["kind"], "exchanged-colours");
}
