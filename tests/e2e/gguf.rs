//! Reading GGUF files.

use std::path::Path;

use serde_json::{Value, json};
use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_image::Size;
use vdiag_tower::{Model, Options};

use crate::support::checkpoint::Tiny;
use crate::support::gguf::{Gguf, Q8_0};
use crate::support::{FAMILIES, Sandbox, assert_cases_match, fixture, named, number, oracle, text};

fn assert_types_read_as_in_python(file: &Path, rows: usize) {
    let tensors = Checkpoint::find(text(file), &Hub::from_env()).unwrap().tensors(&[], &mut |_, _| {}).unwrap();
    let types: Vec<&str> =
        tensors.names().filter_map(|name| name.strip_prefix("v.")?.strip_suffix(".values")).collect();
    assert!(types.len() >= 25, "{types:?}");
    for stored in types {
        let [packed, values] =
            ["", ".values"].map(|suffix| tensors.get(&format!("v.{stored}{suffix}"), &[rows, 512]).unwrap());
        assert_eq!((packed.stored().name(), values.stored().name()), (stored, "F32"));
        assert!(packed.read().unwrap() == values.read().unwrap(), "{stored}");
        assert!(packed.rows(1..rows).read().unwrap() == values.read().unwrap()[512..], "rows of {stored}");
    }
}

#[test]
fn each_stored_type_reads_as_in_the_gguf_package() {
    assert_types_read_as_in_python(&fixture("stored-types.gguf"), 2);
}

#[test]
#[ignore = "needs Python with gguf"]
fn large_tensors_read_as_in_the_gguf_package() {
    let sandbox = Sandbox::new();
    oracle("stored_types.py", &[text(&sandbox.path("large.gguf")), "--rows", "1001"]);
    assert_types_read_as_in_python(&sandbox.path("large.gguf"), 1001);
}

#[test]
#[ignore = "needs Python with gguf and transformers"]
fn slow_every_family_written_by_the_gguf_package_matches_transformers() {
    let sandbox = Sandbox::new();
    for folder in FAMILIES.map(|family| fixture("tiny").join(family)) {
        oracle("to_gguf.py", &[text(&folder), text(&sandbox.path("converted"))]);
        assert_cases_match(&sandbox, &folder, "converted/mmproj.gguf");
    }
}

#[test]
fn each_layout_and_quirk_matches_transformers() {
    let (sandbox, plain) = (Sandbox::new(), Gguf::mmproj(&Tiny::qwen()));
    let swapped = plain.clone().renamed(&[("ffn_up", "was_up"), ("ffn_down", "ffn_up"), ("was_up", "ffn_down")]);
    let mut misleading = plain.clone();
    let keys = misleading.metadata.as_object_mut().unwrap();
    keys.extend(
        [("feed_forward_length", 3584), ("image_size", 560)]
            .map(|(key, size)| (format!("clip.vision.{key}"), json!(size))),
    );
    let projector = keys.remove("clip.projector_type").unwrap();
    keys.insert("clip.vision.projector_type".into(), projector);
    for file in [plain, swapped, misleading, Gguf::combined(&Tiny::qwen())] {
        // Known by its content, like a blob.
        sandbox.write("sha256-0a", file.bytes());
        assert_cases_match(&sandbox, &fixture("tiny/qwen2_5_vl"), "sha256-0a");
    }
}

#[test]
fn a_quantized_tensor_is_named_in_the_result_and_stays_close() {
    let (sandbox, plain) = (Sandbox::new(), Gguf::mmproj(&Tiny::qwen()));
    sandbox.write("plain.gguf", plain.bytes());
    sandbox.write("q8.gguf", plain.storing("v.blk.1.attn_v.weight", Q8_0).bytes());
    let [plain, q8] =
        ["plain", "q8"].map(|name| sandbox.run(&format!("activations a.png -m {name}.gguf --json")).exits(0).json());
    assert_eq!((&q8["engine"], &q8["model"]["stored"]), (&json!("llama.cpp-1.0"), &json!({"F16": 23, "Q8_0": 1})));
    let says_8_bits = |result: &Value| result["engines"][0]["unmodelled"].to_string().contains("8 bits");
    assert!(says_8_bits(&q8) && !says_8_bits(&plain));
    let v = |result: &Value| named(&result["images"][0]["lanes"]["f16"]["gemms"], "blocks.1.attn.v").clone();
    assert!(v(&q8)["stored"] == "Q8_0" && v(&q8)["compute"] == "f32" && v(&plain)["compute"] == "f16");
    assert!((number(&v(&q8)["output_max"]) / number(&v(&plain)["output_max"]) - 1.0).abs() < 0.02);
}

