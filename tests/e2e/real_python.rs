//! Real Python servers, on the models of tests/oracle/plant_for_python.py.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::diagnose::{issue, result, steps};
use crate::real_for_server::Server;
use crate::support::guarded::{Answer, Guarded, send};
use crate::support::traced::{assert_has, assert_near, beside_the_rig, fault, product};
use crate::support::{Ran, Sandbox};

const LAST_MLP: &str = "model.vision_model.encoder.layers.11.mlp.fc2.weight";

#[derive(Clone, Copy)]
enum Engine {
    Transformers,
    Vllm,
    Mlx,
}

impl Engine {
    fn command(self, model: &str) -> String {
        let variable = |name: &str| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
        let model = format!("rig/for-python/{model}");
        match self {
            Self::Transformers => {
                let program = Path::new(&variable("VDIAG_TEST_PYTHON")).with_file_name("transformers");
                format!("{} serve {model} --dtype float16", program.display())
            }
            Self::Vllm => format!(
                "env VLLM_CPU_OMP_THREADS_BIND=nobind {} serve {model} --dtype float16 --enforce-eager --max-model-len 1024 \
                 --kv-cache-memory-bytes 200000000 --gpu-memory-utilization 0.2",
                variable("VDIAG_TEST_VLLM")
            ),
            Self::Mlx => format!("{} -m mlx_vlm.server --model {model}", variable("VDIAG_TEST_MLX")),
        }
    }
}

fn sandbox() -> Sandbox {
    let sandbox = beside_the_rig();
    sandbox.run("pattern checker --size 512x512 -o checker.png").exits(0);
    sandbox
}

fn run(sandbox: &Sandbox, job: &str, command: &str) -> Ran {
    sandbox.run(&format!("{job} --max-tokens 8 -o out -- {command}"))
}

fn traced(result: &Value) -> &Value {
    &result["stages"].as_array().unwrap().iter().find(|stage| stage["task"]["kind"] == "trace").unwrap()["attempt"]
}

#[track_caller]
fn assert_mended(sandbox: &Sandbox, part: &str, remedy: &str) -> Value {
    let result = result(sandbox);
    assert_has(
        &result["cause"],
        json!({"kind": "f16-overflow", "evidence": "measured", "likely": false, "part": part}),
    );
    assert_has(&result["fix"], json!({"remedy": remedy, "confirmed": true}));
    let command = result["fix"]["commands"][0].to_string();
    assert!(!command.contains("port") && command.matches("--dtype").count() <= 1, "{command}");
    result
}

