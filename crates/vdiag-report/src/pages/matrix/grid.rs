//! The table of a matrix.

use vdiag_record::{Cell as Measured, Matrix};

use super::words;
use crate::document::{Cell, Table, Tone};
use crate::pages::trace;

/// One row for each cell: its axes, its letters, and what they mean.
pub(super) fn grid(matrix: &Matrix) -> Table {
    let has = |test: fn(&Measured) -> bool| matrix.cells.iter().any(test);
    let has_predictions = has(|cell| cell.prediction.is_some());
    let has_expectations = has(|cell| cell.expect.is_some());
    let mut header: Vec<Cell> = matrix.axes.iter().map(Cell::text).collect();
    header.push(Cell::text(heading_of_the_letters(matrix)));
    let is_traced = has(|cell| cell.shown.tracing.is_some());
    header.extend(["untraced", "first fault"].map(Cell::text).into_iter().filter(|_| is_traced));
    header.extend(has_predictions.then(|| Cell::text("predicted")));
    let has_peaks = has(|cell| peak(cell).is_some());
    header.extend(has_peaks.then(|| Cell::number("peak")));
    header.extend(has_expectations.then(|| Cell::text("expected")));
    header.push(Cell::text("reading"));

    let row = |cell: &Measured| {
        let mut row: Vec<Cell> = matrix.axes.iter().map(|axis| Cell::text(cell.label(axis))).collect();
        row.push(Cell::pattern(Some(&cell.shown.pattern)));
        if is_traced {
            let untraced = cell.shown.tracing.as_ref().and_then(|tracing| tracing.untraced.as_ref());
            row.push(Cell::pattern(untraced.map(|untraced| &untraced.pattern)));
            row.push(trace::first_fault_in_brief(&cell.shown));
        }
        row.extend(
            has_predictions.then(|| Cell::pattern(cell.prediction.as_ref().map(|prediction| &prediction.pattern))),
        );
        row.extend(
            has_peaks.then(|| peak(cell).map_or_else(Cell::missing, |share| Cell::number(format!("{share:.3}")))),
        );
        row.extend(has_expectations.then(|| match &cell.expect {
            Some(expect) if cell.has_fault() => Cell::text(format!("{expect}, not met")).toned(Tone::Bad),
            Some(expect) if cell.has_gaps() => Cell::text(format!("{expect}, not tested")).toned(Tone::Warning),
            Some(expect) => Cell::text(format!("{expect}, met")),
            None => Cell::text(""),
        }));
        row.push(Cell::text(words::cell_reading(cell)));
        row
    };
    Table { rows: matrix.cells.iter().map(row).collect(), header }
}

fn heading_of_the_letters(matrix: &Matrix) -> &'static str {
    let has = |basis: &str| matrix.cells.iter().any(|cell| words::basis(&cell.shown) == basis);
    match (has("observed"), has("emulated")) {
        (true, true) => "letters",
        (true, false) => "observed",
        (false, true) => "emulated",
        (false, false) => "predicted",
    }
}

/// The largest fraction of the ceiling that the tower found for a suspect.
fn peak(cell: &Measured) -> Option<f32> {
    let steps = cell.prediction.as_ref().unwrap_or(&cell.shown).steps.iter();
    steps.filter(|step| step.is_suspect()).filter_map(|step| Some(step.share?.0)).max_by(f32::total_cmp)
}
