//! The verdict in plain words: what overflows, why, and what to do.

use vdiag_record::{Activations, CEILING, Headroom, Image, Number, Overflow, Part, Status, Verdict};

use crate::format::{amount, count, listed, printable, share, size};
use crate::table::Tone;

/// How many GEMMs a sentence names before it only counts them.
const NAMED_GEMMS: usize = 6;

pub(crate) struct Finding {
    pub(crate) tone: Tone,
    pub(crate) label: String,
    pub(crate) headline: String,
    pub(crate) details: Vec<String>,
}

pub(crate) fn verdict_name(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        None => "no verdict",
        Some(Verdict::Safe) => "safe",
        Some(Verdict::Marginal) => "marginal",
        Some(Verdict::Overflows) => "overflows",
    }
}

pub(crate) fn part_name(part: Part) -> &'static str {
    match part {
        Part::Input => "input",
        Part::Weight => "weight",
        Part::PartialSum => "partial sum",
        Part::Output => "output",
    }
}

pub(crate) fn status_name(status: Status) -> &'static str {
    match status {
        Status::NotMeasured => "not measured",
        Status::Fits => "fits",
        Status::NearCeiling => "near the ceiling",
        Status::DependsOnOrder => "depends on the order",
        Status::Overflows => "overflows",
    }
}

/// The model's name, never without the mark of a stand-in.
pub(crate) fn model_name(result: &Activations) -> String {
    let mark = if result.model.stand_in_for.is_some() { " (stand-in)" } else { "" };
    printable(&format!("{}{mark}", result.model.name))
}

/// A word that marks everything drawn from a run that is not of the model asked for, as it is.
pub(crate) fn mark(result: &Activations) -> Option<&'static str> {
    let what_if = (!result.scales.is_empty()).then_some("what-if");
    result.model.stand_in_for.as_ref().map(|_| "stand-in").or(what_if)
}

/// What a reader must know before trusting any figure, each with a title.
pub(crate) fn notices(result: &Activations) -> Vec<(&'static str, String)> {
    let mut notices = Vec::new();
    if let Some(wanted) = &result.model.stand_in_for {
        let text = format!(
            "{} could not be had: {}. These figures are from {} on one tile. They show what vdiag reports, and say \
             nothing about the model that you wanted. Name a checkpoint folder or another model with --model.",
            wanted.model, wanted.reason, result.model.name
        );
        notices.push(("Stand-in", text));
    }
    for scale in &result.scales {
        let text = format!(
            "The weights of {} are multiplied by {}. This is not the model as it is.",
            scale.gemm, scale.factor
        );
        notices.push(("What-if", text));
    }
    if let Some(first) = result.model.unused_tensors.first() {
        let count = result.model.unused_tensors.len();
        let text = format!(
            "The config does not call for {count} of the vision tensors, such as {first}. They had no part in this run."
        );
        notices.push(("Unused weights", text));
    }
    if result.device.emulates.as_deref() == Some("volta") {
        notices.push((
            "Volta",
            "llama.cpp sums in f32 on Volta. The f16 lane shows what an f16 accumulator would do.".into(),
        ));
    }
    if !result.not_measured.is_empty() {
        notices.push(("Incomplete", format!("The run had not measured {}.", result.not_measured.join(", "))));
    }
    notices.into_iter().map(|(title, text)| (title, printable(&text))).collect()
}

/// Where the figures come from.
pub(crate) fn basis(result: &Activations) -> String {
    let device = &result.device;
    let exact = if device.exact { "everywhere" } else { "wherever an overflow is possible" };
    printable(&match &device.emulates {
        Some(architecture) => format!(
            "Emulated on the CPU, not measured on a GPU: {architecture} tensor cores, bit-exact per instruction {exact}."
        ),
        None => format!("Measured on {}.", device.kind),
    })
}

/// The caption of the table of all images.
pub(crate) fn comparison(result: &Activations, (gemm, stage): (&str, &str)) -> String {
    let inside = if gemm.is_empty() { String::new() } else { format!(" and the largest value inside {gemm},") };
    let mark = mark(result).map_or(String::new(), |mark| format!(" ({mark})"));
    printable(&format!("Max abs at {stage},{inside} with shares of the ceiling{mark}:"))
}

