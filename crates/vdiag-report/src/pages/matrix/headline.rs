//! What a matrix shows, in one sentence.

use vdiag_record::{ApiRoute, Attempt, Cell, Matrix, Reading};

use super::words::{cell_name, cell_reading, is_healthy, reading};
use crate::format::{count_of, listed_briefly};
use crate::pages::shared::distinct;

fn fails(cell: &Cell) -> bool {
    let has_a_fault = |attempt: &Attempt| attempt.first_fault().is_some() || attempt.fails_only_untraced();
    cell.attempts().any(|attempt| attempt.pattern.any_failed() || has_a_fault(attempt))
}

/// A check whose gaps are all excused has found the server healthy.
fn passes(cell: &Cell) -> bool {
    cell.attempts().all(is_healthy)
}

pub(super) fn headline(matrix: &Matrix) -> String {
    let [failing, passing] = [fails, passes].map(|test| Vec::from_iter(matrix.cells.iter().filter(|cell| test(cell))));
    let mut sentences = vec![match &matrix.cells[..] {
        [] => "Nothing was run.".into(),
        [only] => of_one(matrix, only),
        _ if failing.is_empty() && passing.is_empty() => "Nothing could be measured.".into(),
        _ if failing.is_empty() && passing.len() == matrix.planned => format!("Every {} is healthy.", noun(matrix)),
        _ if failing.is_empty() => "Nothing that was measured fails.".into(),
        _ if failing.len() == matrix.planned => format!("Every {} fails.", noun(matrix)),
        _ => by_one_axis(matrix, &failing, &passing).unwrap_or_else(|| by_name(matrix, &failing, &passing)),
    }];
    if matrix.cells.iter().all(|cell| cell.shown.is_from_a_tower()) && matrix.cells.len() > 1 {
        sentences.push("That is predicted, and no server was asked.".into());
    }
    let is_open = |cell: &&Cell| !fails(cell) && !passes(cell);
    let open = matrix.cells.iter().filter(is_open).count() + matrix.planned.saturating_sub(matrix.cells.len());
    if open > 0 && failing.len() + passing.len() > 0 {
        sentences.push(format!("There is no answer for {}.", count_of(open as u64, noun(matrix))));
    }
    let unexpected = matrix.cells.iter().filter(|cell| cell.expect.is_some() && cell.has_fault());
    let unexpected = Vec::from_iter(unexpected.map(|cell| cell_name(matrix, cell)));
    sentences.extend((!unexpected.is_empty()).then(|| format!("Not as expected: {}.", listed_briefly(&unexpected))));
    sentences.join(" ")
}

/// What each of its rows is.
fn noun(matrix: &Matrix) -> &'static str {
    match &Vec::from_iter(matrix.axes.iter().map(String::as_str))[..] {
        ["probe"] => "check",
        ["suspect"] => "suspect",
        _ => "setting",
    }
}

fn of_one(matrix: &Matrix, cell: &Cell) -> String {
    let attempt = &cell.shown;
    let suspect = attempt.steps.iter().find(|step| step.is_suspect()).and_then(|step| step.request.image.as_deref());
    let suspect =
        if matrix.axes == ["suspect"] { cell.label("suspect") } else { suspect.unwrap_or("the request").into() };
    match (&attempt.check, attempt.reading) {
        _ if attempt.is_of_a_script() && !attempt.has_gaps() => format!("The program {}.", cell_reading(cell)),
        (_, Reading::NotMeasured) if attempt.pattern.any_passed() => "The server was only partly measured.".into(),
        (_, Reading::NotMeasured) => "Nothing could be measured.".into(),
        (Some(_), Reading::Healthy) if attempt.has_scattered_errors() => {
            "No fault was found, though some answers were wrong.".into()
        }
        (Some(check), Reading::Healthy) => format!("The server passes {}.", check.name),
        (Some(check), Reading::BrokenFromTheStart) => format!("In {}, the server is {}.", check.name, reading(attempt)),
        (Some(check), _) => format!("In {}, the server {}.", check.name, reading(attempt)),
        _ if attempt.is_from_a_tower() && passes(cell) => {
            format!("The tower predicts that {suspect} is {}.", reading(attempt))
        }
        _ if attempt.is_from_a_tower() => format!("{suspect} is {}.", reading(attempt)),
        _ if passes(cell) && attempt.steps.iter().any(|step| !step.request.expect.is_empty()) => {
            format!("The reply to {suspect} has the expected text.")
        }
        _ if passes(cell) && attempt.steps.iter().any(|step| step.request.route == Some(ApiRoute::Embedding)) => {
            format!("The embedding of {suspect} is finite and not all zero. Whether it is right was not checked.")
        }
        _ if passes(cell) => format!("The reply to {suspect} reads as text. Whether it is right was not checked."),
        (_, Reading::BrokenFromTheStart) => format!("The server is {}.", cell_reading(cell)),
        (_, Reading::Healthy) if attempt.first_fault().is_some() => {
            format!("With {suspect}, the {}.", cell_reading(cell))
        }
        _ => format!("With {suspect}, the server {}.", cell_reading(cell)),
    }
}

/// For an axis whose value alone says whether a cell fails.
fn by_one_axis(matrix: &Matrix, failing: &[&Cell], passing: &[&Cell]) -> Option<String> {
    if passing.is_empty() || matrix.axes == ["probe"] {
        return None;
    }
    matrix.axes.iter().find_map(|axis| {
        let [bad, good] = [failing, passing].map(|cells| distinct(cells.iter().map(|cell| cell.label(axis))));
        let known: std::collections::HashSet<_> = bad.iter().collect();
        let lead = if ["suspect", "row"].contains(&axis.as_str()) { String::new() } else { format!("With {axis}: ") };
        let [fail, are] = [(&bad, "fails", "fail"), (&good, "is", "are")].map(|(values, one, several)| {
            format!("{} {}", listed_briefly(values), if values.len() == 1 { one } else { several })
        });
        (!good.iter().any(|value| known.contains(value))).then(|| format!("{lead}{fail}, {are} healthy."))
    })
}

fn by_name(matrix: &Matrix, failing: &[&Cell], passing: &[&Cell]) -> String {
    let others = if passing.is_empty() { "" } else { " All else that was measured is healthy." };
    if matrix.axes == ["probe"] {
        let mut names =
            Vec::from_iter(failing.iter().filter_map(|cell| Some(cell.shown.check.as_ref()?.name.to_string())));
        let patterns = (failing.len() - names.len()) as u64;
        names.extend((patterns > 0).then(|| count_of(patterns, "overflow pattern")));
        return format!("The server fails {}.{others}", listed_briefly(&names));
    }
    let names = Vec::from_iter(failing.iter().map(|cell| format!("({})", cell_name(matrix, cell))));
    format!("It fails with {}.{others}", listed_briefly(&names))
}
