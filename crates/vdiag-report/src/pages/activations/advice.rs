//! What to do about a run's findings. Commands and settings stand between backticks.

use vdiag_record::{Activations, Engine, F16Value, FaultId, Framework, Headroom, Image, RepairMethod, Status, Verdict};
use vdiag_remedy::{Situation, remedies};

use crate::pages::shared::distinct;

/// `may_repair` is false where a repair has been tried, or its command follows.
pub(crate) fn advice(result: &Activations, may_repair: bool) -> Vec<String> {
    let Some(worst) = result.images.iter().filter_map(|image| image.verdict).max() else { return Vec::new() };
    if worst == Verdict::Safe {
        let text = if result.engine == "reference" {
            "If a server still answers garbage, note that these figures are for the checkpoint's own preprocessing. A \
             server resizes images its own way, which moves the peaks: ask it with `--for-server URL`, or name it with \
             `--engine` and give `--model` the file that it serves. Try a larger copy too (`vdiag pattern enlarge`)."
        } else {
            "If the server still answers garbage, check that `--engine` names its version and that the hardware is \
             its own (`--for-server URL` asks it), and send it the image with `vdiag probe`."
        };
        return vec![text.into()];
    }
    let lanes = || result.images.iter().flat_map(|image| &image.lanes);
    if lanes().any(|(name, lane)| name == "f32" && lane.first_non_finite().is_some()) {
        return vec![
            "A wider type will not cure this, since the f32 lane goes non-finite too. Check the weights.".into(),
        ];
    }

    let is_pytorch = |image: &&Image| result.engine_of(image).is_some_and(|engine| engine.narrow_stream);
    let at_risk = || result.images.iter().filter(|image| image.verdict > Some(Verdict::Safe));
    let in_ggml: Vec<&Image> = at_risk().filter(|image| !is_pytorch(image)).collect();
    let mut advice = for_ggml(result, may_repair, &in_ggml);
    let is_a_checkpoint = !result.allows(RepairMethod::Promote);
    for image in
        at_risk().filter(|image| is_pytorch(image) || (is_a_checkpoint && is_reference(result.engine_of(image))))
    {
        let situation = Situation::of_engine(&image.engine, "");
        let server = situation.server.map_or("transformers or vLLM".into(), |server| server.to_string());
        advice.push(match situation.framework {
            Framework::Mlx => format!("{server}: use a copy of the model that is stored in bfloat16, not float16."),
            _ => format!("{server}: load the model in bfloat16 (`--dtype bfloat16`), not float16."),
        });
    }
    advice.extend(rescaling_step(result).filter(|_| may_repair));
    for image in result.images.iter().filter(|image| image.first_overflow.is_some()) {
        let situation = Situation::of_engine(&image.engine, "");
        advice.extend(remedies(FaultId::Poisoned, &situation).iter().map(|remedy| remedy.text.clone()));
    }
    if at_risk().all(|image| is_reference(result.engine_of(image))) {
        advice.push(
            "For the figures and the settings of your own server, add `--for-server URL` or `--engine NAME`.".into(),
        );
    }
    distinct(advice)
}

/// `None` unless it takes this model and can reach all that is at risk.
pub(crate) fn rescaling_step(result: &Activations) -> Option<String> {
    let text = "Where a wider type is slow or missing, as bfloat16 is on a T4, `vdiag repair --method rescale` writes \
                weights that compute the same with smaller values, if its test of that passes.";
    result.allows(RepairMethod::Rescale).then(|| text.into())
}

fn is_reference(engine: Option<&Engine>) -> bool {
    engine.is_none_or(|engine| engine.name == "reference")
}

