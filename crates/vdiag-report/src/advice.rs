//! What to do about a run's findings. Commands and settings stand between backticks.

use vdiag_record::{Activations, Headroom, Image, Part, Status, Verdict};

pub(crate) fn advice(result: &Activations) -> Vec<&'static str> {
    let Some(worst) = result.images.iter().filter_map(|image| image.verdict).max() else { return Vec::new() };
    if worst == Verdict::Safe {
        return vec![if result.engine == "reference" {
            "If a server still answers garbage, note that these figures are for the checkpoint's own preprocessing. A \
             server resizes images its own way, which moves the peaks: name it with `--engine`, and give `--model` \
             the file that it serves. Try a larger copy too (`vdiag pattern enlarge`)."
        } else {
            "If the server still answers garbage, check that `--engine` names its version and `--emulate` its \
             hardware, and send it the image with `vdiag probe`."
        }];
    }
    let lanes = || result.images.iter().flat_map(|image| &image.lanes);
    if lanes().any(|(name, lane)| name == "f32" && lane.first_non_finite().is_some()) {
        return vec!["A wider type will not cure this, since the f32 lane goes non-finite too. Check the weights."];
    }

    let is_pytorch = |image: &Image| result.engine_of(image).is_some_and(|engine| engine.narrow_stream);
    let at_risk = || result.images.iter().filter(|image| image.verdict > Some(Verdict::Safe));
    let in_ggml = at_risk().filter(|image| !is_pytorch(image)).flat_map(|image| &image.headroom);
    let mut advice = for_ggml(result, in_ggml.filter(|place| place.status > Status::Fits).collect());
    if at_risk().any(|image| is_pytorch(image) || matches!(image.engine.as_str(), "reference" | "")) {
        advice.push("transformers or vLLM: load the model in bfloat16 (`--dtype bfloat16`), not float16.");
    }
    if worst == Verdict::Overflows {
        advice.push("Reload the model after a garbled answer. Some servers stay broken for every later request.");
    }
    advice
}

fn for_ggml(result: &Activations, at_risk: Vec<&Headroom>) -> Vec<&'static str> {
    let (in_attention, gemms): (Vec<&Headroom>, Vec<_>) = at_risk.iter().partition(|place| place.part == Part::Stored);
    let mut advice = Vec::new();
    if !gemms.is_empty() {
        let on_gpu = result.device.emulates.as_deref() != Some("x86");
        advice.extend(on_gpu.then_some(
            "llama.cpp or Ollama on an NVIDIA card: start the server with `GGML_CUDA_CUBLAS_COMPUTE_TYPE=bf16` (or \
             `f32`). Older builds ignore this variable, so send the image again to confirm.",
        ));
        // The patch convolution's input is f16 whatever the file stores.
        let is_stored = gemms.iter().all(|gemm| gemm.gemm != "patch_embed");
        advice.extend(
            is_stored.then_some(
                "Serving a projector file (mmproj) whose weights are f32 or bf16 avoids f16 on any hardware.",
            ),
        );
        // A CPU rounds its operands to f16 too.
        let is_a_sum = gemms.iter().all(|gemm| matches!(gemm.part, Part::PartialSum | Part::Output));
        advice.extend((on_gpu && is_a_sum).then_some(
            "Or run the tower on an x86 CPU, which sums in f32: `--no-mmproj-offload` for llama.cpp, or `num_gpu` one \
             below the layer count for Ollama.",
        ));
    }
    advice.extend((!in_attention.is_empty()).then_some(
        "Turn flash attention off, since it keeps keys and values in f16 whatever the weights' type: `-fa off` for \
         llama.cpp, or `OLLAMA_FLASH_ATTENTION=0`.",
    ));
    advice
}
