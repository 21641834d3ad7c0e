//! One pass through a cell, request by request.

use vdiag_record::{Attempt, Cell, Evidence, Reading};

use super::words::reading;
use crate::document::{Block, Forms};
use crate::pages::requests::{end_of_the_log, facts, measures, outcome, quotes, request};
use crate::pages::trace;

/// Every repeat of a cell, and its prediction.
pub(super) fn all_of(cell: &Cell) -> Vec<Block> {
    let compared = cell.comparison.iter().filter(|comparison| !comparison.references.is_empty());
    let comparison = compared.flat_map(|comparison| crate::pages::comparison::brief(comparison).blocks);
    cell.attempts().chain(&cell.prediction).flat_map(blocks).chain(comparison).collect()
}

pub(crate) fn blocks(attempt: &Attempt) -> Vec<Block> {
    let kind = match attempt.evidence() {
        Evidence::Observed => "Observed",
        Evidence::Emulated => "Emulated",
        _ => "Predicted",
    };
    let mut blocks = vec![
        Block::Subheading(format!("{kind} {}: {}", attempt.pattern, reading(attempt))),
        Block::Only(Forms::HTML, attempt.warnings.iter().map(Block::notice).collect()),
        Block::Facts(facts(attempt)),
    ];
    let repeated =
        attempt.steps.iter().flat_map(|step| &step.unconstrained).map(|step| (&**step, " again, without its schema"));
    let aside = attempt.steps.iter().flat_map(|step| &step.text_alone).map(|step| (&**step, " alone"));
    for (step, how) in attempt.steps.iter().map(|step| (step, "")).chain(repeated).chain(aside) {
        blocks.push(Block::Step {
            letter: step.outcome.grade().letter(),
            name: format!("{}{how}", step.name),
            outcome: outcome(attempt, step),
            details: vec![request(step), measures(step)],
        });
        blocks.extend(quotes(step));
        blocks.extend(trace::of_a_step(step));
    }
    if let Some(log) = end_of_the_log(attempt, usize::MAX) {
        let forms = if attempt.reading == Reading::Healthy { Forms::HTML } else { Forms::FILES };
        blocks.push(Block::Only(forms, vec![Block::Caption("The end of the log:".into()), Block::Quote("log", log)]));
    }
    blocks
}
