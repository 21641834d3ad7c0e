//! What was run, in plain words: names, notices and sizes.

use vdiag_record::{Activations, Basis, Device, Engine, F16Value, Image, Risk, Status, Verdict};

use crate::format::{count, printable, size};

pub(crate) fn verdict_name(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        None => "no verdict",
        Some(Verdict::Safe) => "safe",
        Some(Verdict::Marginal) => "marginal",
        Some(Verdict::Overflows) => "overflows",
    }
}

pub(crate) fn risk_in_words(risk: &Risk) -> String {
    let verdict = verdict_name(risk.verdict);
    match risk.gemm.as_ref().zip(risk.share).filter(|_| risk.verdict.is_some()) {
        Some((gemm, share)) => format!("{verdict}: {gemm} reaches {:.3} of the f16 maximum", share.0),
        None => verdict.into(),
    }
}

pub(crate) fn part_name(part: F16Value) -> &'static str {
    match part {
        F16Value::Input => "input",
        F16Value::Weight => "weight",
        F16Value::PartialSum => "partial sum",
        F16Value::Output => "output",
        F16Value::Stored => "value",
    }
}

pub(crate) fn status_name(status: Status) -> &'static str {
    match status {
        Status::NotMeasured => "not measured",
        Status::Wide => "not in f16",
        Status::Fits => "fits",
        Status::NotModelled => "not modelled",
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
    notices.extend(result.scales.iter().map(|scale| ("What-if", what_if(scale))));
    if let Some(first) = result.model.unused_tensors.first() {
        let count = result.model.unused_tensors.len();
        let text = format!(
            "The config does not call for {count} of the vision tensors, such as {first}. They had no part in this run."
        );
        notices.push(("Unused weights", text));
    }
    let gpu = result.device.gpu.as_ref();
    // The f16 lane takes these types for weights that are stored wide.
    let is_used = |name: &&String| {
        result.compute.contains(name)
            || (*name == "bf16" && result.model.stored.contains_key("BF16") && result.engine != "reference")
    };
    for name in gpu.iter().flat_map(|gpu| &gpu.rounded_only).filter(is_used) {
        let text = format!("This GPU has no {name} arithmetic. Operands were rounded to {name} and multiplied in f32.");
        notices.push(("Not native", text));
    }
    if gpu
        .is_some_and(|gpu| ["GTX 16", "GeForce MX", "T400", "T600", "T1000"].iter().any(|name| gpu.name.contains(name)))
    {
        let text = "This GPU rounds its sums more often than the bound allows for. An overflow that happened is \
                    reported, but \"in any summation order\" is no proof here.";
        notices.push(("No tensor cores", text.into()));
    }
    if gpu.map(|gpu| &gpu.architecture).or(result.device.emulates.as_ref()).is_some_and(|name| name == "volta")
        && result.engine.split(',').any(|name| name == "reference")
    {
        notices.push((
            "Volta",
            "llama.cpp sums in f32 on Volta. The reference engine's f16 lane shows what an f16 accumulator would do."
                .into(),
        ));
    }
    if let Some(first) = result.not_measured.first().filter(|_| result.gate.is_some()) {
        let others = result.not_measured.len() - 1;
        notices.push(("Incomplete", format!("The run had not measured {first}, nor {others} more passes.")));
    } else if !result.not_measured.is_empty() {
        notices.push(("Incomplete", format!("The run had not measured {}.", result.not_measured.join(", "))));
    }
    notices.into_iter().map(|(title, text)| (title, printable(&text))).collect()
}

pub(crate) fn what_if(scale: &vdiag_record::Scale) -> String {
    format!("The weights of {} are multiplied by {}. This is not the model as it is.", scale.gemm, scale.factor)
}

/// Where the figures come from.
pub(crate) fn basis(result: &Activations) -> String {
    if result.device.gpu.is_none()
        && !result.engines.is_empty()
        && !result.engines.iter().any(Engine::depends_on_the_hardware)
    {
        return "Emulated on the CPU, not measured on a server. This engine sums in f32 on any hardware.".into();
    }
    basis_of(&result.device)
}

