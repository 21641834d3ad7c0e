//! `vdiag repair --method rescale`, on tiny checkpoints with planted faults.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use vdiag_checkpoint::Hub;
use vdiag_image::ImageFile;
use vdiag_record::{Activations, Architecture, CEILING, F16Value, Headroom, Image, Number, Status};
use vdiag_tower::{Backend, Compute, Cpu, Model, Options, Rescaling, Run, Tower};

use crate::support::checkpoint::Tiny;
use crate::support::gguf::{Gguf, Q8_0};
use crate::support::hub::TestHub;
use crate::support::{FAMILIES, Ran, SMOLVLM, Sandbox, fixture, number, oracle, read_json, text};

const LAST_MLP: &str = "visual.blocks.2.mlp.down_proj.weight";

fn load(path: &Path) -> Tower {
    Model::find(text(path), &Hub::from_env()).unwrap().load(&mut |_, _| {}).unwrap()
}

fn in_f32(tower: &Tower) -> Run<Cpu> {
    let options = Options { lanes: vec![Compute::F32], ..Options::default() };
    let image = ImageFile::read(&fixture("pillow/rgb.png")).unwrap().decode().unwrap();
    tower.run(&Cpu::new(Architecture::Ampere, false), &image, &options, &mut |_| {}).unwrap()
}

fn largest_change(old: &Run<Cpu>, new: &Run<Cpu>) -> f32 {
    let [old, new] = [old, new].map(|run| [vec![run.outputs[0].1.clone()], run.side_outputs.clone()].concat());
    let changes = new.iter().zip(&old).map(|(new, old)| Cpu::new(Architecture::Ampere, false).relative_error(new, old));
    changes.map(Result::unwrap).max_by(f32::total_cmp).unwrap()
}

/// Claims that one side of one GEMM is too large, for each in turn. Returns the sides that cannot be lowered.
fn lower_each_side(sandbox: &Sandbox, model: &Path) -> Vec<String> {
    let (tower, mut fixed) = (load(model), Vec::new());
    let old = in_f32(&tower);
    let gemms = tower.gemms().map(|(gemm, _)| gemm).filter(|gemm| !gemm.starts_with("blocks.1."));
    for (gemm, part) in gemms.flat_map(|gemm| [(gemm, F16Value::Input), (gemm, F16Value::Output)]) {
        let size = Number(2.0 * CEILING);
        let place = Headroom { gemm: gemm.into(), status: Status::Overflows, part, max_abs: size, bound: size };
        let mut rescaling = Rescaling::new(&tower);
        if !rescaling
            .lower(&Activations {
                images: vec![Image { headroom: vec![place], ..Image::default() }],
                margin: 0.75,
                ..Activations::default()
            })
            .unwrap()
        {
            fixed.push(format!("{gemm} {part:?}"));
            continue;
        }
        let mut draft = tower.model().checkpoint().draft(&sandbox.path("new"), &mut |_, _| {}).unwrap();
        rescaling.write(&mut draft).unwrap();
        let new = in_f32(&load(draft.path()));

        let [before, after] = [&old, &new].map(|run| run.image.lanes["f32"].gemm(gemm).unwrap());
        let [before, after] =
            [before, after].map(|one| if part == F16Value::Input { one.input_max.0 } else { one.output_max.0 });
        assert!((before / after - 4.0).abs() < 0.01, "{model:?} {gemm} {part:?}: {before} became {after}");
        // Only an epsilon that cannot follow, or an f16 weight that becomes subnormal, may show.
        let is_exact = rescaling.record().epsilon.is_some() && model.is_dir();
        let change = largest_change(&old, &new);
        assert!(change < if is_exact { 2e-6 } else { 5e-4 }, "{model:?} {gemm} {part:?}: {change}");
    }
    fixed
}