pub(crate) fn shape(image: &Image) -> String {
    let tiles = if image.tiles > 1 { format!(" in {} tiles", image.tiles) } else { String::new() };
    let (patches, tokens) = (count(image.patches as u64), count(image.tokens as u64));
    format!("{}, resized to {}: {patches} patches{tiles}, {tokens} tokens", size(image.size), size(image.resized))
}

fn of_ceiling(value: Number) -> String {
    format!("{} ({} of the ceiling)", amount(value), share(value))
}

pub(crate) fn finding(result: &Activations, image: &Image) -> Finding {
    let (headline, mut details) = match (image.verdict, &image.first_overflow, image.tightest()) {
        (Some(_), Some(overflow), _) => overflows(image, overflow),
        (Some(Verdict::Marginal), None, Some(tightest)) => marginal(result, image, tightest),
        (Some(Verdict::Safe), None, Some(tightest)) => (
            "No GEMM can overflow f16 on these activations, in any summation order.".into(),
            vec![format!("The closest is {}: {}.", tightest.gemm, reaches(tightest))],
        ),
        _ if result.model.stand_in_for.is_some() => ("A stand-in model says nothing about yours.".into(), Vec::new()),
        _ if image.headroom.is_empty() => {
            ("Nothing was judged in f16. Add f16 or f32 to --compute.".into(), Vec::new())
        }
        _ => ("The tower went non-finite outside its GEMMs, so f16 could not be judged.".into(), lane_fates(image)),
    };
    let mut stages = image.lanes.values().flat_map(|lane| &lane.stages);
    if let (Some(Verdict::Safe | Verdict::Marginal), Some(stage)) =
        (image.verdict, stages.find(|stage| stage.max_abs.0 > CEILING))
    {
        details.push(format!(
            "Between GEMMs, {} reaches {}. ggml keeps that in f32, but transformers and vLLM in float16 could not hold it.",
            stage.name,
            of_ceiling(stage.max_abs)
        ));
    }
    let name = verdict_name(image.verdict);
    Finding {
        tone: Tone::of_verdict(image.verdict),
        label: mark(result).map_or(name.into(), |mark| format!("{name} ({mark})")),
        headline: printable(&headline),
        details: details.iter().map(|detail| printable(detail)).collect(),
    }
}

fn reaches(headroom: &Headroom) -> String {
    format!("its largest {} is {}", part_name(headroom.part), of_ceiling(headroom.max_abs))
}

fn overflows(image: &Image, overflow: &Overflow) -> (String, Vec<String>) {
    let Overflow { gemm, cause, size, result, every_order, outputs, at } = overflow;
    let headline = match image.lanes.contains_key("f16") {
        true => format!("f16 first goes non-finite in {gemm}."),
        false => format!("On the f32 lane's input, f16 would first go non-finite in {gemm}."),
    };
    let (size, place) = (of_ceiling(*size), format!("channel {}, in the patch at x={}, y={}", at.channel, at.x, at.y));
    let why = match cause {
        Part::Input => format!("Its input reaches {size} at {place}, and becomes infinite as it is converted to f16."),
        Part::Weight => format!("A weight of channel {} is {size}, and becomes infinite in f16.", at.channel),
        Part::Output => format!("Its output reaches {size} at {place}."),
        Part::PartialSum if overflow.size.0 <= CEILING => {
            format!("A sum reaches {size} at {place}, and the roundings on the way carry it over.")
        }
        Part::PartialSum => format!(
            "A partial sum reaches {size} at {place}, although the result, {}, would fit. Hooks on a module's \
             output cannot see this.",
            result.map_or("which is smaller".into(), amount)
        ),
    };
    let order = match (every_order, cause) {
        (true, _) => "No summation order avoids it.",
        (false, Part::PartialSum) => {
            "It depends on the summation order: this is one chain in rising k, and cuBLAS may differ."
        }
        (false, _) => {
            "The result itself does not fit, but by too little to prove that every summation order overflows."
        }
    };
    let spread = if *outputs == 1 {
        "One output of this GEMM is".into()
    } else {
        format!("{} outputs of this GEMM are", count(*outputs))
    };
    let mut details = vec![format!("{why} {order}"), format!("{spread} non-finite. {}", lane_fates(image).join(" "))];
    details.extend(others(image, gemm, &[Status::Overflows], "Judged on the f32 lane's input, these overflow too"));
    (headline, details)
}

