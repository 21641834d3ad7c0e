//! A trace's verdict in plain words.

use vdiag_record::{
    Attempt, BeyondF16, CEILING, Evidence, Fault, FaultCause, FaultKind, ModelPart, Number, Outcome, Product, Step,
};

use super::peaks::{highest_peak, part_of_the_model};
use super::wrong_result;
use crate::document::{Block, Conclusion, Tone};
use crate::format::{amount, count, count_of, listed_briefly, share};
use crate::pages::shared::distinct;
use crate::pages::words::part_name;

/// So many requests after the first fault are explained.
const LATER_FAULTS: usize = 3;

fn of_the_maximum(value: Number) -> String {
    if value.0.is_finite() { format!("{} ({} of the f16 maximum)", amount(value), share(value)) } else { amount(value) }
}

/// Whether every request that should have run a graph was followed to its end.
pub(super) fn is_wholly_traced(attempt: &Attempt) -> bool {
    let traces = || attempt.steps.iter().flat_map(|step| &step.trace);
    traces().any(|trace| trace.graphs > 0) && !traces().any(|trace| trace.cut_off) && !attempt.has_gaps()
}

pub(crate) fn verdict(attempt: &Attempt) -> Conclusion {
    let has_a_fault = |(step, _): &(&Step, usize)| step.fault().is_some();
    let explained = |(step, number): (&Step, usize)| {
        let subject =
            if attempt.steps.len() == 1 { "The run".into() } else { format!("Request {number} ({})", step.name) };
        of_a_request(&subject, step)
    };
    let mut faults = attempt.steps.iter().zip(1..).filter(has_a_fault).map(explained);
    let (tone, label, mut sentences) = match (attempt.first_fault(), faults.next()) {
        (Some(fault), Some(mut sentences)) => {
            if fault.kind == FaultKind::WrongResult {
                // A wrong kernel is wrong in every request, so only another kind of fault is news.
                let is_news = |step: &Step| step.fault().is_some_and(|fault| fault.kind != FaultKind::WrongResult);
                sentences.extend(
                    attempt.steps.iter().zip(1..).find(|(step, _)| is_news(step)).into_iter().flat_map(explained),
                );
            } else {
                sentences.extend(faults.take(LATER_FAULTS).map(|later| later.join(" ")));
            }
            if !attempt.pattern.any_failed() && !attempt.is_of_a_script() {
                sentences.push("The replies read well in spite of it, which does not make them right.".into());
            }
            (Tone::Bad, label_of(fault), sentences)
        }
        _ => without_a_fault(attempt),
    };
    let recomputed = attempt.result_checks().find_map(|checks| checks.recomputed.as_ref());
    sentences.extend(
        recomputed.map(|fault| format!("The reference was written over a wrong result of {}.", place_of(fault))),
    );
    sentences.extend(against_the_untraced(attempt));
    sentences.extend(wrong_result::what_was_not_checked(attempt));
    let evidence = if attempt.evidence() == Evidence::Emulated { "emulated" } else { "measured" };
    let is_traced = attempt.steps.iter().flat_map(|step| &step.trace).any(|trace| trace.graphs > 0);
    Conclusion {
        tone,
        label: Some(if is_traced { format!("{label} ({evidence})") } else { label.into() }),
        section: None,
        headline: sentences.remove(0),
        body: sentences.into_iter().map(Block::Text).collect(),
    }
}

fn label_of(fault: &Fault) -> &'static str {
    match (fault.kind, fault.cause) {
        (FaultKind::StaleCache, _) => "stale cache",
        (FaultKind::Clamped, _) => "clamped",
        (FaultKind::WrongResult, _) => "wrong result",
        (_, None | Some(FaultCause::Weight | FaultCause::Update)) => "non-finite",
        _ => "overflow",
    }
}