#[test]
fn in_every_family_each_side_of_each_gemm_shrinks_and_the_output_stays() {
    let sandbox = Sandbox::new();
    for family in FAMILIES {
        let fixed = lower_each_side(&sandbox, &fixture("tiny").join(family));
        let in_a_block = Vec::from_iter(fixed.iter().filter_map(|side| side.strip_prefix("blocks.0.")));
        let expected: &[&str] = match family {
            "qwen2_5_vl" | "glm4v" | "glm_ocr" => &["mlp.gate Output"],
            "gemma4" => &["attn.out Input", "mlp.gate Output"],
            "gemma4_unified" => &[],
            "qwen3_vl" => &[
                "mlp.up Output",
                "mlp.down Input",
                "deepstack.up Output",
                "deepstack.down Input",
                "deepstack.down Output",
            ],
            _ => &["mlp.up Output", "mlp.down Input"],
        };
        assert_eq!(in_a_block, expected, "{family}");
        assert!(!fixed.contains(&"patch_embed Output".into()), "{family}");
    }
}

#[test]
#[ignore = "needs Python with the gguf package"]
fn slow_the_same_holds_for_every_family_as_the_gguf_package_writes_it() {
    let sandbox = Sandbox::new();
    for family in FAMILIES {
        oracle("to_gguf.py", &[text(&fixture("tiny").join(family)), text(&sandbox.path("converted"))]);
        let fixed = lower_each_side(&sandbox, &sandbox.path("converted/mmproj.gguf"));
        assert!(!fixed.contains(&"patch_embed Output".into()), "{family}");
    }
}

/// The last block writes values past the ceiling into the stream, or without blocks the first GEMM gives them.
fn planted(family: &str) -> Tiny {
    let mut tiny = Tiny::of(family);
    let endings: &[&str] = match family {
        "gemma4" => &["2.post_feedforward_layernorm.weight"],
        "gemma4_unified" => &["patch_dense.weight"],
        _ => &["2.mlp.fc2.weight", "2.mlp.down_proj.weight", "2.mlp.linear_fc2.weight"],
    };
    let mut tensors = tiny.tensors.iter_mut().filter(|(name, _)| endings.iter().any(|ending| name.ends_with(ending)));
    *tensors.next().unwrap().1 *= 32768.0;
    // Its projector reads the bare stream, and would pass the values on.
    if let Some((_, weight)) =
        tiny.tensors.iter_mut().find(|(name, _)| family == "llava" && name.ends_with("linear_1.weight"))
    {
        *weight /= 1024.0;
    }
    tiny
}

fn in_transformers(sandbox: &Sandbox, model: &str, image: &str, flags: &str) -> Value {
    let paths = [model, image].map(|name| sandbox.path(name));
    let arguments = [text(&paths[0]), text(&paths[1]), "--output"].into_iter().chain(flags.split(' '));
    serde_json::from_str(&oracle("hooks.py", &Vec::from_iter(arguments))).unwrap()
}

fn relative_error(found: &Value, expected: &Value) -> f64 {
    let [found, expected] =
        [found, expected].map(|result| Vec::from_iter(result["output"].as_array().unwrap().iter().map(number)));
    let difference: f64 = found.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
    (difference / expected.iter().map(|x| x * x).sum::<f64>()).sqrt()
}

/// `old` must give NaN in float16. Returns the errors of `new` in float32 and float16.
fn errors_in_transformers(sandbox: &Sandbox, [old, new]: [&str; 2], image: &str, flags: &str) -> [f64; 2] {
    let run = |model, dtype| in_transformers(sandbox, model, image, &format!("{flags}--dtype {dtype}"));
    assert!(run(old, "float16")["stages"]["output"].is_string(), "{old} is finite in float16");
    let truth = run(old, "float32");
    ["float32", "float16"].map(|dtype| relative_error(&run(new, dtype), &truth))
}

