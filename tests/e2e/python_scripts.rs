//! `vdiag trace` on the programs of tests/oracle/traced_programs.py, which are no servers.

use serde_json::{Value, json};

use crate::diagnose::result;
use crate::support::traced::{assert_has, assert_near, fault, product};
use crate::support::{Ran, Sandbox, root, text};

fn python() -> String {
    std::env::var("VDIAG_TEST_PYTHON").expect("VDIAG_TEST_PYTHON must name a Python with PyTorch")
}

#[track_caller]
fn trace(options: &str, program: &str, status: i32) -> (Ran, Value) {
    let (sandbox, script) = (Sandbox::online(), root().join("tests/oracle/traced_programs.py"));
    let ran = Ran::of(sandbox.command(&format!("trace {options} -o out --")).args([&python(), text(&script), program]));
    (ran.exits(status), result(&sandbox)["cells"][0].take())
}

/// `size` is the value in f32.
#[track_caller]
fn assert_overflows(program: &str, expected: Value, size: f64) {
    let (_, cell) = trace("", program, 1);
    assert_has(fault(&cell, 0), expected);
    assert_has(
        fault(&cell, 0),
        json!({"kind": "non-finite", "cause": "output", "evidence": "measured", "backend": "CPU"}),
    );
    assert_near(&fault(&cell, 0)["true_result"], size);
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON and Hugging Face"]
fn the_overflow_of_flan_t5_small_is_found() {
    let (ran, cell) = trace("", "flan-t5-half", 1);
    let weight = "encoder.block.6.layer.1.DenseReluDense.wo.weight";
    assert_has(fault(&cell, 0), json!({"weight": weight, "cause": "output", "framework": "pytorch"}));
    let in_f32 = crate::support::oracle("flan_t5.py", &["translate English to German: The house is wonderful."]);
    assert_near(&fault(&cell, 0)["true_result"], in_f32.trim().parse().unwrap());
    ran.says("dtype=torch.bfloat16").says("through the next norm in float32");
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON"]
fn masks_copies_training_and_logs_raise_no_alarm() {
    let (ran, cell) = trace("", "healthy", 0);
    ran.says("No module went non-finite, in 17 forward passes").says("was not judged");
    assert_has(product(&cell, 0, "layers.2.down.weight"), json!({"stored": "f16", "backends": ["CPU"]}));
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON"]
fn slow_each_overflow_is_placed_at_its_weight_or_operation() {
    let down = json!({"op": "Linear", "weight": "layers.1.down.weight"});
    assert_overflows("output", down.clone(), 102_400.0);
    assert_overflows("crash", down, 102_400.0);
    assert_overflows("large-input", json!({"weight": "0.weight"}), 102_400.0);
    assert_overflows("gate-times-up", json!({"op": "aten.mul", "node": "layers.1", "weight": null}), 90_000.0);
    assert_overflows("residual", json!({"op": "aten.add_", "node": "1.layers.1"}), 80_000.0);
    assert_overflows("downwards", json!({"op": "aten.add"}), 80_000.0);
    assert_overflows("with-a-loss", json!({"op": "aten.mul"}), 80_000.0);
    assert_overflows("encoder-layer", json!({"weight": "linear2.weight"}), 102_400.0);
    for program in ["in-a-tuple", "in-a-dataclass", "in-an-object"] {
        assert_overflows(program, json!({"op": "aten.mul"}), 5_120_000.0);
    }
    assert_overflows("in-the-loss", json!({"op": "aten.mse_loss", "node": "MSELoss"}), 90_000.0);
    assert_overflows("with-its-input-overwritten", json!({"weight": "inner.weight"}), 102_400.0);
    assert_overflows("under-its-own-autocast", json!({"weight": "inner.1.weight"}), 102_400.0);
    assert_overflows("beside-a-mask-parameter", json!({"op": "aten.mul"}), 90_000.0);
    assert_overflows("in-the-decoder", json!({"weight": "lm_head.weight"}), 102_400.0);
    assert_overflows("partly-downwards", json!({"op": "aten.mul"}), 80_000.0);
    assert_has(fault(&trace("", "hooked", 1).1, 0), json!({"op": "forward hook of", "cause": null}));
    assert_overflows("ranks", json!({"weight": "part.layers.1.down.weight", "rank": 1}), 102_400.0);
}

#[test]
#[ignore = "needs VDIAG_TEST_MLX"]
fn slow_the_same_in_mlx_even_where_it_compiles() {
    let (sandbox, script) = (Sandbox::online(), root().join("tests/oracle/traced_in_mlx.py"));
    let python = std::env::var("VDIAG_TEST_MLX").unwrap();
    let first_fault = |options: &str, biases: [&str; 2], status| {
        Ran::of(sandbox.command(&format!("trace {options} -o out --")).args([&python, text(&script)]).args(biases))
            .exits(status);
        fault(&result(&sandbox)["cells"][0], 0).clone()
    };
    assert_eq!(first_fault("", ["1", "1"], 0), Value::Null);
    let output = json!({"weight": "layers.1.down.weight", "cause": "output", "framework": "mlx"});
    assert_has(&first_fault("", ["40", "1"], 1), output.clone());
    assert_has(&first_fault("--emulate ada", ["40", "1"], 1), output);
    assert_has(
        &first_fault("", ["300", "300"], 1),
        json!({"op": "mx.mul", "node": "layers.1", "true_result": 90_000.0}),
    );
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON"]
fn slow_what_is_no_overflow_is_not_called_one() {
    let (_, cell) = trace("", "damaged", 1);
    assert_has(fault(&cell, 0), json!({"cause": "weight", "tensor": "layers.2.norm.weight"}));
    trace("", "handed-in", 1).0.says("The program handed it NaN or infinity in its first argument");
    trace("", "compiled", 1)
        .0
        .says("the fault is likely in the compiled path")
        .says("TORCH_COMPILE_DISABLE=1")
        .says("set_fastpath_enabled(False)");
    for program in ["trained-linear", "trained-embedding"] {
        let (ran, cell) = trace("", program, 1);
        assert_has(fault(&cell, 0), json!({"cause": "update", "tensor": "0.weight"}));
        ran.says("The program has changed 0.weight").says("Keep them in float32");
    }
    for program in ["distances", "nearest-in-f16", "with-a-mask-in-its-result"] {
        trace("", program, 0).0.says("were taken for a mask");
    }
    assert_has(fault(&trace("", "distances-times-zero", 1).1, 0), json!({"output_max": "nan", "cause": null}));
    assert_has(fault(&trace("", "overflow-after-distances", 1).1, 0), json!({"op": "aten.mul", "output_max": "inf"}));
    trace("", "padded-batch", 0);
    trace("--promote x", "warm-up-and-padding", 0).0.says("in 1 forward pass").says("--promote did nothing");
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON and Hugging Face"]
fn slow_bfloat16_shows_what_would_not_fit_and_emulation_what_would_not_sum() {
    let (ran, cell) = trace("", "flan-t5-bfloat16", 0);
    ran.says("In float16 it would overflow").says("encoder.block.6.layer.1.DenseReluDense.wo.weight");
    assert_has(&cell["steps"][0]["trace"]["beyond_f16"], json!({"value": "output"}));

    assert_eq!(trace("", "cancelling-sums", 0).1["steps"][0]["trace"]["beyond_f16"], Value::Null);
    for gpu in ["volta", "ampere"] {
        let (_, cell) = trace(&format!("--emulate {gpu}"), "cancelling-sums", 1);
        assert_has(
            fault(&cell, 0),
            json!({"weight": "layers.1.down.weight", "cause": "partial-sum", "evidence": "emulated"}),
        );
    }
    let (_, cell) = trace("--emulate ampere", "healthy", 0);
    assert_eq!(product(&cell, 0, "layers.2.down.weight")["emulated"], true);
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON"]
fn slow_the_program_keeps_its_own_sitecustomize_and_survives_the_tracer() {
    let sandbox = Sandbox::online();
    sandbox.write("own/sitecustomize.py", "import torch\nWORD = 'Chained'");
    sandbox
        .write("a.py", "import sitecustomize, torch\ntorch.nn.Linear(2, 2)(torch.ones(2))\nprint(sitecustomize.WORD)");
    let printed = || result(&sandbox)["cells"][0]["steps"][0]["reply"]["text"].take();
    let line = |command: &str| format!("trace -o out -- {}", command.replace("python", &python()));
    Ran::of(sandbox.command(&line("python a.py")).env("PYTHONPATH", "own")).exits(0);
    assert_eq!(printed(), "Chained\n");
    sandbox.run(&line("env PYTHONPATH=own python a.py")).exits(0);
    assert_eq!(printed(), "Chained\n");

    sandbox.write(
        "b.py",
        "import torch\ntorch.Tensor.aminmax = None\ntorch.nn.Linear(2, 2)(torch.ones(2))\nprint('Done')",
    );
    sandbox.run(&line("python b.py")).exits(125).says("the Python tracer failed");
    assert_eq!(printed(), "Done\n");
    sandbox.run(&line("python -I b.py")).exits(125).says("with -E, -I or -S, Python does not load the tracer");
}
