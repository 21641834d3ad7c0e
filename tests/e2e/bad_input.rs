//! Bad input gets one message that names the cause, and exit status 2.

use ndarray::ArrayD;
use safetensors::Dtype;
use serde_json::json;

use crate::support::checkpoint::Tiny;
use crate::support::{Sandbox, fixture};

#[test]
fn bad_images() {
    let sandbox = Sandbox::new();
    sandbox.write("cut.png", &sandbox.read("page.png")[..5000]);
    let jpeg = std::fs::read(fixture("pillow/420.jpg")).unwrap();
    sandbox.write("cut.jpg", &jpeg[..jpeg.len() - 100]);
    sandbox.write("empty.png", "");
    sandbox.write("notes.png", "some notes");
    sandbox.write("paper.png", "%PDF-1.7");
    let mut huge = std::fs::read(fixture("pillow/rgb.bmp")).unwrap();
    huge[18..26].copy_from_slice(&[30_000u32.to_le_bytes(); 2].concat());
    sandbox.write("huge.bmp", huge);
    sandbox.run("pattern noise --size 3x2 -o dot.png").exits(0);
    sandbox.run("pattern noise --size 2010x10 -o line.png").exits(0);
    for (image, words) in [
        ("absent.png", "no such file"),
        ("qwen", "this is a folder"),
        ("empty.png", "this is an empty file"),
        ("notes.png", "this is not an image"),
        ("paper.png", "this PDF file is truncated or damaged"),
        ("cut.png", "this PNG file is truncated or damaged"),
        ("cut.jpg", "this JPEG file is truncated or damaged"),
        ("huge.bmp", "too large: 30000x30000"),
        ("dot.png", "too small: 3x2"),
        ("line.png", "too thin"),
    ] {
        // The good image comes first, and must not be run before the bad one is noticed.
        sandbox.run(&format!("activations a.png {image} --model qwen")).fails(2, &format!("{image}: {words}"));
    }
    assert!(!sandbox.path("reports").exists());
}

#[test]
fn bad_checkpoints() {
    let sandbox = Sandbox::new();
    const UP: &str = "visual.blocks.2.mlp.up_proj.weight";
    type Change = fn(&mut Tiny);
    let changes: [(Change, &str); 12] = [
        (|tiny| tiny.config["model_type"] = json!("llama"), r#"the family "llama", which vdiag does not know"#),
        (|tiny| tiny.config = json!([]), "config.json is damaged"),
        (|tiny| tiny.config["vision_config"]["num_heads"] = json!(0), "vision_config.num_heads is 0"),
        (|tiny| tiny.config["vision_config"]["num_heads"] = json!(5), "width (32) is not a multiple of 5"),
        (|tiny| tiny.config["vision_config"]["depth"] = json!(60_000), "has no tensor visual.blocks.3"),
        (|tiny| tiny.config["vision_config"]["hidden_act"] = json!("relu"), "hidden_act is \"relu\""),
        (|tiny| tiny.preprocessor["patch_size"] = json!(16), "squares of 32 px"),
        (|tiny| _ = tiny.tensors.remove(UP), "has no tensor visual.blocks.2.mlp.up_proj.weight"),
        (
            |tiny| *tiny.tensor(UP) = ArrayD::zeros(&[32, 68][..]),
            "up_proj.weight has the shape [32, 68], but the model's config calls for [68, 32]",
        ),
        (
            |tiny| tiny.matrix(UP)[[67, 31]] = f32::NAN,
            "is damaged: tensor visual.blocks.2.mlp.up_proj.weight holds non-finite weights (1 of 2176)",
        ),
        (
            |tiny| tiny.tensor("visual.merger.ln_q.weight")[0] = f32::INFINITY,
            "is damaged: tensor visual.merger.ln_q.weight",
        ),
        (|tiny| tiny.stored_as = Dtype::I32, "is stored as I32"),
    ];
    for (change, words) in changes {
        let mut tiny = Tiny::qwen();
        change(&mut tiny);
        tiny.save(&sandbox, "bad");
        sandbox.run("activations a.png --model bad").fails(2, words);
    }
}

#[test]
fn bad_checkpoint_files() {
    let sandbox = Sandbox::new();
    let whole = sandbox.read("qwen/model.safetensors");
    for (bytes, words) in [
        (&whole[..whole.len() - 1], "truncated"),
        (&whole[..100], "truncated"),
        (&whole[..3], "truncated"),
        (&[0xFF; 64], "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"\x02\0\0\0\0\0\0\0{]", "its header is wrong"),
    ] {
        sandbox.write("qwen/model.safetensors", bytes);
        sandbox.run("activations a.png --model qwen").fails(2, words);
    }
    for file in ["model.safetensors", "preprocessor_config.json", "config.json"] {
        std::fs::remove_file(sandbox.path("qwen").join(file)).unwrap();
        sandbox.run("activations a.png --model qwen").fails(2, &format!("qwen has no {file}"));
    }

    Tiny { sharded: true, ..Tiny::qwen() }.save(&sandbox, "sharded");
    std::fs::remove_file(sandbox.path("sharded/second.safetensors")).unwrap();
    sandbox.run("activations a.png --model sharded").fails(2, "has no second.safetensors");
    sandbox.write("sharded/model.safetensors.index.json", r#"{"weight_map": {"visual.x": "../a.png"}}"#);
    sandbox.run("activations a.png --model sharded").fails(2, "outside the checkpoint");
}

#[test]
fn bad_arguments() {
    let sandbox = Sandbox::new();
    sandbox.write("qwen/other_model.safetensors", sandbox.read("qwen/model.safetensors"));
    for (flags, words) in [
        ("--model ./absent", "./absent does not exist"),
        ("--model qwen/other_model.safetensors", "is a file of another kind"),
        ("--model a.png", "a.png is a file of another kind"),
        ("--model qwen --scale blocks.3.mlp.down=2", "for N from 0 to 2"),
        ("--model smol --scale blocks.0.mlp.gate=2", "no GEMM named \"blocks.0.mlp.gate\""),
        ("--model qwen --scale blocks.0.mlp.up", "GEMM=FACTOR"),
        ("--model qwen --scale blocks.0.mlp.up=nan", "finite"),
        ("--model qwen --compute f8", "the types are f16, bf16, f32"),
        ("--model qwen --margin 75", "at most 1"),
        ("--model qwen --max-pixels 0", "--max-pixels"),
        ("--model qwen --emulate maxwell", "maxwell"),
        ("--model qwen --emulate ada --device cuda", "cannot go with"),
        ("--model qwen --out a.png", "a.png: cannot save there"),
    ] {
        sandbox.run(&format!("activations a.png {flags}")).fails(2, words);
    }
}