fn assert_transformers_is_healed(families: &[&str]) {
    let sandbox = Sandbox::new();
    // transformers leaves this size as it is for every family that it resizes with torchvision alone.
    sandbox.run("pattern enlarge a.png --size 120x84 -o case.png").exits(0);
    for &family in families {
        planted(family).save(&sandbox, family);
        sandbox.run(&format!("repair case.png -m {family} -o {family}-new")).exits(0);
        let [in_f32, in_f16] = errors_in_transformers(&sandbox, [family, &format!("{family}-new")], "case.png", "");
        println!("{family}: off by {in_f32:.1e} in float32 and {in_f16:.1e} in float16");
        assert!(in_f32 < 1e-3 && in_f16 < 3e-2, "{family}: {in_f32} and {in_f16}");
    }
}

#[test]
#[ignore = "needs Python with transformers"]
fn slow_transformers_in_float16_goes_from_nan_to_the_right_output() {
    assert_transformers_is_healed(&["qwen2_5_vl"]);
}

#[test]
#[ignore = "needs Python with transformers"]
fn slow_transformers_in_float16_is_healed_for_every_family() {
    assert_transformers_is_healed(&FAMILIES);
}

#[test]
#[ignore = "needs the SmolVLM weights and Python with transformers"]
fn slow_real_smolvlm_with_a_planted_fault_is_healed_in_transformers() {
    let sandbox = Sandbox::online();
    oracle("plant_in_smolvlm.py", &[SMOLVLM, text(&sandbox.path("old"))]);
    let result = sandbox.run("repair page.png -m old -o new --no-split --json").exits(0).json();
    let [in_f32, in_f16] = errors_in_transformers(&sandbox, ["old", "new"], "page.png", "--no-split ");
    println!("{} off by {in_f32:.1e} in float32 and {in_f16:.1e} in float16", result["rescaled"]["lowered"]);
    assert!(in_f32 < 1e-5 && in_f16 < 3e-2, "{in_f32} and {in_f16}");
}

#[test]
fn every_family_is_cured_with_the_smallest_factor() {
    let sandbox = Sandbox::new();
    for family in FAMILIES {
        planted(family).save(&sandbox, family);
        let result = sandbox.run(&format!("repair a.png -m {family} -o {family}-new --json")).exits(0).json();
        assert_eq!(result["before"]["images"][0]["verdict"], "overflows", "{family}");
        assert!(number(&result["rescaled"]["change"]) < 1e-3 && result["bytes_added"] == 0, "{family}");
        let image = sandbox.measure(&format!("a.png -m {family}-new -e strict-f16 --fail-on marginal"), 0);
        let places = image["headroom"].as_array().unwrap().iter();
        let excess =
            places.map(|place| (number(&place["max_abs"]) / 0.75).max(number(&place["bound"]))).fold(0.0, f64::max);
        assert!(2.0 * excess > 0.9 * 65_504.0, "{family} would have fitted with half the divisor");
    }
}

fn tensors(file: &[u8]) -> BTreeMap<String, Vec<u8>> {
    SafeTensors::deserialize(file)
        .unwrap()
        .tensors()
        .into_iter()
        .map(|(name, view)| (name, view.data().into()))
        .collect()
}

fn leftovers(sandbox: &Sandbox) -> Vec<String> {
    let names = sandbox.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("new") || name.starts_with('.')).collect()
}

