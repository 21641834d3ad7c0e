//! The page of a `matrix` or `probe` result.

mod advice;
pub(super) mod attempt;
mod checks;
mod csv;
mod grid;
mod headline;
pub(crate) mod words;

use vdiag_record::{Attempt, Cell, Matrix, Origin, Reading};

pub(crate) use self::csv::csv_rows;
use self::grid::grid;
use super::shared::with_origin;
use super::trace;
use crate::document::{Block, Conclusion, Document, Forms, Tone};
use crate::format::count_of;
use crate::pages::requests;

/// A bug report has room for the replies of so many cells.
const DETAILED_CELLS: usize = 20;
/// The sections that are part of the conclusion. The others are neither faults nor alarming.
const URGENT: [&str; 3] = ["Reset your server", "Failures", "Not measured"];
const LOG_LINES_ON_A_TERMINAL: usize = 6;
const LOG_LINES_IN_BRIEF: usize = 15;

pub(crate) fn page(matrix: &Matrix) -> Document {
    let sections = |are_urgent: bool| {
        let sections =
            words::sections(matrix).into_iter().filter(|(heading, _)| URGENT.contains(heading) == are_urgent);
        Vec::from_iter(sections.flat_map(|(heading, lines)| [Block::Subheading(heading.into()), Block::List(lines)]))
    };
    let mut answer = vec![Block::Conclusion(Conclusion { body: sections(true), ..headline(matrix) })];
    let mut other_verdicts = traced_verdicts(matrix);
    answer.extend(other_verdicts.drain(..other_verdicts.len().min(1)));
    answer.extend([advice::what_to_do(matrix), advice::next_command(matrix)].into_iter().flatten());
    let ending = [
        sections(true),
        why_a_server_never_answered(matrix),
        traced_verdicts(matrix),
        advice::what_to_do(matrix),
        vec![Block::Conclusion(headline(matrix))],
        advice::next_command(matrix),
    ];

    let blocks = vec![
        Block::Only(Forms::FILES, answer),
        Block::Only(Forms::FILES, vec![Block::Heading("The requests".into())]),
        Block::LetterGrid(grid(matrix), matrix.cells.iter().map(attempt::all_of).collect()),
        Block::Caption(format!("{} {}", words::legend(matrix), words::counts(matrix))),
        Block::Only(Forms::HTML, vec![Block::Caption("Open a row to see its requests, replies and log.".into())]),
        Block::Only(Forms::ALL, peaks_of_the_only_trace(matrix)),
        Block::Only(Forms::FILES, other_verdicts),
        Block::Only(Forms::ALL, sections(false)),
        Block::Only(Forms::TERMINAL, ending.into_iter().flatten().collect()),
        Block::Only(Forms::MARKDOWN, failing_cells_first(matrix)),
    ];
    let origin =
        Origin { version: matrix.version.clone(), started: matrix.started.clone(), command: matrix.command.clone() };
    let typed = |job: &&str| matrix.command.get(1).is_some_and(|name| name == job);
    let command = ["trace", "probe"].into_iter().find(typed).or(Some("matrix"));
    let mut document = with_origin(Document { command, ..Document::new(&matrix.title, blocks) }, &origin);
    document.blocks.push(Block::Only(Forms::FILES, its_file(matrix)));
    document
}

fn its_file(matrix: &Matrix) -> Vec<Block> {
    let shown = |text: &String| {
        let lines = Vec::from_iter(text.trim().lines()).join("\n");
        [Block::Text("The matrix file:".into()), Block::Code(lines)]
    };
    matrix.source.iter().flat_map(shown).collect()
}

