//! Engines' pixels, users' profiles, and several engines in one run.

use serde_json::{Value, json};
use vdiag_checkpoint::Hub;
use vdiag_image::{ImageFile, RgbImage};
use vdiag_tower::{Engine, Model, Options};

use crate::support::server::patterns;
use crate::support::{Sandbox, fixture, text};

fn decoded(file: &str, engine: &str) -> RgbImage {
    let options = Options { engine: Some(Engine::find(engine).unwrap()), ..Options::default() };
    let model = Model::find(text(&fixture("tiny/qwen2_5_vl")), &Hub::from_env()).unwrap();
    model.decode(&ImageFile::read(&fixture("pillow").join(file)).unwrap(), &options).unwrap()
}

#[test]
fn each_engine_treats_alpha_its_own_way() {
    let [white, dropped, black] = ["vllm", "llama.cpp", "ollama-0.7"].map(|engine| decoded("rgba.png", engine));
    assert!(white == decoded("rgba.png", "ollama-0.24") && dropped == decoded("rgba.png", "ollama"));
    assert!(dropped == decoded("rgb.png", "vllm") && white != dropped && black != dropped);
    assert!(
        black.iter().zip(dropped.iter()).zip(white.iter()).all(|((black, own), white)| black <= own && own <= white)
    );
}

#[test]
fn only_python_turns_an_image_upright() {
    let (width, height) = decoded("rgb.png", "reference").dimensions();
    assert_ne!(width, height);
    for engine in Engine::names() {
        let is_turned = ["reference", "strict-f16", "transformers", "vllm", "sglang", "mlx", "lm-studio-mlx"]
            .iter()
            .any(|name| engine.starts_with(name));
        let expected = if is_turned { (height, width) } else { (width, height) };
        assert_eq!(decoded("turned-6.jpg", engine).dimensions(), expected, "{engine}");
    }
}

#[test]
fn a_profile_of_ones_own_overrides_its_base() {
    let sandbox = Sandbox::new();
    let profile = "about = 'ours <b>'\nbased_on = 'llama.cpp'\n[pixels]\nmin_tokens = 60\n\
                   [unmodelled]\ndecoder = ''\npatch = 'our patch'\n\
                   [[when]]\nhardware = ['ada']\narithmetic.f16_weights = 'bf16'\n";
    sandbox.write("ours.toml", format!("\u{FEFF}{}", profile.replace('\n', "\r\n")));
    let run = |hardware: &str| {
        sandbox
            .run(&format!("activations a.png -m qwen -e ours.toml --emulate {hardware} --json -o out"))
            .exits(0)
            .json()
    };
    let (ada, turing) = (run("ada"), run("turing"));
    let first_gemm = |result: &Value| result["images"][0]["lanes"]["f16"]["gemms"][0]["compute"].clone();
    assert!(first_gemm(&ada) == "bf16" && first_gemm(&turing) == "f16");
    assert!((60..80).contains(&ada["images"][0]["tokens"].as_u64().unwrap()));
    assert_eq!(ada["engines"][0]["unmodelled"], json!(["flash attention's weighted sum in f16", "our patch"]));
    assert!(ada["engines"][0]["checked"].is_null() && ada["engines"][0]["profile"].to_string().contains("min_tokens"));
    let html = String::from_utf8(sandbox.read("out/report.html")).unwrap();
    assert!(html.contains("min_tokens = 60") && !html.contains("ours <b>"));
}

#[test]
fn a_mistake_in_a_profile_is_named() {
    let sandbox = Sandbox::new();
    for (profile, words) in [
        ("[pixels]\n\nmax_token = 3", "line 3: unknown field `max_token`"),
        ("pixels.filter = 'cubic'", "expected one of `nearest`"),
        ("pixels.max_pixels = 0", "line 1"),
        ("based_on = 'lama'", "based_on: there is no engine \"lama\""),
        ("[[when]]\nfamily = 'qwen'", "there is no family \"qwen\""),
        ("[[when]]\nhardware = 'maxwell'", "unknown variant `maxwell`"),
        ("[[when]]\nhardware = 'x86'\npixels.exif = true", "pixels cannot depend on the hardware"),
        ("[arithmetic", "line 1"),
    ] {
        sandbox.write("ours.toml", profile);
        sandbox.run("tokens a.png -m qwen -e ours.toml").fails(2, words);
    }
    sandbox.run("tokens a.png -m qwen -e gone.toml").fails(2, "gone.toml: cannot be read");
    sandbox.run("tokens a.png -m qwen -e tgi").fails(2, "llama.cpp-b9222");
}

#[test]
fn several_engines_give_a_table_of_verdicts() {
    let sandbox = Sandbox::new();
    let line = "activations page.png red-circle.png -m qwen --max-pixels 50000 --scale blocks.2.mlp.down=30000 -e ollama-0.7,vllm,vllm-0.35";
    let ran = sandbox.run(&format!("{line} -o out")).exits(1).says("image ollama-0.7 vllm-0.35 ─");
    ran.says("Not modelled: its JPEG decoder (Go's)")
        .says("its older RoPE and windows")
        .says("page.png under vllm-0.35");

    let result = crate::support::read_json(sandbox.path("out/result.json"));
    let images = result["images"].as_array().unwrap().iter();
    let verdicts = Vec::from_iter(images.map(|image| json!([image["path"], image["engine"], image["verdict"]])));
    let row = |path| [json!([path, "ollama-0.7", "overflows"]), json!([path, "vllm-0.35", "overflows"])];
    assert_eq!(verdicts, [row("page.png"), row("red-circle.png")].concat());
    sandbox.run("report out --format markdown").exits(0).says("| image | ollama-0.7 | vllm-0.35 |");
    assert!(String::from_utf8(sandbox.read("out/report.html")).unwrap().contains("Verdicts by engine"));
}

#[test]
fn a_matrix_can_sweep_engines() {
    let sandbox = Sandbox::new();
    sandbox.write("sub/wide.toml", "arithmetic.f16_weights = 'f32'");
    sandbox.write(
        "sub/matrix.toml",
        "sequence = 'once'\nimages.suspect = '../a.png'\naxes.engine = ['llama.cpp', 'vllm', 'wide.toml']\n\
         [tower]\nmodel = '../qwen'\nengine = '{engine}'\nscale = 'blocks.2.mlp.down=30000'\nno_split = true",
    );
    let result = sandbox.run("matrix sub/matrix.toml --json").exits(1).json();
    assert_eq!(patterns(&result), ["X", "X", "H"]);
    let cell = &result["cells"][1];
    assert!(cell["tower"]["engine"]["name"] == "vllm-0.35" && cell["steps"][0]["verdict"] == "overflows");
    assert!(cell["steps"][0]["reason"].as_str().unwrap().contains("clamped to wrong values"));
    assert!(cell["warnings"][0].as_str().unwrap().contains("no-split does nothing"));
}
