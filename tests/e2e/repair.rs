//! `vdiag repair`, on tiny GGUF files with planted faults.

use serde_json::{Value, json};

use crate::support::checkpoint::Tiny;
use crate::support::gguf::{BF16, F32, Gguf};
use crate::support::{Sandbox, number};

fn large(blocks: &[usize]) -> Tiny {
    let names = Vec::from_iter(blocks.iter().map(|block| format!("visual.blocks.{block}.mlp.down_proj.weight")));
    Tiny::scaled(&Vec::from_iter(names.iter().map(|name| (name.as_str(), 32768.0))))
}

fn repaired(sandbox: &Sandbox, more: &str, status: i32) -> Value {
    sandbox.run(&format!("repair a.png -m old.gguf -o new.gguf --json {more}")).exits(status).json()
}

fn files(sandbox: &Sandbox) -> Vec<String> {
    let names =
        std::fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("new") || name.starts_with('.')).collect()
}

#[test]
fn only_the_gemms_at_fault_change() {
    let sandbox = Sandbox::new();
    for (blocks, flag, stored) in [(&[1][..], "", F32), (&[0, 2], "", F32), (&[1], "--type bf16", BF16)] {
        let old = Gguf::mmproj(&large(blocks));
        sandbox.write("old.gguf", old.bytes());
        _ = std::fs::remove_file(sandbox.path("new.gguf"));
        let result = repaired(&sandbox, flag, 0);
        assert_eq!(result["promote"], Value::from_iter(blocks.iter().map(|block| format!("blocks.{block}.mlp.down"))));
        assert!(
            result["before"]["images"][0]["verdict"] == "overflows"
                && result["after"]["images"][0]["verdict"] == "safe"
        );

        // The tiny weights are exact in every type, so the tests' own writer gives the file to expect.
        let expected = blocks
            .iter()
            .fold(old.clone(), |file, block| file.storing(&format!("v.blk.{block}.ffn_down.weight"), stored));
        assert!(sandbox.read("new.gguf") == expected.bytes() && sandbox.read("old.gguf") == old.bytes());
        assert_eq!(number(&result["bytes_added"]) as usize, expected.bytes().len() - old.bytes().len());
        assert_eq!(files(&sandbox), ["new.gguf"]);
        sandbox.measure("a.png -m new.gguf --fail-on marginal", 0);
    }
}

#[test]
fn a_marginal_gemm_is_promoted_and_a_safe_file_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("old.gguf", Gguf::mmproj(&Tiny::scaled(&[("visual.blocks.1.mlp.down_proj.weight", 1024.0)])).bytes());
    let safe = repaired(&sandbox, "", 0);
    assert!(safe["output"].is_null() && files(&sandbox).is_empty());
    assert_eq!(repaired(&sandbox, "--margin 0.01", 0)["promote"], json!(["blocks.1.mlp.down"]));
}

#[test]
fn a_repair_is_offered_where_no_other_advice_applies() {
    let sandbox = Sandbox::new();
    sandbox.write("old.gguf", Gguf::mmproj(&Tiny::scaled(&[("visual.blocks.1.mlp.up_proj.weight", 1024.0)])).bytes());
    let ran = sandbox.run("activations a.png -m old.gguf --engine llama.cpp-b9222 --emulate x86 --margin 0.01");
    ran.exits(0).says("MARGINAL").says("What to do").says("vdiag repair a.png");
}

#[test]
fn the_patch_convolution_needs_a_setting() {
    let sandbox = Sandbox::new();
    let tiny = Tiny::scaled(&[("visual.patch_embed.proj.weight", 32768.0)]);
    sandbox.write("old.gguf", Gguf::mmproj(&tiny).bytes());
    let ran = sandbox.run("repair a.png -m old.gguf -o new.gguf").exits(1);
    ran.says("cannot help patch_embed").says("GGML_CUDA_CUBLAS_COMPUTE_TYPE=");
    assert!(files(&sandbox).is_empty());
}

