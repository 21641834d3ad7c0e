use vdiag_record::Matrix;

use super::words::basis;
use crate::pages::trace;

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
    let is_traced = matrix.cells.iter().any(|cell| cell.shown.tracing.is_some());
    let names = COLUMNS.into_iter().chain(trace::CSV_COLUMNS.into_iter().filter(|_| is_traced));
    let mut rows = vec![matrix.axes.iter().cloned().chain(names.map(Into::into)).collect()];
    for cell in &matrix.cells {
        for (attempt, repeat) in cell.attempts().zip(1..).chain(cell.prediction.iter().zip([1])) {
            for (step, number) in attempt.steps.iter().zip(1..) {
                let reply = step.reply.as_ref();
                let values: [String; COLUMNS.len()] = [
                    basis(attempt).into(),
                    u32::to_string(&repeat),
                    attempt.pattern.to_string(),
                    shown(cell.expect.as_ref()),
                    u32::to_string(&number),
                    step.name.clone(),
                    step.outcome.grade().letter().into(),
                    step.outcome.name().into(),
                    shown(step.reason.as_ref()),
                    shown(step.nan_confirmed),
                    shown(reply.and_then(|reply| reply.prompt_tokens)),
                    shown(step.image_tokens),
                    shown(reply.and_then(|reply| reply.first_token_seconds)),
                    shown(reply.map(|reply| reply.seconds)),
                    shown(reply.map(|reply| &reply.text)),
                ];
                let values = values.into_iter().chain(trace::csv_values(step).into_iter().filter(|_| is_traced));
                rows.push(matrix.axes.iter().map(|axis| cell.label(axis)).chain(values).collect());
            }
        }
    }
    rows
}