pub(crate) fn basis_of(device: &Device) -> String {
    let exact = if device.exact { "everywhere" } else { "wherever an overflow is possible" };
    printable(&match &device.emulates {
        Some(cpu) if cpu == "x86" => "Emulated, not measured on a server: an x86 CPU, which sums in f32.".into(),
        Some(other) if ["pascal", "metal", "cdna"].contains(&other.as_str()) => {
            format!("Emulated on the CPU, not measured on a GPU: {other}, which sums in f32.")
        }
        Some(other) if ["vulkan", "rocm"].contains(&other.as_str()) => format!(
            "Emulated on the CPU, not measured on a GPU: {other}, which sums in f16. The sums are rounded as on NVIDIA's \
             tensor cores, so values near the ceiling are approximate."
        ),
        Some(architecture) => format!(
            "Emulated on the CPU, not measured on a GPU: {architecture} tensor cores, bit-exact per instruction {exact}."
        ),
        None => format!(
            "Measured on {}. cuBLAS does not show its partial sums, so they are only bounded.",
            hardware(device)
        ),
    })
}

/// What a tower ran on.
pub(crate) fn hardware(device: &Device) -> String {
    match (&device.gpu, &device.emulates) {
        (Some(gpu), _) => format!("{} ({}) with cuBLAS {}", gpu.name, gpu.architecture, gpu.cublas),
        (None, Some(architecture)) => format!("emulated {architecture} hardware"),
        (None, None) => "no device".into(),
    }
}

/// The caption of the table of all images.
pub(crate) fn comparison(result: &Activations, (gemm, stage): (&str, &str)) -> String {
    let inside = if gemm.is_empty() { String::new() } else { format!(", and the largest value inside {gemm}") };
    let mark = mark(result).map_or(String::new(), |mark| format!(" ({mark})"));
    printable(&format!("Largest absolute values at {stage}{inside}{mark}:"))
}

pub(crate) fn shape(image: &Image) -> String {
    let tiles = if image.tiles > 1 { format!(" in {} tiles", image.tiles) } else { String::new() };
    let (patches, tokens) = (count(image.patches as u64), count(image.tokens as u64));
    let content = image.content.map_or(String::new(), |content| {
        let is_cropped = content[0] > image.resized[0] || content[1] > image.resized[1];
        format!(" ({} {})", if is_cropped { "cropped from" } else { "bars around" }, size(content))
    });
    format!(
        "{}, resized to {}{content}: {patches} patches{tiles}, {tokens} tokens",
        size(image.size),
        size(image.resized)
    )
}

/// What the engine is, what it was checked against, and what it leaves out.
pub(crate) fn engine(engine: &Engine) -> String {
    let mut text = format!("Engine {}: {}.", engine.name, engine.about);
    match &engine.checked {
        Some(checked) => text += &format!(" Checked: {checked}."),
        None if !["reference", "strict-f16"].contains(&engine.name.as_str()) => {
            text += " Not checked against a running build."
        }
        None => {}
    }
    if engine.basis == Some(Basis::Read) {
        text += " Its arithmetic on this hardware was read in its source, not run.";
    }
    if let Some(warning) = &engine.warning {
        text += &format!(" Warning: {warning}.");
    }
    if !engine.unmodelled.is_empty() {
        text += &format!(" Not modelled: {}.", engine.unmodelled.join("; "));
    }
    printable(&text)
}

/// What the verdict "safe" covers. `images` names them.
pub(crate) fn what_safe_covers(device: &Device, engine: Option<&Engine>, images: &str) -> String {
    let mut scope = engine.map_or("reference".into(), |engine| engine.name.clone());
    if engine.is_none_or(Engine::depends_on_the_hardware) {
        scope += &format!(" on {}", device.emulates.clone().unwrap_or_else(|| hardware(device)));
    }
    printable(&format!(
        "Safe covers only the vision tower, on {images}, under {scope}. The language model was not run, and can overflow \
         too: `vdiag trace` measures both inside your server."
    ))
}