fn without_a_fault(attempt: &Attempt) -> (Tone, &'static str, Vec<String>) {
    let traces = || attempt.steps.iter().flat_map(|step| &step.trace);
    let graphs: u64 = traces().map(|trace| trace.graphs).fold(0, u64::saturating_add);
    if !is_wholly_traced(attempt) {
        let gap = attempt.steps.iter().find(|step| step.outcome == Outcome::NotMeasured && !step.excused);
        let reason = gap.and_then(|step| step.reason.as_deref()).unwrap_or("a graph did not come to its end");
        let label = if graphs == 0 { "not traced" } else { "not fully traced" };
        return (Tone::Warning, label, vec![format!("This run rules nothing out: {reason}.")]);
    }

    if attempt.fails_only_untraced() {
        let text = match attempt.ran_in_python() {
            true => {
                "The failure disappears when tracing is on, which turns off compilation, CUDA graphs and PyTorch's \
                 fused transformer layers. So the fault is likely in the compiled path or in such a kernel, \
                 and this trace rules nothing out there."
            }
            false => {
                "The failure disappears when tracing is on, so this trace rules nothing out. Tracing turns off fused \
                      kernels and CUDA graphs, which makes those the first suspects."
            }
        };
        return (Tone::Bad, "fails only untraced", vec![text.into()]);
    }

    let mut tone = Tone::Good;
    let mut sentences = vec![match attempt.ran_in_python() {
        true => format!("No module went non-finite, in {}.", forward_passes(graphs)),
        false => format!("No node went non-finite and no product was clamped, in {}.", count_of(graphs, "graph")),
    }];
    if let Some(module) = traces().find_map(|trace| trace.mask_in.as_deref()) {
        let module = if module.is_empty() { "the model" } else { module };
        sentences.push(format!(
            "The infinite values from {module} were taken for a mask, since no operation there overflowed."
        ));
    }
    let checked = wrong_result::what_was_checked(attempt);
    sentences.extend(checked.clone());
    if let Some((product, part, peak)) = highest_peak(attempt.steps.iter().flat_map(Step::products)) {
        let place = format!("{} of {}", part_name(part), product.weight);
        sentences.push(format!("The highest peak is the {place}, at {}.", of_the_maximum(peak)));
        if peak.0 > CEILING && !attempt.ran_in_python() {
            tone = Tone::Warning;
            sentences.push("It fits here only because it is kept in a wider type than f16.".into());
        }
    }
    if let Some(BeyondF16 { name, value, peak }) = traces().find_map(|trace| trace.beyond_f16.as_ref()) {
        tone = Tone::Warning;
        sentences.push(format!(
            "In float16 it would overflow: the first value not to fit is the {} of {name}, at {}.",
            part_name(*value),
            of_the_maximum(*peak)
        ));
        let is_beyond = |product: &&Product| product.finite_input_max.0.max(product.finite_output_max.0) > CEILING;
        let weights = distinct(
            attempt.steps.iter().flat_map(Step::products).filter(is_beyond).map(|product| product.weight.clone()),
        );
        sentences.extend(
            (weights.len() > 1).then(|| format!("These products would not fit: {}.", listed_briefly(&weights))),
        );
    }
    if attempt.pattern.any_failed() {
        tone = Tone::Warning;
        let kernels = if checked.is_some() { ", nor a kernel that was checked" } else { "" };
        let graphs = if attempt.ran_in_python() { "passes" } else { "graphs" };
        sentences.push(format!(
            "A request failed all the same, so its cause is not an overflow in these {graphs}{kernels}."
        ));
    }
    (tone, "no overflow", sentences)
}

fn against_the_untraced(attempt: &Attempt) -> Option<String> {
    let tracing = attempt.tracing.as_ref().filter(|tracing| tracing.changes_the_server())?;
    let gpu = tracing.emulate.iter().map(|gpu| format!("{gpu} emulated"));
    let promoted = tracing.promote.iter().map(|weight| format!("{weight} promoted"));
    let recomputed =
        (!tracing.recompute.is_empty()).then(|| format!("{} recomputed", listed_briefly(&tracing.recompute)));
    let changes: Vec<String> = gpu.chain(promoted).chain(recomputed).collect();
    Some(format!(
        "With {} the letters are {}, and with the server left alone they are {}.",
        changes.join(" and "),
        attempt.pattern,
        tracing.untraced.as_ref()?.pattern
    ))
}