/// Gives the trace.
fn mend_the_tower(engine: Engine, kind: &str) -> Value {
    let sandbox = sandbox();
    run(&sandbox, "diagnose checker.png", &engine.command("tower")).exits(1).says("and the fix is confirmed");
    let result = assert_mended(&sandbox, "vision", "bfloat16");
    assert!(steps(&result).starts_with("read-files health send trace fix"), "{}", steps(&result));
    let trace = traced(&result);
    assert_has(fault(trace, 1), json!({"weight": LAST_MLP, "cause": "output"}));
    assert_near(&fault(trace, 1)["true_result"], 86_000.0);
    assert_eq!([fault(trace, 0), &trace["server"]["dialect"]], [&Value::Null, &json!(kind)]);
    assert!(trace["server"]["command"].to_string().contains(r#""--host","127.0.0.1""#));
    // An engine that multiplies by several weights at once still has each under its name in the checkpoint.
    assert_eq!(product(trace, 0, "model.text_model.layers.3.self_attn.k_proj.weight")["part"], "language");
    let issue = issue(&sandbox);
    assert!(issue.replace('\\', "").contains(&format!("Tensor: {LAST_MLP}")) && !issue.contains("rig/"), "{issue}");
    trace.clone()
}

fn mend_the_language_model(engine: Engine, op: &str) {
    let sandbox = sandbox();
    run(&sandbox, "diagnose --prompt Hello", &engine.command("language")).exits(1);
    let result = assert_mended(&sandbox, "language", "bfloat16");
    let found = fault(traced(&result), 0);
    assert!(found["op"] == op && found["node"].as_str().unwrap().contains("layers.11.mlp"), "{found:#}");
}

fn trace_a_healthy_model(engine: Engine) {
    run(&sandbox(), "trace checker.png", &engine.command("healthy")).exits(0).says("No module went non-finite");
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON and the rig"]
fn an_overflow_in_the_tower_on_transformers_ends_in_a_confirmed_fix() {
    assert_eq!(mend_the_tower(Engine::Transformers, "transformers")["pattern"], "HXH");
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON and the rig"]
fn an_overflow_in_the_language_model_on_transformers_ends_in_a_confirmed_fix() {
    mend_the_language_model(Engine::Transformers, "aten.mul");
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON and the rig"]
fn a_healthy_model_on_transformers_has_no_fault() {
    trace_a_healthy_model(Engine::Transformers);
}

#[test]
#[ignore = "needs VDIAG_TEST_VLLM and the rig"]
fn slow_the_tower_on_vllm_which_stays_poisoned() {
    let trace = mend_the_tower(Engine::Vllm, "vllm");
    assert_eq!([&trace["pattern"], &fault(&trace, 2)["kind"]], ["HXX", "stale-cache"]);
}

#[test]
#[ignore = "needs VDIAG_TEST_VLLM and the rig"]
fn slow_the_language_model_and_a_healthy_one_on_vllm() {
    mend_the_language_model(Engine::Vllm, "aten.mul");
    trace_a_healthy_model(Engine::Vllm);
}

#[test]
#[ignore = "needs VDIAG_TEST_MLX and the rig"]
fn slow_the_tower_on_mlx() {
    mend_the_tower(Engine::Mlx, "mlx-vlm");
}

#[test]
#[ignore = "needs VDIAG_TEST_MLX and the rig"]
fn slow_the_language_model_and_a_healthy_one_on_mlx() {
    mend_the_language_model(Engine::Mlx, "mx.mul");
    trace_a_healthy_model(Engine::Mlx);
}

/// As a user would have started it, before vdiag runs.
fn running(sandbox: &Sandbox, engine: Engine, model: &str) -> Server {
    Server::start(|port| {
        let mut command = Command::new("env");
        command.args(engine.command(model).split_whitespace()).args([
            "--host",
            "127.0.0.1",
            "--port",
            &port.to_string(),
        ]);
        command.current_dir(sandbox.path(""));
        command
    })
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON, VDIAG_TEST_MLX and the rig"]
fn slow_a_running_server_is_recognised_and_its_overflow_is_predicted_and_guarded_against() {
    for (engine, kind, rest) in [
        (Engine::Transformers, "transformers", "tower --dtype float16"),
        (Engine::Mlx, "mlx-vlm", "mlx_vlm.server --model"),
    ] {
        let sandbox = sandbox();
        let server = running(&sandbox, engine, "tower");
        let ran = sandbox.run(&format!("diagnose checker.png --max-tokens 8 -o out --url {}", server.url)).exits(1);
        let ran = ran.says(&format!("Diagnosis of {kind} with tower")).says("bfloat16").says(rest);
        assert!(!ran.stdout.contains("bisect size"), "{}", ran.stdout);
        assert_has(
            &result(&sandbox)["cause"],
            json!({"kind": "f16-overflow", "evidence": "predicted", "weight": LAST_MLP}),
        );

        let trigger = String::from_utf8(sandbox.read("out/request.json")).unwrap();
        std::fs::remove_dir_all(sandbox.path("out")).unwrap();
        let guard = Guarded::start(&sandbox, &format!("--url {}", server.url));
        let answer =
            Answer::of(send(&guard.address, "/v1/chat/completions", "Content-Type: application/json\r\n", &trigger));
        assert_eq!((answer.status, &answer.error["code"]), (422, &json!("garbled_reply")), "{answer:?}");
    }
}

#[test]
#[ignore = "needs VDIAG_TEST_MLX and the rig"]
fn slow_a_server_that_runs_on_without_its_model_is_not_tested() {
    let sandbox = sandbox();
    sandbox.write("broken/config.json", "{}");
    let command = Engine::Mlx.command("healthy").replace("rig/for-python/healthy", "broken");
    run(&sandbox, "probe checker.png", &command).exits(125).says("could not load its model");
}

#[test]
#[ignore = "needs VDIAG_TEST_VLLM and the rig"]
fn slow_the_length_of_prompts_is_checked_up_to_the_end_of_vllms_context() {
    let command = format!("probe --sequence prompt-length -o out -- {}", Engine::Vllm.command("healthy-512"));
    sandbox().run(&command).exits(0).says("Prompts of up to 1023 tokens were answered");
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON and the rig"]
fn slow_hardware_without_bfloat16_gets_a_rescaled_folder() {
    let sandbox = sandbox();
    sandbox.write(
        "old-gpu.sh",
        "case \"$*\" in *bfloat16*) echo 'no bfloat16 on this GPU' >&2; exit 1;; esac\nexec \"$@\"",
    );
    let command = format!("sh old-gpu.sh {}", Engine::Transformers.command("tower"));
    run(&sandbox, "diagnose checker.png", &command).exits(1).says("serve out/fixed --dtype float16");
    assert_mended(&sandbox, "vision", "rescale");
    sandbox.run("repair --from out -o again").exits(0).says("Traced again with it, the server has no fault (HHH)");
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON and the rig"]
fn slow_a_whole_diagnosis_of_a_healthy_transformers_finds_nothing() {
    let command = Engine::Transformers.command("healthy-512").replace("float16", "float32 --max-model-len 700");
    // So small a model loops when it is asked to describe an image.
    let sandbox = sandbox();
    let mut diagnose = sandbox.command("diagnose red-circle.png --expect red -o out --prompt");
    diagnose.args(["What color is the circle?", "--"]).args(command.split_whitespace());
    Ran::of(&mut diagnose).exits(0).says("No fault was found");
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON, VDIAG_TEST_VLLM and the rig"]
fn slow_a_wrong_weight_is_placed_across_engines_and_a_sound_model_is_not_blamed() {
    let llama_server = "rig/llama.cpp/bin/llama-server -c 1024 -m rig/model/text-f32.gguf";
    let compare = |own: &str, other: &str| {
        let sandbox = beside_the_rig();
        let mut compare = sandbox.command("compare --prompt Hello --max-tokens 8 -o out");
        Ran::of(compare.args(["--against-command", other, "--"]).args(own.split_whitespace()));
        result(&sandbox)["references"][0].take()
    };
    let [healthy, wrong] = ["healthy", "wrong"].map(|model| Engine::Transformers.command(model));
    for other in [llama_server, &Engine::Vllm.command("healthy")] {
        let found = compare(&wrong, other);
        assert_has(
            &found["first_divergence"],
            json!({"stage": "output", "weight": "model.text_model.layers.7.self_attn.o_proj.weight"}),
        );
        assert_eq!(found["verdict"], "differs");
        let sound = compare(other, &healthy);
        let errors = sound["by_block"][0]["errors"].as_array().unwrap();
        assert!(
            sound["first_divergence"].is_null()
                && errors[1..31].iter().all(|error| error.as_f64().is_some_and(|error| error < 0.05)),
            "{errors:?}"
        );
    }
    let found = compare(&format!("{llama_server} --rope-freq-base 1000"), &healthy);
    assert_has(&found["first_divergence"], json!({"name": "RoPE base", "values": ["1000", "100000"]}));
}