#[test]
fn ollama_gets_a_modelfile_with_the_models_own_template() {
    let sandbox = Sandbox::new();
    let old = Gguf::combined(&large(&[1]));
    old.install(&sandbox, "registry.ollama.ai/library/eye/3b", "model");
    let path = "store/manifests/registry.ollama.ai/library/eye/3b";
    let mut manifest: Value = serde_json::from_slice(&sandbox.read(path)).unwrap();
    for (kind, hash, content) in [
        ("template", "aa", "Say \"{{ .Prompt }}\"\nnow"),
        ("params", "bb", r#"{"stop":["<a>","b c"],"top_k":3}"#),
        ("system", "cc", "\"\"\""),
    ] {
        sandbox.write(&format!("store/blobs/sha256-{hash}"), content);
        let layer =
            json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{hash}")});
        manifest["layers"].as_array_mut().unwrap().push(layer);
    }
    sandbox.write(path, manifest.to_string());
    let ran = sandbox.run("repair a.png -m ollama:eye:3b -o new.gguf").exits(0);
    ran.says("ollama create eye-repaired:3b -f new.gguf.Modelfile").says("The Modelfile lacks SYSTEM");
    let modelfile = String::from_utf8(sandbox.read("new.gguf.Modelfile")).unwrap();
    let rest = "new.gguf\nTEMPLATE \"\"\"Say \"{{ .Prompt }}\"\nnow\"\"\"\nPARAMETER stop <a>\nPARAMETER stop \"\"\"b c\"\"\"\nPARAMETER top_k 3\n";
    assert!(modelfile.starts_with("FROM ") && modelfile.ends_with(rest), "{modelfile}");
    assert!(sandbox.read("new.gguf") == old.storing("v.blk.1.ffn_down.weight", F32).bytes());
}

#[test]
fn without_images_the_built_in_patterns_are_used() {
    let sandbox = Sandbox::new();
    sandbox.write("old.gguf", Gguf::mmproj(&large(&[1])).bytes());
    sandbox
        .run("repair -m old.gguf -o new.gguf --max-pixels 20000")
        .exits(0)
        .says("checker --cell 56 --size 1350x1800");
}

#[test]
fn nothing_is_overwritten_by_mistake() {
    let sandbox = Sandbox::new();
    let old = Gguf::mmproj(&large(&[1])).bytes();
    sandbox.write("old.gguf", &old);
    for (line, words) in [
        ("-m old.gguf -o ./qwen/../old.gguf", "overwrite an input"),
        ("-m old.gguf -o a.png", "overwrite an input"),
        ("-m old.gguf -o page.png", "--force"),
        ("-m old.gguf -o qwen", "no file"),
        ("-m old.gguf -o nowhere/new.gguf", "cannot be written"),
        ("-m qwen -o new.gguf", "this model is none"),
        ("-o new.gguf", "--model"),
    ] {
        assert!(sandbox.run(&format!("repair a.png {line}")).exits(2).stderr.contains(words), "{line}");
    }
    assert!(sandbox.read("old.gguf") == old && files(&sandbox).is_empty());
}

#[test]
fn only_an_untouched_repair_of_the_same_weights_is_replaced() {
    let sandbox = Sandbox::new();
    for (name, blocks) in [("one", [2]), ("other", [1])] {
        sandbox.write(&format!("{name}.gguf"), Gguf::mmproj(&large(&blocks)).bytes());
        large(&blocks).save(&sandbox, name);
    }
    let repair = |line: &str| sandbox.run(&format!("repair a.png --tolerance 0.1 {line}"));
    for (ending, method) in [(".gguf", "promote"), (".gguf", "rescale"), ("", "rescale")] {
        let output = format!("--method {method} -o {method}{ending}");
        (0..2).for_each(|_| _ = repair(&format!("-m one{ending} {output}")).exits(0));
        repair(&format!("-m other{ending} {output}")).fails(2, "--force");
        repair(&format!("-m one{ending} --method {method} -o other{ending}")).fails(2, "--force");

        // As `mv` would put a later fine-tune there, with an old date.
        let name = if ending.is_empty() { format!("{method}/model.safetensors") } else { format!("{method}{ending}") };
        let mut bytes = sandbox.read(&name);
        *bytes.iter_mut().nth_back(100).unwrap() ^= 1;
        sandbox.write(&name, &bytes);
        std::fs::File::options()
            .write(true)
            .open(sandbox.path(&name))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        repair(&format!("-m one{ending} {output}")).fails(2, "--force");
        assert!(sandbox.read(&name) == bytes);
        repair(&format!("-m other{ending} {output} --force")).exits(0);
    }

    // The same tower over another language model.
    repair("-m one -o twin").exits(0);
    let mut twin = large(&[2]);
    twin.tensors.insert("lm_head.weight".into(), ndarray::ArrayD::ones(vec![2, 2]));
    twin.save(&sandbox, "one");
    repair("-m one -o twin").fails(2, "--force");
}
