//! Markdown and CSV.

use vdiag_record::{Attempt, Cell, Matrix, Reading};

use super::{grid, passes, words};
use crate::format::command_line;
use crate::markdown::{self, fenced, inline};

/// A bug report has room for the replies of this many cells.
const DETAILED_CELLS: usize = 20;

pub(crate) fn markdown(matrix: &Matrix) -> String {
    let mut text = format!("# {}\n\n{}\n\n", inline(&matrix.title), inline(&words::legend(matrix)));
    text += &format!("{}\n{}\n", markdown::table(&grid(matrix)), words::headline(matrix));
    for (heading, lines) in words::sections(matrix) {
        text += &format!("\n## {heading}\n\n");
        text.extend(lines.iter().map(|line| format!("- {}\n", inline(line))));
    }
    let mut cells: Vec<&Cell> = matrix.cells.iter().collect();
    cells.sort_by_key(|cell| cell.shown.reading == Reading::Healthy);
    for cell in cells.iter().take(DETAILED_CELLS) {
        text += &format!("\n## {}\n", inline(&words::cell_name(matrix, cell)));
        text.extend(passes::of(cell).into_iter().map(|(title, attempt)| pass(&title, attempt)));
    }
    if cells.len() > DETAILED_CELLS {
        text += &format!("\nThe other {} cells are in the HTML report.\n", cells.len() - DETAILED_CELLS);
    }
    text + &format!(
        "\n## Repeat this run\n\n{}\nvdiag {}\n",
        fenced(&command_line(&matrix.command)),
        inline(&matrix.version)
    )
}

fn pass(title: &str, attempt: &Attempt) -> String {
    let mut text = format!("\n### {}\n\n", inline(title));
    text.extend(passes::facts(attempt).iter().map(|(name, value)| format!("- {name}: {}\n", inline(value))));
    for step in &attempt.steps {
        let details = [passes::outcome(step), passes::request(step), passes::measures(step)].map(|part| inline(&part));
        text += &format!("\n**{} {}** {}\n", step.outcome.letter(), inline(&step.name), details.join(". ").trim_end());
        text.extend(passes::texts(step).iter().map(|(_, said)| format!("\n{}", fenced(said))));
    }
    let tail = attempt.server.as_ref().map(|server| server.log_tail.join("\n")).unwrap_or_default();
    if !tail.is_empty() && attempt.reading != Reading::Healthy {
        text += &format!("\nThe end of the log:\n\n{}", fenced(&tail));
    }
    text
}

/// A header, and a row for each request.
pub(crate) fn csv_rows(matrix: &Matrix) -> Vec<Vec<String>> {
    const COLUMNS: [&str; 15] = [
        "basis",
        "repeat",
        "pattern",
        "expect",
        "step",
        "name",
        "letter",
        "outcome",
        "reason",
        "nan_confirmed",
        "prompt_tokens",
        "image_tokens",
        "first_token_seconds",
        "seconds",
        "reply",
    ];
    fn shown(value: Option<impl ToString>) -> String {
        value.map_or_else(String::new, |value| value.to_string())
    }
    let mut rows = vec![matrix.axes.iter().cloned().chain(COLUMNS.map(Into::into)).collect()];
    for cell in &matrix.cells {
        for (attempt, repeat) in cell.attempts().zip(1..).chain(cell.prediction.iter().zip([1])) {
            for (step, number) in attempt.steps.iter().zip(1..) {
                let reply = step.reply.as_ref();
                let values: [String; COLUMNS.len()] = [
                    if attempt.tower.is_some() { "predicted" } else { "observed" }.into(),
                    u32::to_string(&repeat),
                    attempt.pattern.clone(),
                    shown(cell.expect.as_ref()),
                    u32::to_string(&number),
                    step.name.clone(),
                    step.outcome.letter().into(),
                    step.outcome.name().into(),
                    shown(step.reason.as_ref()),
                    shown(step.nan_confirmed),
                    shown(reply.and_then(|reply| reply.prompt_tokens)),
                    shown(step.image_tokens),
                    shown(reply.and_then(|reply| reply.first_token_seconds)),
                    shown(reply.map(|reply| reply.seconds)),
                    shown(reply.map(|reply| &reply.text)),
                ];
                rows.push(matrix.axes.iter().map(|axis| cell.label(axis)).chain(values).collect());
            }
        }
    }
    rows
}