#[test]
fn the_folder_is_whole_and_only_the_tensors_in_its_note_differ() {
    let sandbox = Sandbox::new();
    for stored_as in [Dtype::BF16, Dtype::F16, Dtype::F32] {
        let tiny = Tiny { sharded: true, stored_as, ..planted("qwen2_5_vl") };
        tiny.save(&sandbox, "old");
        for file in ["tokenizer.json", "extra/notes.txt", "pytorch_model.bin", ".git/HEAD"] {
            sandbox.write(&format!("old/{file}"), file);
        }
        let ran = sandbox.run("repair a.png -m old -o new/ --force").exits(0).says("the residual stream divided by");
        ran.says("pytorch_model.bin holds weights in another format");
        assert!(!sandbox.path("new/pytorch_model.bin").exists() && sandbox.path("old/pytorch_model.bin").exists());
        assert!(sandbox.read("new/extra/notes.txt") == b"extra/notes.txt" && !sandbox.path("new/.git").exists());
        assert_eq!(leftovers(&sandbox), ["new"]);

        let note = read_json(sandbox.path("new/vdiag-rescale.json"));
        let noted = |name: &str| note["tensors"].as_array().unwrap().iter().any(|tensor| tensor["name"] == name);
        assert!(noted(LAST_MLP) && noted("visual.patch_embed.proj.weight") && !noted("visual.merger.mlp.0.weight"));
        for (file, old) in tiny.files() {
            let new = sandbox.read(&format!("new/{file}"));
            if !["first.safetensors", "second.safetensors"].contains(&file.as_str()) {
                assert!(old == new, "{file}");
                continue;
            }
            assert_eq!(old.len(), new.len());
            let new = tensors(&new);
            tensors(&old).iter().for_each(|(name, bytes)| assert_eq!(*bytes != new[name], noted(name), "{name}"));
        }
    }
}

#[test]
fn an_input_is_cured_across_its_product_and_a_fused_tensor_only_in_its_rows() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::scaled(&[("visual.blocks.1.attn.proj.weight", 1.0 / 65536.0)]));
    tiny.matrix("visual.blocks.1.attn.qkv.weight").slice_mut(ndarray::s![64.., ..]).mapv_inplace(|x| x * 32768.0);
    tiny.save(&sandbox, "old");
    let rescaled = sandbox.run("repair a.png -m old -o new --json").exits(0).json()["rescaled"].take();
    let scaled = rescaled["tensors"].as_array().unwrap().iter().map(|tensor| json!([tensor["name"], tensor["rows"]]));
    let expected = [("qkv.weight", json!([64, 96])), ("qkv.bias", json!([64, 96])), ("proj.weight", Value::Null)];
    assert_eq!(
        Vec::from_iter(scaled),
        expected.map(|(name, rows)| json!([format!("visual.blocks.1.attn.{name}"), rows]))
    );
    assert_eq!(rescaled["change"], 0.0);
}

#[test]
fn flash_attentions_keys_are_lowered_and_its_queries_raised() {
    let (sandbox, mut file) = (Sandbox::new(), Gguf::mmproj(&Tiny::qwen()).storing("v.blk.1.attn_k.weight", 0));
    for (name, (_, values)) in file.tensors.iter_mut() {
        *values *= if name.starts_with("v.blk.1.attn_k") { 65536.0 } else { 1.0 };
    }
    sandbox.write("old.gguf", file.bytes());
    let result = sandbox.run("repair a.png -m old.gguf -o new.gguf --method rescale --json").exits(0).json();
    assert_eq!(result["before"]["images"][0]["first_overflow"]["gemm"], "blocks.1.attn.inputs");
    assert_eq!(
        result["tensors"],
        json!(["k.bias", "k.weight", "q.bias", "q.weight"].map(|name| format!("v.blk.1.attn_{name}")))
    );
}

fn with_one_large(family: &str, ending: &str, factor: f32) -> Tiny {
    let mut tiny = Tiny::of(family);
    *tiny.tensors.iter_mut().find(|(name, _)| name.ends_with(ending)).unwrap().1 *= factor;
    tiny
}

#[test]
fn what_a_norm_makes_too_large_is_found_and_lowered_there() {
    let sandbox = Sandbox::new();
    for (family, tensor, place) in [
        ("gemma3", "post_layernorm.weight", "projector.input"),
        ("paddleocr_vl", "post_layernorm.weight", "projector.input"),
        ("glm_ocr", "1.attn.q_norm.weight", "blocks.1.attn.q_norm"),
        ("gemma4", "1.self_attn.k_norm.weight", "blocks.1.attn.k_norm"),
    ] {
        with_one_large(family, tensor, 32768.0).save(&sandbox, family);
        let result = sandbox.run(&format!("repair a.png -m {family} -o {family}-new --json")).exits(0).json();
        assert_eq!(result["rescaled"]["lowered"][0]["gemm"], place);
    }
}