fn marginal(result: &Activations, image: &Image, tightest: &Headroom) -> (String, Vec<String>) {
    let Headroom { gemm, status, bound, .. } = tightest;
    let why = match status {
        Status::Overflows => {
            format!("On the f32 lane's input, which differs only by rounding, it overflows: {}.", reaches(tightest))
        }
        Status::DependsOnOrder => format!(
            "In the emulated order {}, but another order could take a partial sum as far as {}.",
            reaches(tightest),
            of_ceiling(*bound)
        ),
        _ => format!("It fits in any order, but {}, and the margin is {}.", reaches(tightest), result.margin),
    };
    let mut details = vec![why, "A server's own resizing or JPEG decoder can be enough to tip it over.".into()];
    let at_risk = [Status::NearCeiling, Status::DependsOnOrder, Status::Overflows];
    details.extend(others(image, gemm, &at_risk, "These are at risk too"));
    let fate =
        if image.lanes.contains_key("f16") { "f16 stays finite" } else { "On the f32 lane's input nothing overflows" };
    (format!("{fate}, but {gemm} is at risk."), details)
}

/// Names the GEMMs other than `gemm` that have one of `statuses`.
fn others(image: &Image, gemm: &str, statuses: &[Status], lead: &str) -> Option<String> {
    let others = image.headroom.iter().filter(|other| other.gemm != gemm && statuses.contains(&other.status));
    let mut names: Vec<&str> = others.map(|other| other.gemm.as_str()).collect();
    let more = format!("{} more", names.len().saturating_sub(NAMED_GEMMS));
    if names.len() > NAMED_GEMMS {
        names.splice(NAMED_GEMMS.., [more.as_str()]);
    }
    (!names.is_empty()).then(|| format!("{lead}: {}.", listed(&names)))
}

fn lane_fates(image: &Image) -> Vec<String> {
    let (mut sentences, mut finite) = (Vec::new(), Vec::new());
    for (name, lane) in &image.lanes {
        match (lane.first_non_finite(), lane.stages.last()) {
            (Some(first), Some(output)) => sentences.push(format!(
                "The {name} lane is non-finite from {} on, and hands {} such values to the language model.",
                first.name,
                count(output.non_finite)
            )),
            _ => finite.push(name.as_str()),
        }
    }
    match finite.len() {
        0 => {}
        1 => sentences.push(format!("The {} lane stays finite.", finite[0])),
        _ => sentences.push(format!("The {} lanes stay finite.", listed(&finite))),
    }
    sentences
}

/// What to do about the run's findings. Commands and settings stand between backticks.
pub(crate) fn advice(result: &Activations) -> Vec<&'static str> {
    let Some(worst) = result.images.iter().filter_map(|image| image.verdict).max() else { return Vec::new() };
    if worst == Verdict::Safe {
        return vec![
            "If a server still answers garbage, note that these figures are for the checkpoint's own preprocessing and \
             weights. A server resizes images its own way, which moves the peaks. Try a larger copy too \
             (`vdiag pattern enlarge`).",
        ];
    }
    let lanes = || result.images.iter().flat_map(|image| &image.lanes);
    if lanes().any(|(name, lane)| matches!(name.as_str(), "bf16" | "f32") && lane.first_non_finite().is_some()) {
        return vec!["A wider type will not cure this, since the wide lanes go non-finite too. Check the weights."];
    }
    let at_risk = || result.images.iter().flat_map(|image| &image.headroom).filter(|gemm| gemm.status > Status::Fits);
    let mut advice = vec![
        "llama.cpp or Ollama on an NVIDIA card: start the server with `GGML_CUDA_CUBLAS_COMPUTE_TYPE=bf16` (or `f32`). \
         Older builds ignore this variable, so send the image again to confirm.",
    ];
    // The patch convolution's input is f16 whatever the file stores, and a CPU rounds its operands to f16 too.
    if at_risk().all(|gemm| gemm.gemm != "patch_embed") {
        advice.push("Or serve a projector file (mmproj) that stores its weights as f32 or bf16.");
    }
    if at_risk().all(|gemm| matches!(gemm.part, Part::PartialSum | Part::Output)) {
        advice.push(
            "Or run the tower on an x86 CPU, which sums in f32: `--no-mmproj-offload` for llama.cpp, or `num_gpu` one \
             below the layer count for Ollama.",
        );
    }
    advice.push("transformers or vLLM: load the model in bfloat16 (`--dtype bfloat16`), not float16.");
    if worst == Verdict::Overflows {
        advice.push("Reload the model after a garbled answer. Some servers stay broken for every later request.");
    }
    advice
}
