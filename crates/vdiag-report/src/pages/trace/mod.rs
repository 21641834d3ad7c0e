//! What a trace found, for the page of a matrix.

mod advice;
mod finding;
mod peaks;
mod wrong_result;

use serde_json::json;
use vdiag_record::{Attempt, FaultCause, FaultKind, Step, label};

pub(super) use self::advice::{advice, next_command};
pub(super) use self::finding::{in_brief, verdict};
pub(super) use self::peaks::{part_of_the_model, peaks_most_at_risk};
use crate::document::{Block, Cell, Forms, Tone};
use crate::format::count_of;

pub(super) use self::wrong_result::for_a_maintainer as the_kernel;

pub(super) const CSV_COLUMNS: [&str; 8] = ["graphs", "fault", "evidence", "part", "op", "weight", "cause", "backend"];

pub(super) fn csv_values(step: &Step) -> [String; CSV_COLUMNS.len()] {
    let Some(trace) = &step.trace else { return Default::default() };
    let fault = json!(trace.first_fault);
    CSV_COLUMNS.map(|column| match column {
        "graphs" => trace.graphs.to_string(),
        _ => fault
            .get(if column == "fault" { "kind" } else { column })
            .filter(|value| !value.is_null())
            .map(label)
            .unwrap_or_default(),
    })
}

/// For a matrix's grid.
pub(super) fn first_fault_in_brief(attempt: &Attempt) -> Cell {
    let Some(fault) = attempt.first_fault() else {
        let is_whole = attempt.tracing.is_some() && finding::is_wholly_traced(attempt);
        return Cell::text(if is_whole { "none" } else { "not traced" });
    };
    let place = fault.weight.as_ref().or(fault.tensor.as_ref()).unwrap_or(&fault.op);
    let what = match (fault.kind, fault.cause) {
        (FaultKind::StaleCache, _) => "stale",
        (FaultKind::Clamped, _) => "clamped",
        (FaultKind::WrongResult, _) => "wrong result",
        (_, None) => "non-finite",
        (_, Some(FaultCause::Input)) => "input",
        (_, Some(FaultCause::Weight | FaultCause::Update)) => "weight",
        (_, Some(FaultCause::PartialSum)) => "partial sum",
        (_, Some(FaultCause::Output)) => "output",
        (_, Some(FaultCause::Stored)) => "value",
        (_, Some(FaultCause::BlockSum)) => "block sum",
        (_, Some(FaultCause::AttentionSum)) => "sum of values",
    };
    Cell::text(format!("{place} ({what})")).toned(Tone::Bad)
}

/// What follows a request's reply.
pub(super) fn of_a_step(step: &Step) -> Vec<Block> {
    let Some(trace) = &step.trace else { return Vec::new() };
    let mut blocks = vec![Block::Text(finding::of_a_request("It", step).join(" "))];
    blocks.push(Block::Only(Forms::FILES, trace.first_fault.iter().flat_map(the_kernel).skip(1).collect()));
    if !trace.products.is_empty() {
        let summary = format!("The peaks of its {} with weights", count_of(trace.products.len() as u64, "product"));
        blocks.push(Block::Only(Forms::HTML, vec![Block::Details(summary, peaks::all_peaks(trace))]));
    }
    blocks
}