#[test]
fn an_overflowing_input_does_not_hide_an_output_that_cannot_be_lowered() {
    let sandbox = Sandbox::new();
    for (family, tensor, reason) in
        [("idefics3", "post_layernorm.weight", "language model"), ("qwen2_5_vl", "1.norm1.weight", "both too large")]
    {
        with_one_large(family, tensor, 32768.0).save(&sandbox, family);
        assert!(!sandbox.run(&format!("activations a.png -m {family}")).exits(1).stdout.contains("vdiag repair"));
        let ran = sandbox
            .run(&format!("repair a.png -m {family} -o {family}-new --tolerance 1 --out run"))
            .exits(1)
            .says(reason);
        let result = read_json(sandbox.path("run/result.json"));
        let [before, after] = ["before", "after"].map(|run| {
            let gemms = result[run]["images"][0]["lanes"]["f32"]["gemms"].as_array().unwrap().iter();
            gemms.map(|gemm| number(&gemm["output_max"])).fold(0.0, f64::max)
        });
        assert!(after <= before && !ran.stdout.contains("Serve it"), "{}", ran.stdout);
    }
}

#[test]
fn weights_whose_stream_underflows_in_f16_are_not_written() {
    let (sandbox, mut tiny) = (Sandbox::new(), with_one_large("glm4v", "2.mlp.up_proj.weight", 32768.0));
    *tiny.tensors.iter_mut().find(|(name, _)| name.ends_with("2.mlp.down_proj.weight")).unwrap().1 *= 16384.0;
    tiny.save(&sandbox, "old");
    sandbox.run("repair a.png -m old -o new --out out").exits(1).says("Nothing was written").says("underflow in f16");
    assert!(leftovers(&sandbox).is_empty());
    sandbox.run("report out --format junit").says("<failure");
}

#[test]
fn weights_that_are_far_off_in_f16_are_not_safe_although_nothing_overflows() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::of("llava"));
    for (name, tensor) in &mut tiny.tensors {
        if name.contains("linear_1") {
            *tensor *= 2f32.powi(-23);
        } else if name.ends_with("linear_2.weight") {
            *tensor *= 2f32.powi(15);
        } else if name.ends_with("linear_2.bias") {
            tensor.fill(0.0);
        }
    }
    tiny.save(&sandbox, "old");
    sandbox.run("activations a.png -m old -e strict-f16").says("too much to rely on");
    sandbox.run("repair a.png -m old -o new --out out").exits(1).says("from the f32 one");
    sandbox.run("report out --format junit").says("<failure");
}

#[cfg(unix)]
#[test]
fn only_an_untouched_repair_of_the_same_model_is_replaced_unasked() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let sandbox = Sandbox::new();
    ["idefics3", "gemma3"].iter().for_each(|family| planted(family).save(&sandbox, family));
    std::fs::set_permissions(sandbox.path("idefics3/model.safetensors"), PermissionsExt::from_mode(0o400)).unwrap();
    std::fs::create_dir(sandbox.path("disk")).unwrap();
    [("disk", "link"), ("nowhere", "dangling")].iter().for_each(|(to, name)| symlink(to, sandbox.path(name)).unwrap());
    for output in ["link", "link/", "disk/."] {
        sandbox.run(&format!("repair a.png -m idefics3 -o {output}")).exits(0);
    }
    let mode = sandbox.path("disk/model.safetensors").metadata().unwrap().permissions().mode();
    assert!(sandbox.path("link").is_symlink() && mode & 0o777 == 0o600, "{mode:o}");
    for _ in 0..2 {
        sandbox.run("repair a.png -m disk -o again --margin 0.1").exits(0).says("vdiag-rescale-2.json");
    }

    sandbox.run("repair a.png -m idefics3 -o dangling").fails(2, "leads nowhere");
    sandbox.run("repair a.png -m gemma3 -o disk").fails(2, "--force");
    sandbox.write("disk/preprocessor_config.json", sandbox.read("disk/preprocessor_config.json"));
    sandbox.run("repair a.png -m idefics3 -o disk").fails(2, "--force");
    sandbox.run("repair a.png -m idefics3 -o disk --force").exits(0);

    sandbox.write("old.gguf", Gguf::mmproj(&planted("qwen2_5_vl")).bytes());
    sandbox.run("repair a.png -m old.gguf -o new.gguf --method rescale").exits(0);
    sandbox.run("repair a.png -m old.gguf -o new.gguf").exits(0);
    assert_eq!(leftovers(&sandbox), ["new.gguf"]);
}

