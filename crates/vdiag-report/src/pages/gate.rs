//! The page of a run that asks whether a model is safe in f16 at all. As Markdown it fits a model card.

use std::collections::HashMap;

use vdiag_record::{
    Activations, Baseline, CEILING, Device, F16Value, Gate, Image, Number, RepairMethod, Risk, Shift, Verdict,
};

use super::activations::repair_command;
use super::shared::{distinct, how_to_repeat, risk_cells, table};
use super::words;
use crate::document::{Block, Cell, Document, Forms, Table, Tone};
use crate::format::{amount, count_of};
use crate::shell::command_line;

/// Roundings and quantization alone move a peak by less than this factor.
const GROWN: f32 = 1.1;
const SHIFTS_SHOWN: usize = 12;

pub(crate) fn page(result: &Activations, gate: &Gate) -> Document {
    let mut document = brief(result, gate);
    let model = &result.model;
    let revision = model.revision.as_ref().map_or(String::new(), |commit| format!(" at revision {commit}"));
    let facts = format!(
        "vdiag {}, {}. Vision tensors{revision} with SHA-256 {}.",
        result.version, result.started, model.sha256
    );
    let engines = Block::List(result.engines.iter().map(words::engine).collect());
    let more =
        vec![Block::Text(facts), Block::Details("What each engine is, and what it leaves out".into(), vec![engines])];
    document.blocks.push(how_to_repeat(&result.command, more));
    document
}

pub(super) fn brief(result: &Activations, gate: &Gate) -> Document {
    let worst = worst_of(result.images.iter());
    let mut blocks = Vec::from_iter(worst.map(|image| headline(result, gate, image)));
    blocks.extend(words::notices(result).into_iter().map(|(title, text)| Block::Notice(Some(title), text)));
    let hardware = distinct(result.images.iter().filter_map(|image| image.hardware.clone()));
    let basis = |name| {
        words::basis_of(&Device { emulates: result.device.emulates.as_ref().and(Some(name)), ..result.device.clone() })
    };
    blocks.extend(hardware.into_iter().map(basis).map(Block::Caption));
    // It is for the publisher, and not for those who read the model card. A terminal is read from its end.
    let at_risk = worst.filter(|image| image.verdict > Some(Verdict::Safe));
    let advice = |form| at_risk.map(|image| Block::Only(form, what_to_do(result, gate, image)));
    blocks.extend(advice(Forms::HTML));
    blocks.extend([
        Block::Only(Forms::HTML, vec![Block::Heading("Worst cases".into())]),
        Block::Text("The worst image under each engine. A peak is the value most at risk, as a fraction of the f16 ceiling (65,504).".into()),
        Block::Table(worst_cases(result)),
    ]);
    let skipped = gate.skipped.iter().map(|(engine, reason)| format!("{engine} ({reason})")).collect::<Vec<_>>();
    blocks.extend(
        (!skipped.is_empty()).then(|| Block::Text(format!("These cannot run the model: {}.", skipped.join(", ")))),
    );
    blocks.push(Block::notice(caveat(gate)));
    let reused = result.images.iter().filter(|image| image.same_as.is_some()).count();
    let saving = format!(
        "{reused} of {} passes had the pixels and the arithmetic of another, and were not run again.",
        result.images.len()
    );
    blocks.extend((reused > 0).then(|| Block::Only(Forms::TERMINAL, vec![Block::Caption(saving)])));
    blocks.extend(gate.baseline.iter().flat_map(|baseline| against(result, baseline)));
    blocks.extend(advice(Forms::TERMINAL));
    Document::new(format!("Headroom of {} in f16", words::model_name(result)), blocks)
}

pub(crate) fn caveat(gate: &Gate) -> String {
    format!(
        "Passing {} is evidence, not proof: another image can still overflow. Only the vision tower was run, and not the \
         language model.",
        if gate.stress { "a stress set" } else { "some images" }
    )
}

/// An image without a verdict is worse than any that does not overflow.
fn worst_of<'a>(images: impl DoubleEndedIterator<Item = &'a Image>) -> Option<&'a Image> {
    images.rev().max_by_key(|image| {
        let is_non_finite = image.first_overflow.is_some();
        (is_non_finite, image.overflow().is_some(), image.verdict.is_none(), image.clamped, Risk::of(image).rank())
    })
}

/// Whether the value most at risk is one.
fn is_a_weight(image: &Image) -> bool {
    image.tightest().is_some_and(|place| place.is_in_f16() && place.part == F16Value::Weight)
}

fn headline(result: &Activations, gate: &Gate, worst: &Image) -> Block {
    let images = count_of(distinct(result.images.iter().map(|image| image.path.clone())).len() as u64, "image");
    let images = if gate.stress { format!("{images} with the stress set") } else { images };
    let risk = Risk::of(worst);
    let place = match risk.gemm.zip(risk.share) {
        Some((gemm, Number(share))) if is_a_weight(worst) => {
            format!("a weight of {gemm} is {share:.3} of the ceiling, whatever the image")
        }
        Some((gemm, Number(share))) => format!("{gemm} reaches {share:.3} of the ceiling for {}", result.title(worst)),
        None => "no value is held in f16".into(),
    };
    let text = match worst.verdict {
        Some(Verdict::Overflows) if worst.clamped => {
            format!("The vision tower overflows f16, and a clamp turns that into finite but wrong values: {place}.")
        }
        Some(Verdict::Overflows) => format!("The vision tower overflows f16: {place}."),
        Some(Verdict::Marginal) if worst.clamped => {
            format!("The vision tower overflows f16 where it is clamped: {place}.")
        }
        Some(Verdict::Marginal) => format!("The vision tower is marginal in f16: {place}."),
        Some(Verdict::Safe) if result.not_measured.is_empty() => {
            format!("The vision tower fits in f16 on {images}. At worst, {place}.")
        }
        Some(Verdict::Safe) => {
            return Block::finding(Tone::Plain, "The run did not finish, so it has no verdict.".into());
        }
        None => format!("There is no verdict for {}, since f16 could not be judged.", result.title(worst)),
    };
    Block::finding(Tone::of_verdict(worst.verdict), text)
}

