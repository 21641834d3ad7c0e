//! `vdiag doctor`

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::support::{Ran, Sandbox};

/// Two rows of 65,504 + x·1, with x on either side of the point of overflow.
fn vectors(family: &str, d: [u16; 2]) -> Vec<u8> {
    let bytes =
        [[0x4C00, 0x4BFF], [0x3C00; 2], [0x7BFF; 2], d].map(|values: [u16; 2]| values.map(u16::to_le_bytes).concat());
    let shapes = [("a", vec![2, 1]), ("b", vec![2, 1]), ("c", vec![2]), ("d", vec![2])];
    let tensors = shapes
        .into_iter()
        .zip(&bytes)
        .map(|((name, shape), bytes)| (name, TensorView::new(Dtype::F16, shape, bytes).unwrap()));
    let labels =
        [("family", family), ("input", "f16"), ("accumulate", "f16")].map(|(key, value)| (key.into(), value.into()));
    safetensors::serialize(tensors, Some(labels.into())).unwrap()
}

#[test]
fn one_wrong_bit_is_a_fault() {
    let sandbox = Sandbox::new();
    sandbox.write("v/right.safetensors", vectors("ampere", [0x7C00, 0x7BFF]));
    sandbox.run("doctor --vectors v").exits(0).says("2 of 2 rows match");
    sandbox.write("v/wrong.safetensors", vectors("hopper", [0x7C00, 0x7BFE]));
    sandbox.run("doctor --vectors v").exits(1).says("MISMATCH wrong.safetensors: 1 of 2 rows, first in row 1");
    let vectors = sandbox.run("doctor --vectors v --json").exits(1).json()["vectors"].take();
    assert_eq!([&vectors["rows"], &vectors["matched"]], [&json!(4), &json!(3)]);
}

#[test]
fn no_vectors_is_not_a_pass() {
    let sandbox = Sandbox::new();
    sandbox.run("doctor").exits(0).says(env!("CARGO_PKG_VERSION"));
    sandbox.run("doctor --vectors absent").fails(2, "absent");
    sandbox.run("doctor --vectors .").fails(2, "no .safetensors files");
    sandbox.run("doctor --vectors qwen").fails(2, "not a file of vectors");
    sandbox.write("v/a.safetensors", vectors("cdna", [0; 2]));
    sandbox.run("doctor --vectors v").fails(2, "no model of the family cdna");
    sandbox.write("v/a.safetensors", &vectors("volta", [0; 2])[..100]);
    sandbox.run("doctor --vectors v").fails(2, "not a whole safetensors file");
}

#[test]
#[ignore = "needs the folder of measured and simulated vectors, named by VDIAG_TEST_VECTORS"]
fn all_stored_vectors_match_bit_for_bit() {
    let folder = std::env::var_os("VDIAG_TEST_VECTORS").expect("VDIAG_TEST_VECTORS must name the folder of vectors");
    let result = Ran::of(Sandbox::new().command("doctor --json --vectors").arg(folder)).exits(0).json();
    assert!(result["vectors"]["rows"] == 19_600 && result["vectors"]["matched"] == 19_600, "{result:#}");
}
