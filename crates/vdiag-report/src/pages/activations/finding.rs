//! The verdict in plain words: what overflows, and why.

use vdiag_record::{Activations, CEILING, Device, F16Value, Headroom, Image, Number, Overflow, Status, Verdict};

use crate::document::Tone;
use crate::format::{amount, count, listed, percent, share};
use crate::pages::words::{mark, part_name, verdict_name, what_safe_covers};

/// How many GEMMs a sentence names before it only counts them.
const NAMED_GEMMS: usize = 6;

pub(crate) struct VerdictInWords {
    pub(crate) tone: Tone,
    pub(crate) label: String,
    pub(crate) headline: String,
    pub(crate) details: Vec<String>,
}

fn of_ceiling(value: Number) -> String {
    format!("{} ({} of the ceiling)", amount(value), share(value))
}

pub(crate) fn verdict_in_words(result: &Activations, image: &Image) -> VerdictInWords {
    let (mut headline, mut details) = match (image.verdict, &image.first_overflow, image.tightest()) {
        (Some(_), Some(overflow), _) => overflows(result, image, overflow),
        (Some(Verdict::Marginal | Verdict::Overflows), None, Some(tightest)) => match &image.contained {
            Some(overflow) => contained(result, image, overflow),
            None => marginal(result, image, tightest),
        },
        (Some(Verdict::Safe), None, Some(tightest)) if !tightest.is_in_f16() => {
            ("With weights of these types, no GEMM runs in f16.".into(), Vec::new())
        }
        (Some(Verdict::Safe), None, Some(tightest)) => (
            "Nothing can overflow f16 on these activations, in any summation order.".into(),
            vec![format!("The closest is {}: {}.", tightest.gemm, reaches(tightest))],
        ),
        _ if result.model.stand_in_for.is_some() => ("A stand-in model says nothing about yours.".into(), Vec::new()),
        _ if image.headroom.is_empty() => {
            ("Nothing was judged in f16. Add f16 or f32 to --compute.".into(), Vec::new())
        }
        _ => ("The tower went non-finite outside its GEMMs, so f16 could not be judged.".into(), lane_fates(image)),
    };
    let far_off = image.unexplained_error();
    if let Some(error) = far_off {
        details.insert(0, headline);
        headline = format!(
            "The f16 output is {} from the f32 one, which is too much to rely on. Small values may have underflowed.",
            percent(error)
        );
    }
    if matches!(image.verdict, Some(Verdict::Safe | Verdict::Marginal)) && image.contained.is_none() {
        details.extend(elsewhere(result, image));
    }
    if image.verdict == Some(Verdict::Safe) {
        details.push(what_safe_covers(&result.device, result.engine_of(image), "this image"));
    }
    details.extend(image.dpi.map(|dpi| {
        format!("vdiag rendered this page at {dpi:.0} dpi. Another renderer gives slightly different pixels.")
    }));
    let name = verdict_name(image.verdict);
    VerdictInWords {
        tone: if far_off.is_some() { Tone::Warning } else { Tone::of_verdict(image.verdict) },
        label: mark(result).map_or(name.into(), |mark| format!("{name} ({mark})")),
        headline,
        details,
    }
}

/// For a reader who has met no lanes and no GEMMs.
pub(crate) fn prediction_in_plain_words(image: &Image) -> String {
    let Some(place) = image.tightest() else { return "vdiag's copy of the vision encoder gave no verdict.".into() };
    let fate = match image.overflow() {
        Some(_) if image.first_overflow.is_none() => " This engine clamps that to a finite but wrong value.",
        Some(overflow) if !overflow.every_order => " Other hardware may sum in another order, and stay below it.",
        Some(_) => "",
        None => " That is close enough for the server's own rounding or resizing to tip it over.",
    };
    format!(
        "In vdiag's copy of the vision encoder, the largest {} of {} is {}, and f16 holds at most 65,504.{fate}",
        part_name(place.part),
        place.gemm,
        amount(place.max_abs)
    )
}