/// The first sentence begins with `subject`.
pub(super) fn of_a_request(subject: &str, step: &Step) -> Vec<String> {
    let Some(trace) = &step.trace else { return Vec::new() };
    let Some(fault) = &trace.first_fault else {
        return vec![match trace.graphs {
            0 => format!("{subject} ran no graph that could be traced."),
            _ if trace.cut_off => format!("{subject} was finite until a graph was cut off."),
            graphs if !trace.framework.is_ggml() => format!("{subject} stays finite in {}.", forward_passes(graphs)),
            graphs => format!("{subject} stays finite and unclamped in {}.", count_of(graphs, "graph")),
        }];
    };
    let place = place_of(fault);
    let consequence = if step.outcome.is_failure() { ", so the request fails through no fault of its own" } else { "" };
    let mut sentences = match fault.kind {
        FaultKind::StaleCache => vec![
            format!("{subject} reads non-finite values that were left in {} before it began.", cache_of(fault)),
            format!("They reach {place}{consequence}."),
        ],
        FaultKind::Clamped => vec![
            format!("{subject} is clamped to 65,504 at {place}."),
            why(fault),
            "A clamp gives wrong values and no NaN.".into(),
        ],
        FaultKind::WrongResult => {
            let first = format!("{subject} first gets a wrong result from {place}.");
            [first]
                .into_iter()
                .chain(wrong_result::types_and_shapes(fault))
                .chain(wrong_result::what_is_wrong(fault))
                .chain(wrong_result::the_others(trace))
                .collect()
        }
        FaultKind::NonFinite => vec![format!("{subject} first goes non-finite at {place}."), why(fault)],
    };
    let clamped =
        trace.products.iter().filter(|product| product.clamped && Some(&product.weight) != fault.weight.as_ref());
    match clamped.collect::<Vec<_>>()[..] {
        [] => {}
        [only] => sentences.push(format!("The product with {} was clamped too.", only.weight)),
        [first, ref rest @ ..] => {
            sentences.push(format!(
                "The products with {} and {} more weights were clamped too.",
                first.weight,
                rest.len()
            ));
        }
    }
    sentences
}

/// Where it is and why, without the request.
pub(crate) fn in_brief(fault: &Fault) -> String {
    match fault.kind {
        FaultKind::StaleCache => {
            format!("Non-finite values were left in {}, and reach {}.", cache_of(fault), place_of(fault))
        }
        FaultKind::Clamped => format!("A value is clamped to 65,504 at {}. {}", place_of(fault), why(fault)),
        FaultKind::WrongResult => format!(
            "The first wrong result comes from {}. {}",
            place_of(fault),
            wrong_result::what_is_wrong(fault).join(" ")
        ),
        FaultKind::NonFinite => format!("The first non-finite value comes from {}. {}", place_of(fault), why(fault)),
    }
}

fn place_of(fault: &Fault) -> String {
    let Fault { op, node, backend, .. } = fault;
    if !fault.framework.is_ggml() {
        let what = match &fault.weight {
            Some(weight) => format!("the {op} with {weight}"),
            None if node.is_empty() => format!("{op}, at the top of the model"),
            None if op.contains('.') => format!("{op} inside {node}"),
            None => format!("the {op} {node}"),
        };
        // Whatever is no encoder counts as the language model, which a script's model need not be.
        let part = match fault.part {
            ModelPart::Language => String::new(),
            part => format!(" in the {} encoder,", part_of_the_model(part)),
        };
        let rank = fault.rank.map_or(String::new(), |rank| format!(" of rank {rank}"));
        return format!("{what},{part} on {backend}{rank}");
    }
    let what = match (&fault.weight, &fault.nearest_weight) {
        (Some(weight), _) => format!("the {op} with {weight}"),
        (None, Some(nearest)) if fault.kind != FaultKind::StaleCache => format!("the {op} {node:?}, near {nearest}"),
        (None, _) => format!("the {op} {node:?}"),
    };
    format!("{what}, in the {} graph, on {backend}", part_of_the_model(fault.part))
}