fn for_ggml(result: &Activations, may_repair: bool, images: &[&Image]) -> Vec<String> {
    let at_risk = || images.iter().flat_map(|image| &image.headroom).filter(|place| place.status > Status::Fits);
    let gemms: Vec<&Headroom> = at_risk().filter(|place| place.part != F16Value::Stored).collect();
    // A GEMM's large output is at risk again wherever it is next rounded.
    let is_at = |endings: &[&str]| {
        at_risk()
            .any(|place| place.part != F16Value::Input && endings.iter().any(|ending| place.gemm.ends_with(ending)))
    };
    let has_quick_gelu = matches!(result.model.family.as_str(), "qwen2_vl" | "llava");
    let in_gelu = is_at(&[".activation"]) || (has_quick_gelu && is_at(&["mlp.up"]));
    let hardware = result.device.emulates.as_deref().unwrap_or_default();
    let on_gpu = hardware != "x86";
    // With f32 sums, the operands are still f16.
    let only_sums = gemms.iter().all(|gemm| matches!(gemm.part, F16Value::PartialSum | F16Value::Output));

    let mut advice: Vec<String> = Vec::new();
    if on_gpu && !gemms.is_empty() {
        for step in images.iter().filter_map(|image| setting(result.engine_of(image), hardware, only_sums)) {
            advice.extend(Some(step).filter(|step| !advice.contains(step)));
        }
    }
    // The patch convolution's input is f16 whatever the file stores.
    if may_repair && !gemms.is_empty() && gemms.iter().all(|gemm| gemm.gemm != "patch_embed") {
        let needs_bf16 = Situation::of_engine("", hardware).rounds_f32_weights(!only_sums);
        let (types, flag) = if needs_bf16 { ("bf16", " --type bf16") } else { ("f32 or bf16", "") };
        let tool = if result.allows(RepairMethod::Promote) {
            format!(" `vdiag repair{flag}` writes one.")
        } else {
            String::new()
        };
        advice.push(format!("A projector file (mmproj) whose weights are {types} takes these GEMMs off f16.{tool}"));
    }
    if on_gpu && !gemms.is_empty() && only_sums && !in_gelu {
        advice.extend(from_the_table(result, images, FaultId::F16Sums, "encoder-on-cpu"));
    }
    if is_at(&["attn.inputs", "attn.q", "attn.k", "attn.v"]) {
        advice.extend(from_the_table(result, images, FaultId::F16Stored, "wide-attention"));
    }
    if in_gelu {
        let text = "Run the tower on a GPU. On a CPU, ggml rounds the input of this model's activation to f16 whatever the \
                    weights' type.";
        advice.push(text.into());
    }
    advice
}

/// The remedy `id` for the servers that `images` were predicted for. A profile of no server gets none.
fn from_the_table(result: &Activations, images: &[&Image], fault: FaultId, id: &str) -> Vec<String> {
    let hardware = result.device.emulates.as_deref().unwrap_or_default();
    let engines = distinct(images.iter().filter_map(|image| Some(result.engine_of(image)?.name.clone())));
    let situations = engines.iter().map(|engine| Situation::of_engine(engine, hardware));
    let step = |situation: Situation| {
        let remedy = remedies(fault, &situation).into_iter().find(|remedy| remedy.id == id)?;
        Some(format!("{}: {}", situation.server?, remedy.text))
    };
    distinct(situations.filter_map(step))
}

/// The variable that helps on this engine, if it has one. It comes from the profile, which may be the user's.
fn setting(engine: Option<&Engine>, hardware: &str, only_sums: bool) -> Option<String> {
    let gpu = match hardware {
        "vulkan" => "under Vulkan",
        "rocm" | "cdna" => "under ROCm",
        "metal" => return None,
        _ => "on an NVIDIA GPU",
    };
    let Some(engine) = engine.filter(|_| !is_reference(engine)) else {
        let setting = if hardware == "vulkan" {
            "`GGML_VK_DISABLE_F16=1 GGML_VK_DISABLE_COOPMAT=1 GGML_VK_DISABLE_COOPMAT2=1`"
        } else {
            "`GGML_CUDA_CUBLAS_COMPUTE_TYPE=bf16` (or `f32`)"
        };
        return Some(format!(
            "llama.cpp or Ollama {gpu}: start the server with {setting}. Older builds ignore this variable, so send the \
             image again to confirm."
        ));
    };
    let setting = engine.widens_gemms.as_ref().or(engine.widens_sums.as_ref().filter(|_| only_sums))?;
    Some(format!("{} {gpu}: start the server with `{setting}`, and send the image again to confirm.", engine.name))
}