#[test]
fn what_cannot_be_run_is_refused_by_name() {
    let (sandbox, good) = (Sandbox::new(), Gguf::mmproj(&Tiny::qwen()));
    let changed = |change: &dyn Fn(&mut Gguf)| {
        let mut file = good.clone();
        change(&mut file);
        file.bytes()
    };
    let with = |key: &'static str, value: Value| changed(&|file| file.metadata[key] = value.clone());
    let mut text_only = Gguf::combined(&Tiny::qwen());
    text_only.tensors.retain(|name, _| name.starts_with("blk."));
    for (bytes, words) in [
        (good.clone().storing("v.blk.0.attn_q.weight", 27).bytes(), "v.blk.0.attn_q.weight is stored as I64"),
        (good.clone().storing("v.blk.0.attn_q.weight", 27).bytes(), "vdiag trace"),
        (with("clip.projector_type", json!("pixtral")), "vdiag trace"),
        (good.clone().storing("v.blk.0.attn_q.weight", 999).bytes(), "the unknown type 999"),
        (good.clone().storing("v.blk.0.ffn_down.weight", Q8_0).bytes(), "not whole blocks of Q8_0"),
        (text_only.bytes(), "is a text-only model (qwen25vl)"),
        (with("clip.projector_type", json!("pixtral")), "of the family \"pixtral\""),
        (with("clip.vision.block_count", json!(4)), "has no tensor v.blk.3.ln1.weight"),
        (with("clip.vision.block_count", json!(4_000_000_000u32)), "clip.vision.block_count is 4000000000"),
        (with("clip.vision.attention.head_count", json!(5)), "is not a multiple of 5"),
        (with("clip.vision.image_std", json!([0.0, 1.0, 1.0])), "image_std"),
        (with("general.alignment", json!(48)), "no power of two"),
        (
            changed(&|file| drop(file.metadata.as_object_mut().unwrap().remove("clip.vision.n_wa_pattern"))),
            "lacks the key",
        ),
        (changed(&|file| drop(file.tensors.remove("mm.2.weight"))), "has no tensor mm.2.weight"),
        (changed(&|file| file.tensors.get_mut("mm.0.bias").unwrap().1.fill(f32::NAN)), "non-finite weights"),
        (b"version https://git-lfs".into(), "Git LFS pointer"),
        (b"<html>".into(), "a web page"),
        (b"some notes".into(), "does not start as a GGUF file does"),
    ] {
        sandbox.write("model.gguf", bytes);
        sandbox.run("activations a.png --model model.gguf").fails(2, words);
    }
    sandbox.run("activations a.png --model models/missing.gguf").fails(2, "does not exist");
}

#[test]
fn absurd_sizes_are_refused_before_anything_is_allocated() {
    let (sandbox, good) = (Sandbox::new(), Gguf::combined(&Tiny::qwen()).bytes());
    let after = |name: &str| good.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap() + name.len();
    let (tensor, huge) = (after("v.blk.0.attn_k.weight"), 1u64 << 62);
    for (at, value, words) in [
        (8, huge, "claims 4611686018427387904 tensors"),
        (16, huge, "keys, and the limit"),
        (24, huge, "bytes for one name"),
        (after("general.architecture") + 4, huge, "in the key general.architecture"),
        (after("tokenizer.ggml.tokens") + 8, huge, "items in one list"),
        (after("tokenizer.ggml.token_type") + 8, 1 << 24, "claims too much"),
        (tensor, 5, "claims 5 dimensions"),
        (tensor + 4, huge, "claims the shape"),
        (tensor + 4, 0, "claims the shape"),
        (tensor + 4, 1 << 20, "truncated"),
        (tensor + 24, u64::MAX, "truncated"),
    ] {
        sandbox.write("model.gguf", [&good[..at], &value.to_le_bytes(), &good[at + 8..]].concat());
        sandbox.run("tokens a.png --model model.gguf").fails(2, words);
    }
}

#[test]
fn no_cut_and_no_changed_byte_of_a_header_panics() {
    let (sandbox, good) = (Sandbox::new(), Gguf::mmproj(&Tiny::qwen()).bytes());
    let open = |bytes: &[u8]| {
        sandbox.write("model.gguf", bytes);
        let model = Model::find(text(&sandbox.path("model.gguf")), &Hub::from_env())?;
        model.sizes(Size::new(60, 40), &Options::default())?;
        model.load(&mut |_, _| {}).map(drop)
    };
    assert!(open(&good).is_ok());
    for length in (0..4000).step_by(7).chain((4000..good.len() - 32).step_by(4999)) {
        assert!(open(&good[..length]).unwrap_err().to_string().contains("truncated"), "cut to {length}");
    }
    let flipped = |at: usize| [&good[..at], &[good[at] ^ (1 << (at % 8))], &good[at + 1..]].concat();
    assert!((0..1200).chain((1200..3600).step_by(5)).filter(|&at| open(&flipped(at)).is_err()).count() > 1000);
}