#[test]
fn a_gguf_file_keeps_its_size_and_its_epsilon_follows_the_stream() {
    let sandbox = Sandbox::new();
    let mut old = Gguf::combined(&planted("qwen2_5_vl")).storing("v.blk.0.attn_out.weight", Q8_0);
    old.metadata["qwen25vl.vision.attention.layer_norm_epsilon"] = json!(1e-6);
    // The file to expect is made from these values, and would otherwise be rounded once less.
    old.tensors.values_mut().for_each(|(_, values)| values.mapv_inplace(|x| half::f16::from_f32(x).to_f32()));
    old.install(&sandbox, "registry.ollama.ai/library/eye/3b", "model");
    for _ in 0..2 {
        let result = sandbox.run("repair a.png -m ollama:eye:3b -o new.gguf --method rescale --json").exits(0).json();
        let divisor = number(&result["rescaled"]["lowered"][0]["divisor"]) as f32;
        let mut expected = old.clone();
        expected.metadata["qwen25vl.vision.attention.layer_norm_epsilon"] = json!(1e-6 / divisor.powi(2));
        let writers = expected
            .tensors
            .iter_mut()
            .filter(|(name, _)| ["patch_embd", "attn_out", "ffn_down"].iter().any(|part| name.contains(part)));
        writers.filter(|(name, _)| name.starts_with("v.")).for_each(|(_, (_, values))| *values /= divisor);
        assert!(sandbox.read("new.gguf") == expected.bytes(), "{:#}", result["rescaled"]);
        assert_eq!(result["ollama_create"][2], "eye-repaired:3b");
        assert_eq!(
            read_json(sandbox.path("new.gguf.vdiag-rescale.json"))["new_sha256"],
            result["after"]["model"]["sha256"]
        );
    }
}

#[test]
fn a_change_over_the_tolerance_writes_nothing() {
    let sandbox = Sandbox::new();
    planted("qwen2_5_vl").save(&sandbox, "old");
    let ran = sandbox.run("repair a.png -m old -o new --margin 0.01").exits(1);
    ran.says("Nothing was written").says("do not state its norms' epsilon").says("--tolerance");
    assert!(leftovers(&sandbox).is_empty());
    let result = sandbox.run("repair a.png -m old -o new --margin 0.01 --tolerance 1 --json").exits(0).json();
    assert!(number(&result["rescaled"]["change"]) > 1e-3 && result["output"] == "new");
}