/// What would go wrong in another lane or engine than the one that gave the verdict.
fn elsewhere(result: &Activations, image: &Image) -> Vec<String> {
    let mut sentences = Vec::new();
    let keeps_f32 = !result.engine_of(image).is_some_and(|engine| engine.narrow_stream);
    let mut stages = image.lanes.values().flat_map(|lane| &lane.stages);
    if let Some(stage) = stages.find(|stage| keeps_f32 && stage.max_abs.0 > CEILING && stage.max_abs.0.is_finite()) {
        sentences.push(format!(
            "Between GEMMs, {} reaches {}. ggml keeps that in f32, but transformers and vLLM in float16 could not hold it.",
            stage.name,
            of_ceiling(stage.max_abs)
        ));
    }
    if image.lanes.values().any(|lane| lane.first_non_finite().is_some()) {
        sentences.push(format!(
            "This verdict is for the {} lane alone. {}",
            judged_in(image),
            lane_fates(image).join(" ")
        ));
    }
    sentences
}

/// The lane that the verdict comes from.
fn judged_in(image: &Image) -> &str {
    image.judged_in.as_deref().unwrap_or(if image.lanes.contains_key("f16") { "f16" } else { "f32" })
}

fn reaches(headroom: &Headroom) -> String {
    format!("its largest {} is {}", part_name(headroom.part), of_ceiling(headroom.max_abs))
}

fn overflows(result: &Activations, image: &Image, overflow: &Overflow) -> (String, Vec<String>) {
    let Overflow { gemm, cause, outputs, .. } = overflow;
    let headline = match judged_in(image) {
        "f32" => format!("On the f32 lane's input, f16 would first go non-finite in {gemm}."),
        lane => format!("{lane} first goes non-finite in {gemm}."),
    };
    let spread = match (outputs, cause) {
        (1, F16Value::Stored) => "One value there is".into(),
        (_, F16Value::Stored) => format!("{} values there are", count(*outputs)),
        (1, _) => "One output of this GEMM is".into(),
        _ => format!("{} outputs of this GEMM are", count(*outputs)),
    };
    let mut details = vec![
        cause_of(&result.device, image, overflow),
        format!("{spread} non-finite. {}", lane_fates(image).join(" ")),
    ];
    details.extend(others(image, gemm, &[Status::Overflows], "Judged on the f32 lane's input, these overflow too"));
    (headline, details)
}

fn contained(result: &Activations, image: &Image, overflow: &Overflow) -> (String, Vec<String>) {
    let (fate, caution) = if image.verdict == Some(Verdict::Overflows) {
        ("the engine clamps the result", "The output stays finite, but the clamped values are wrong.")
    } else if image.clamped {
        ("the result is clamped", "The output stays finite. It is right only where the model itself clips there.")
    } else {
        ("that does not reach the output", "The same overflow in another patch, or with another sign, might.")
    };
    let verb = if judged_in(image) == "f32" { "would overflow" } else { "overflows" };
    (
        format!("{} {verb} f16, but {fate}.", overflow.gemm),
        vec![cause_of(&result.device, image, overflow), caution.into()],
    )
}

/// What the f32 lane has in place of a value that overflows in another lane, if it fits there.
fn fits_in_the_f32_lane(image: &Image, overflow: &Overflow) -> Option<Number> {
    let lane = image.lanes.get("f32").filter(|_| judged_in(image) != "f32")?;
    let peak = match overflow.cause {
        F16Value::Input => lane.gemm(&overflow.gemm)?.input_max,
        F16Value::Output => lane.gemm(&overflow.gemm)?.output_max,
        F16Value::Stored => lane.stage(&overflow.gemm)?.max_abs,
        F16Value::Weight | F16Value::PartialSum => return None,
    };
    (peak.0 <= CEILING).then_some(peak)
}