/// A row for each engine and hardware. Kinds of hardware with the same result share one.
pub(crate) fn worst_cases(result: &Activations) -> Table {
    let mut groups = HashMap::<_, Vec<&Image>>::new();
    for image in &result.images {
        groups.entry((image.engine.as_str(), image.hardware.as_deref().unwrap_or_default())).or_default().push(image);
    }
    let hardware = distinct(result.images.iter().map(|image| image.hardware.clone().unwrap_or_default()));
    let mut rows: Vec<(&Image, Vec<&str>)> = Vec::new();
    for engine in &result.engines {
        let first_row = rows.len();
        for kind in &hardware {
            let Some(worst) = groups.get(&(&engine.name, kind)).and_then(|images| worst_of(images.iter().copied()))
            else {
                continue;
            };
            match rows[first_row..].iter_mut().find(|(other, _)| {
                (&other.path, other.clamped, Risk::of(other)) == (&worst.path, worst.clamped, Risk::of(worst))
            }) {
                Some((_, kinds)) => kinds.push(kind),
                None => rows.push((worst, vec![kind])),
            }
        }
    }
    let row = |(image, kinds): (&Image, Vec<&str>)| {
        let [mut verdict, peak, mut gemm] = risk_cells(&Risk::of(image));
        gemm.text += if is_a_weight(image) { " (a weight)" } else { "" };
        verdict.text += if image.clamped { " (clamped)" } else { "" };
        [Cell::text(&image.engine), Cell::text(kinds.join(", ")), verdict, peak, gemm, Cell::text(&image.path)]
    };
    table(["engine", "hardware", "verdict", "peak", "GEMM", "image"], rows.into_iter().map(row))
}

fn against(result: &Activations, baseline: &Baseline) -> Vec<Block> {
    let has_grown = |shift: &&Shift| shift.in_model.0.is_nan() || shift.in_model.0 > GROWN * shift.in_baseline.0;
    let mut grown: Vec<&Shift> = baseline.shifts.iter().filter(has_grown).collect();
    grown.sort_by(|a, b| b.in_model.0.abs().total_cmp(&a.in_model.0.abs()));
    let (all, name) = (baseline.shifts.len(), &baseline.model.name);
    let mut blocks = vec![Block::Heading(format!("Compared with {name}"))];
    let unknown = baseline.shifts.iter().filter(|shift| shift.in_baseline.0.is_nan()).count();
    if unknown > 0 {
        blocks.push(Block::notice(format!("The baseline could not be measured at {unknown} of {all} places.")));
    }
    if grown.is_empty() {
        blocks.push(Block::Text(format!(
            "None of {} products is more than 10% larger than in the baseline.",
            all - unknown
        )));
        return blocks;
    }
    let watched = result.margin * CEILING;
    let crossed = grown.iter().filter(|shift| shift.in_baseline.0 < watched && shift.in_model.0 >= watched).count();
    let row = |shift: &&Shift| {
        let [before, after] = [shift.in_baseline, shift.in_model];
        let peak = |value| Cell::peak(value, result.margin);
        [Cell::text(&shift.gemm), peak(before), peak(after), Cell::number(amount(Number(after.0 / before.0)))]
    };
    let shifts =
        |shifts: &[&Shift]| Block::Table(table(["GEMM", "baseline", "this model", "factor"], shifts.iter().map(row)));
    let (first, rest) = grown.split_at(grown.len().min(SHIFTS_SHOWN));
    blocks.extend([
        Block::Text(format!(
            "Of {all} products, {} grew by more than 10%, and {crossed} crossed the margin. The largest come first, \
             whether the engine holds them in f16 or not:",
            grown.len()
        )),
        shifts(first),
    ]);
    blocks.extend((!rest.is_empty()).then(|| Block::Details(format!("The other {}", rest.len()), vec![shifts(rest)])));
    blocks
}

fn what_to_do(result: &Activations, gate: &Gate, worst: &Image) -> Vec<Block> {
    let hardware = worst.hardware.as_deref().unwrap_or_default();
    let options = format!("--engine {} --emulate {hardware}", worst.engine).replace('`', "'");
    let drawn = if gate.stress { " `vdiag pattern` draws an image of the stress set from its name." } else { "" };
    let steps = vec![
        "As the model is, its vision tower should run in bfloat16 or f32 wherever the table does not say safe.".into(),
        format!("To see the worst case block by block, give its image to `vdiag activations` with `{options}`.{drawn}"),
    ];
    let mut blocks = vec![Block::Heading("What to do".into()), Block::Advice(steps)];
    if result.allows(RepairMethod::Rescale) {
        blocks.extend([
            Block::Text(
                "To write weights that compute the same with smaller values, run this, and then test those:".into(),
            ),
            Block::Code(command_line(&repair_command(result, hardware, RepairMethod::Rescale))),
        ]);
    }
    blocks
}