#[test]
fn what_the_maths_forbids_is_explained_and_never_advised() {
    let sandbox = Sandbox::new();
    planted("qwen2_5_vl").save(&sandbox, "curable");
    let ran = sandbox.run("activations a.png -m curable").exits(1).says("--method rescale");
    let offered = Vec::from_iter(ran.stdout.lines().filter_map(|line| line.trim().strip_prefix("vdiag repair ")));
    assert_eq!(offered.len(), 1, "{}", ran.stdout);
    sandbox.run(&format!("repair {}", offered[0])).exits(0);
    sandbox.run("activations a.png -m rescaled").exits(0);
    assert!(
        !sandbox
            .run("activations a.png -m qwen --scale blocks.2.mlp.down=32768")
            .exits(1)
            .stdout
            .contains("vdiag repair")
    );

    for (tensor, reason) in
        [("merger.mlp.2.weight", "goes to the language model"), ("merger.mlp.0.weight", "activation function")]
    {
        Tiny::scaled(&[(tensor, 32768.0)]).save(&sandbox, "old");
        sandbox.run("repair a.png -m old -o new").exits(1).says("Rescaling cannot help projector.").says(reason);
        assert!(leftovers(&sandbox).is_empty());
        assert!(!sandbox.run("activations a.png -m old").exits(1).stdout.contains("vdiag repair"));
    }
    sandbox.run("repair a.png -m qwen -o new").exits(0).says("safe already");
    assert!(leftovers(&sandbox).is_empty());
}

#[test]
fn nothing_is_lost_where_the_folder_goes() {
    let sandbox = Sandbox::new();
    planted("qwen2_5_vl").save(&sandbox, "models/old");
    sandbox.write("mine/thesis.tex", "text");
    sandbox.write("adapter/adapter_config.json", json!({"peft_type": "LORA", "r": 2, "lora_alpha": 2}).to_string());
    for (line, words) in [
        ("-o models/old", "overwrite an input"),
        ("-o models --force", "overwrite an input"),
        ("-o . --force", "overwrite an input"),
        ("-o models/old/new", "inside the model's own folder"),
        ("-o page.png --force", "no folder"),
        ("-o mine", "--force"),
        ("-o mine --force", "would delete mine/thesis.tex"),
        ("-o nowhere/new", "cannot be written"),
        ("-o new --method promote", "--method rescale takes it"),
        ("-o new --type bf16", "--type is for --method promote"),
        ("-o new --emulate turing,ampere", "one kind of hardware"),
    ] {
        sandbox.run(&format!("repair a.png -m models/old {line}")).fails(2, &crate::support::native(words));
    }
    sandbox.run("repair a.png -m models/old+adapter -o new").fails(2, "merge it with PEFT");
    assert!(leftovers(&sandbox).is_empty() && sandbox.read("mine/thesis.tex") == b"text");
}

#[test]
fn a_hub_model_becomes_a_whole_folder_after_its_size_is_given() {
    let tiny = Tiny { sharded: true, ..planted("qwen2_5_vl") };
    for has_a_listing in [true, false] {
        let (sandbox, hub) = (Sandbox::new(), TestHub::new(&[("acme/tower", &tiny), ("acme/safe", &Tiny::qwen())]));
        hub.state().lists_no_files = !has_a_listing;
        let more = ["tokenizer.json", "pytorch_model.bin", "onnx/model.onnx"].map(|name| (name.into(), vec![b' '; 99]));
        hub.state().models.get_mut("acme/tower").unwrap().extend(more);
        let repair = |model: &str| {
            let mut command = sandbox.command(&format!("repair a.png -m {model} -o new"));
            Ran::of(command.env("HF_ENDPOINT", &hub.url).env_remove("HF_HUB_OFFLINE")).exits(0)
        };
        assert!(!repair("acme/safe").stderr.contains("shards"));

        let bytes =
            tiny.files().iter().filter(|(name, _)| !name.contains("index")).map(|(_, file)| file.len()).sum::<usize>();
        repair("acme/tower")
            .notes(&format!("the shards and settings of acme/tower ({:.2} kB)", (bytes + 99) as f64 / 1e3));
        assert!(sandbox.read("new/text.safetensors") == tiny.files()["text.safetensors"]);
        assert!(sandbox.path("new/tokenizer.json").exists() && !sandbox.path("new/pytorch_model.bin").exists());
        sandbox.measure("a.png -m new --fail-on marginal", 0);
        // The cache is enough for another time.
        sandbox.run("repair a.png -m acme/tower -o new").exits(0);
    }
}