fn cache_of(fault: &Fault) -> String {
    // Ollama's own engine gives its caches no names.
    let name = fault.tensor.as_deref().unwrap_or_default();
    let tensor = if name.contains("cache") { name.into() } else { format!("the cache {name:?}") };
    match fault.cells {
        Some([first, last]) if first == last => format!("cell {first} of {tensor}"),
        Some([first, last]) => format!("cells {first} to {last} of {tensor}"),
        None => tensor,
    }
}

fn why(fault: &Fault) -> String {
    let or_unknown = |value: Option<Number>| value.map_or("an unknown value".into(), of_the_maximum);
    let input = or_unknown(fault.input_max);
    let result = or_unknown(fault.true_result);
    let sum = or_unknown(fault.partial_sum);
    let reason = match (fault.cause, &fault.tensor) {
        (Some(FaultCause::BlockSum), _) => format!(
            "{} quantized, so its kernel stores the sum of each block of the input in f16. One such sum reaches {sum}.",
            if fault.weight.is_some() { "Its weights are" } else { "The KV cache is" }
        ),
        (Some(FaultCause::AttentionSum), _) => format!(
            "Flash attention keeps its weighted sum of values in f16, and before it is normalised that sum reaches \
             {sum}. Its inputs fit."
        ),
        (Some(FaultCause::Input), _) => format!("Its input reaches {input}, and f16 holds at most 65,504."),
        (Some(FaultCause::Stored), _) => format!("It stores a value of {input} as f16, which holds at most 65,504."),
        (Some(FaultCause::Output), _) => {
            format!("Its output reaches {result} in f32, and f16 holds at most 65,504. Its input fits.")
        }
        (Some(FaultCause::PartialSum), _) => match fault.partial_sum {
            Some(_) => format!("A partial sum reaches {sum}, although the result, {result}, fits."),
            None => format!("A partial sum passes 65,504: its input fits, and so does its output in f32, at {result}."),
        },
        (Some(FaultCause::Weight), Some(tensor)) => format!("The weight {tensor} itself holds NaN or infinity."),
        (Some(FaultCause::Update), tensor) => format!(
            "The program has changed {} since an earlier pass, as an optimizer's step does, and it now holds NaN or infinity.",
            tensor.as_deref().unwrap_or("its weight")
        ),
        (Some(FaultCause::Weight), None) => "A weight does not fit in f16.".into(),
        (None, Some(tensor)) if !fault.framework.is_ggml() => {
            format!(
                "The program handed it NaN or infinity in {tensor}. If it calls `model.forward(x)`, call `model(x)`, so that the steps before are seen too."
            )
        }
        (None, Some(tensor)) if fault.part == ModelPart::Language => {
            format!("Its input {tensor:?} was non-finite when the server handed it in, as a cached image can be.")
        }
        (None, Some(tensor)) => format!("Its input {tensor:?} was non-finite when the server handed it in."),
        (None, None) if fault.input_max.is_some() => {
            format!("Its input reaches {input}, and nothing shows that f16 is to blame.")
        }
        (None, None) if !fault.framework.is_ggml() => {
            "What went into it was finite, and the operation inside it was not found.".into()
        }
        (None, None) => "It has overwritten its input, so nothing shows whether f16 is to blame.".into(),
    };
    match fault.forced_to_f16 {
        true => format!("{reason} The server's GGML_CUDA_CUBLAS_COMPUTE_TYPE holds this product in f16."),
        false => reason,
    }
}

fn forward_passes(passes: u64) -> String {
    if passes == 1 { "1 forward pass".into() } else { format!("{} forward passes", count(passes)) }
}
