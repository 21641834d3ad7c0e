//! A finite but wrong result, and what was and was not checked, in plain words.

use vdiag_record::{Attempt, Extent, Fault, Number, TensorShape, Trace, WhyUnchecked, WrongResult};

use crate::document::Block;
use crate::format::{count, count_of, listed, listed_briefly};
use crate::pages::shared::distinct;

/// The sentences that follow the place of `fault`.
pub(super) fn what_is_wrong(fault: &Fault) -> Vec<String> {
    let Some((error, wrong)) = fault.error.zip(fault.wrong_result.as_deref()) else { return Vec::new() };
    let reference =
        if wrong.fused.is_empty() { "the same operation in f32" } else { "the same nodes run one at a time" };
    let size = if error.0.is_finite() {
        format!(
            "Against {reference}, its worst row has a normalised squared error of {}, and the limit is {}.",
            figure(error),
            wrong.limit
        )
    } else {
        format!("It has NaN or infinity, and with {reference} it has none.")
    };
    let mut sentences = vec![size, extent(wrong)];
    if !wrong.fused.is_empty() {
        sentences.push(format!(
            "It is wrong only when the backend gets these together, so a fused kernel is at fault: {}.",
            wrong.fused.join(", ")
        ));
    }
    sentences
}

fn figure(error: Number) -> String {
    if error.0 < 0.1 { format!("{:.4}", error.0) } else { format!("{:.2}", error.0) }
}

fn extent(wrong: &WrongResult) -> String {
    let all_rows = wrong.result.shape[1..].iter().fold(1u64, |rows, &size| rows.saturating_mul(size));
    let compared =
        count_of(wrong.rows_compared, "row") + if wrong.rows_compared < all_rows { " that were compared" } else { "" };
    let rows = match wrong.wrong_rows {
        Extent::All if all_rows == 1 => "its one row".into(),
        Extent::All => format!("all {compared}"),
        Extent::First(number) => format!("the first {} of {compared}", count(number)),
        Extent::Last(number) => format!("the last {} of {compared}", count(number)),
        Extent::Some(number) => format!("{} of {compared}", count(number)),
    };
    let width = count_of(wrong.result.shape[0], "column");
    match (wrong.factor, wrong.wrong_columns) {
        (Some(Number(0.0)), _) => format!("The values are 0 in {rows}."),
        (Some(factor), _) => format!("The values are {factor:.2} times what they should be in {rows}."),
        (_, Extent::First(number)) => format!("The first {} of {width} are wrong in {rows}.", count(number)),
        (_, Extent::Last(number)) => format!("The last {} of {width} are wrong in {rows}.", count(number)),
        _ => format!("Values all along the row are wrong in {rows}."),
    }
}

fn shape(tensor: &TensorShape) -> String {
    let last = tensor.shape.iter().rposition(|&size| size != 1).unwrap_or(0);
    format!("{} [{}]", tensor.stored, Vec::from_iter(tensor.shape[..=last].iter().map(u64::to_string)).join(", "))
}

pub(super) fn types_and_shapes(fault: &Fault) -> Option<String> {
    let wrong = fault.wrong_result.as_ref()?;
    let operands = Vec::from_iter(wrong.operands.iter().map(shape));
    Some(format!(
        "It takes {}, and gives {}.",
        listed(&Vec::from_iter(operands.iter().map(String::as_str))),
        shape(&wrong.result)
    ))
}

/// The wrong results of a request after its first.
pub(super) fn the_others(trace: &Trace) -> Option<String> {
    let others = trace.checks.iter().flat_map(|checks| checks.wrong.iter().skip(1));
    let names = Vec::from_iter(others.map(|other| other.weight.as_ref().unwrap_or(&other.op)));
    (!names.is_empty()).then(|| format!("Wrong too: {}.", listed_briefly(&names)))
}

/// `None` if no result was held to a reference.
pub(super) fn what_was_checked(attempt: &Attempt) -> Option<String> {
    let sum = |of: fn(&vdiag_record::ResultChecks) -> u64| attempt.result_checks().map(of).fold(0, u64::saturating_add);
    let (products, others) = (sum(|checks| checks.products), sum(|checks| checks.others));
    let subject =
        if attempt.result_checks().any(|checks| checks.recomputed.is_some()) { "No other result" } else { "No result" };
    let fused =
        if attempt.tracing.as_ref()?.in_segments { ", nor in a segment that the backend could fuse" } else { "" };
    (products > 0 || others > 0).then(|| {
        format!(
            "{subject} is wrong in {} with weights and a sample of {}{fused}.",
            count_of(products, "product"),
            count_of(others, "other node")
        )
    })
}

pub(super) fn what_was_not_checked(attempt: &Attempt) -> Option<String> {
    if attempt.ran_in_python() && attempt.first_fault().is_none() {
        return Some(
            "Not checked: whether the finite values are right, as after an overflow that a module hides by dividing by it. vdiag compare holds a server to another.".into(),
        );
    }
    let unchecked = || attempt.result_checks().flat_map(|checks| &checks.unchecked);
    let group = |why: WhyUnchecked| {
        let ops =
            distinct(unchecked().filter(|one| one.why == why).map(|one| format!("{} on {}", one.op, one.backend)));
        let reason = match why {
            WhyUnchecked::NoReference => "vdiag has no reference",
            WhyUnchecked::Unreadable => {
                "the weights cannot be read back; for repacked ones, llama-server has --no-repack"
            }
            WhyUnchecked::TooLarge => "too large",
            WhyUnchecked::NoCpuCode => "ggml's CPU code is not loaded",
            WhyUnchecked::NoRoom => "too many weights, so some only once for each shape",
            WhyUnchecked::Emulated => "emulated",
            WhyUnchecked::SegmentTooLarge => "too large to be checked when fused",
        };
        format!("{} ({reason})", ops.join(", "))
    };
    let groups = distinct(unchecked().map(|one| group(one.why)));
    (!groups.is_empty()).then(|| format!("Not checked: {}.", groups.join("; ")))
}

/// For the people who maintain that kernel.
pub(crate) fn for_a_maintainer(fault: &Fault) -> Vec<Block> {
    let Some(wrong) = fault.wrong_result.as_deref() else { return Vec::new() };
    let mut facts = vec![("Op", fault.op.clone()), ("Backend", fault.backend.clone())];
    facts.extend(wrong.operands.iter().map(|operand| ("Operand", format!("{} {}", operand.name, shape(operand)))));
    facts.push(("Result", format!("{} {}", fault.node, shape(&wrong.result))));
    facts.push(("What is wrong", what_is_wrong(fault).join(" ")));
    facts.extend(wrong.saved_in.iter().map(|folder| ("The operands' bytes", folder.clone())));
    let mut blocks = vec![Block::Heading("The kernel".into()), Block::Facts(facts)];
    if let Some(line) = &wrong.test_line {
        let text = "To run that op on random values, save this line as op.txt, and give it to test-backend-ops from the same \
                    commit of llama.cpp. A fault that needs these very values will not show there.";
        let command = ["test-backend-ops", "test", "-b", &fault.backend, "--test-file", "op.txt"].map(String::from);
        blocks.extend([
            Block::Text(text.into()),
            Block::Code(line.clone()),
            Block::Code(crate::shell::command_line(&command)),
        ]);
    }
    blocks
}