/// The run as one part of a joined page: its grid, and its first failure.
pub(super) fn brief(matrix: &Matrix) -> Document {
    let mut blocks = vec![
        Block::Conclusion(headline(matrix)),
        Block::Table(grid(matrix)),
        Block::Text(format!("{} {}", words::legend(matrix), words::counts(matrix))),
    ];
    for (heading, lines) in words::sections(matrix).into_iter().filter(|(heading, _)| *heading != "Failures") {
        blocks.extend([Block::Text(format!("{heading}:")), Block::List(lines)]);
    }
    let failure = matrix.cells.iter().find_map(|cell| Some((cell, cell.shown.first_failure()?)));
    if let Some((cell, step)) = failure {
        let outcome = requests::outcome(&cell.shown, step);
        blocks.push(Block::Text(format!("The first failure, at {}: {outcome}", words::cell_name(matrix, cell))));
        blocks.extend(requests::quotes(step));
        blocks.push(Block::Facts(requests::facts(&cell.shown)));
        if let Some(log) = requests::end_of_the_log(&cell.shown, LOG_LINES_IN_BRIEF) {
            blocks.extend([Block::Text("The end of its log:".into()), Block::Code(log)]);
        }
    }
    blocks.extend(its_file(matrix));
    Document::new(&matrix.title, blocks)
}

fn headline(matrix: &Matrix) -> Conclusion {
    let tone = if matrix.cells.iter().any(Cell::has_fault) {
        Tone::Bad
    } else if matrix.cells.len() < matrix.planned || matrix.cells.iter().any(Cell::has_gaps) {
        Tone::Warning
    } else {
        Tone::Good
    };
    Conclusion { tone, headline: headline::headline(matrix), ..Conclusion::default() }
}

fn peaks_of_the_only_trace(matrix: &Matrix) -> Vec<Block> {
    if let [cell] = &matrix.cells[..] { trace::peaks_most_at_risk(&cell.shown) } else { Vec::new() }
}

pub(super) fn what_the_traces_show(matrix: &Matrix) -> Vec<Block> {
    [traced_verdicts(matrix), advice::what_to_do(matrix), advice::next_command(matrix)].into_iter().flatten().collect()
}

/// Those with a fault come first.
fn traced_verdicts(matrix: &Matrix) -> Vec<Block> {
    let mut cells: Vec<&Cell> = matrix.cells.iter().filter(|cell| cell.shown.tracing.is_some()).collect();
    cells.sort_by_key(|cell| cell.shown.first_fault().is_none());
    let verdict = |cell: &Cell| {
        let mut verdict = trace::verdict(&cell.shown);
        if matrix.cells.len() > 1 {
            verdict.headline = format!("With {}: {}", words::cell_name(matrix, cell), verdict.headline);
        }
        Block::Conclusion(verdict)
    };
    cells.into_iter().take(DETAILED_CELLS).map(verdict).collect()
}

fn why_a_server_never_answered(matrix: &Matrix) -> Vec<Block> {
    let never_answered = |cell: &&Cell| {
        let attempt = &cell.shown;
        attempt.server.is_some()
            && attempt.reading == Reading::NotMeasured
            && (attempt.steps.iter().all(|step| step.reply.is_none()) || has_failed_to_run(attempt))
    };
    let Some(cell) = matrix.cells.iter().find(never_answered) else { return Vec::new() };
    let Some(log) = requests::end_of_the_log(&cell.shown, LOG_LINES_ON_A_TERMINAL) else { return Vec::new() };
    vec![Block::Heading(format!("The end of the log of {}", words::cell_name(matrix, cell))), Block::Code(log)]
}

/// A command that is no server has a reply even then.
fn has_failed_to_run(attempt: &Attempt) -> bool {
    let is_a_command = attempt.server.as_ref().is_some_and(|server| server.url.is_empty());
    is_a_command && attempt.steps.iter().flat_map(|step| &step.trace).all(|trace| trace.graphs == 0)
}

fn failing_cells_first(matrix: &Matrix) -> Vec<Block> {
    let mut cells: Vec<&Cell> = matrix.cells.iter().collect();
    cells.sort_by_key(|cell| words::is_healthy(&cell.shown));
    let mut blocks = Vec::new();
    for cell in cells.iter().take(DETAILED_CELLS) {
        blocks.push(Block::Heading(words::cell_name(matrix, cell)));
        blocks.extend(attempt::all_of(cell));
    }
    if cells.len() > DETAILED_CELLS {
        blocks.push(Block::Text(format!(
            "The HTML report has {}.",
            count_of((cells.len() - DETAILED_CELLS) as u64, "more cell")
        )));
    }
    blocks
}