fn cause_of(device: &Device, image: &Image, overflow: &Overflow) -> String {
    let Overflow { cause, size, result, every_order, at, .. } = overflow;
    let size = of_ceiling(*size);
    let place = format!("channel {}, in the patch at x={}, y={}", at.channel, at.x, at.y);
    let why = match cause {
        F16Value::Input => {
            format!("Its input reaches {size} at {place}, and becomes infinite as it is converted to f16.")
        }
        F16Value::Weight => format!("A weight of channel {} is {size}, and becomes infinite in f16.", at.channel),
        F16Value::Output => format!("Its output reaches {size} at {place}."),
        F16Value::Stored => format!("A value reaches {size} at {place}, and this engine keeps it in f16."),
        F16Value::PartialSum if device.gpu.is_some() => {
            let result = result.map_or("which is smaller".into(), amount);
            let meter = image.lanes.get(judged_in(image)).and_then(|lane| lane.gemm(&overflow.gemm)?.in_f16.as_ref());
            let bound = meter.map(|meter| format!(" No order takes it past {}.", of_ceiling(meter.bound)));
            return format!(
                "A partial sum overflowed inside cuBLAS at {place}, although the result, {result}, would fit.{} Another \
                 GPU or cuBLAS may sum in another order.",
                bound.unwrap_or_default()
            );
        }
        F16Value::PartialSum if overflow.size.0 <= CEILING => {
            format!("A sum reaches {size} at {place}, and the roundings on the way carry it over.")
        }
        F16Value::PartialSum => format!(
            "A partial sum reaches {size} at {place}, although the result, {}, would fit. Hooks on a module's \
             output cannot see this.",
            result.map_or("which is smaller".into(), amount)
        ),
    };
    if let Some(peak) = fits_in_the_f32_lane(image, overflow) {
        return format!(
            "{why} That is the {} lane's value. The f32 lane has {} there, which fits. Rounding in earlier GEMMs makes \
             the difference, so other hardware or another summation order may land on either side.",
            judged_in(image),
            of_ceiling(peak)
        );
    }
    let order = match (every_order, cause) {
        (true, _) => "No summation order avoids it.",
        (false, F16Value::PartialSum) => {
            "It depends on the summation order: this is one chain in rising k, and cuBLAS may differ."
        }
        (false, _) => {
            "The result itself does not fit, but by too little to prove that every summation order overflows."
        }
    };
    format!("{why} {order}")
}

fn marginal(result: &Activations, image: &Image, tightest: &Headroom) -> (String, Vec<String>) {
    let Headroom { gemm, status, bound, .. } = tightest;
    let why = match status {
        Status::Overflows => {
            format!("On the f32 lane's input, which differs only by rounding, it overflows: {}.", reaches(tightest))
        }
        Status::NotModelled => format!(
            "Its weights are quantized, and {}. ggml may keep the sum of each 32 inputs in f16, which is not modelled.",
            reaches(tightest)
        ),
        Status::DependsOnOrder => format!(
            "In {} order {}, but another order could take a partial sum as far as {}.",
            if result.device.gpu.is_some() { "cuBLAS's" } else { "the emulated" },
            reaches(tightest),
            of_ceiling(*bound)
        ),
        _ => format!("It fits in any order, but {}, and the margin is {}.", reaches(tightest), result.margin),
    };
    let mut details = vec![why, "Another resize filter or JPEG decoder can be enough to tip it over.".into()];
    let at_risk = [Status::NotModelled, Status::NearCeiling, Status::DependsOnOrder, Status::Overflows];
    details.extend(others(image, gemm, &at_risk, "These are at risk too"));
    let fate = match judged_in(image) {
        "f32" => "On the f32 lane's input nothing overflows".into(),
        lane => format!("{lane} stays finite"),
    };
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
    let mut sentences = Vec::new();
    let mut finite = Vec::new();
    for (name, lane) in &image.lanes {
        match (lane.first_non_finite(), lane.non_finite_outputs()) {
            (Some(first), 0) => {
                sentences.push(format!("The {name} lane is non-finite in {}, but not in its output.", first.name))
            }
            (Some(first), outputs) => sentences.push(format!(
                "The {name} lane is non-finite from {} on, and hands {} such values to the language model.",
                first.name,
                count(outputs)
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
