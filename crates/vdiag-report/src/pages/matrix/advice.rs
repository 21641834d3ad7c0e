//! What to do about the cells that fail, and the command that goes on.

use vdiag_record::{Attempt, Cell, FaultId, Matrix};
use vdiag_remedy::{Situation, faults_of, remedies};

use crate::document::Block;
use crate::pages::next_command::{not_an_option, on_the_same_server};
use crate::pages::shared::distinct;
use crate::pages::trace;
use crate::shell::command_line;

/// More would hide what matters.
const MOST_STEPS: usize = 8;

fn steps_for(attempt: &Attempt) -> Vec<String> {
    if attempt.first_fault().is_some() {
        return trace::advice(attempt);
    }
    let situation = Situation::of(attempt);
    let faults = faults_of(attempt).into_iter().filter(|_| !attempt.is_from_a_tower());
    faults.flat_map(|fault| remedies(fault, &situation)).map(|remedy| remedy.text.clone()).collect()
}

/// A failure that the matrix expects needs no advice.
pub(super) fn what_to_do(matrix: &Matrix) -> Vec<Block> {
    let is_a_surprise = |cell: &&Cell| cell.has_fault() || cell.has_gaps() || cell.shown.first_fault().is_some();
    let mut steps = distinct(matrix.cells.iter().filter(is_a_surprise).flat_map(|cell| steps_for(&cell.shown)));
    steps.truncate(MOST_STEPS);
    if steps.is_empty() { Vec::new() } else { vec![Block::Subheading("What to do".into()), Block::Advice(steps)] }
}

fn first_failure(matrix: &Matrix) -> Option<(&Cell, Option<String>)> {
    let cell = matrix.cells.iter().find(|cell| cell.has_fault())?;
    let is_a_file = cell
        .shown
        .steps
        .iter()
        .any(|step| step.is_suspect() && (step.request.captured || step.request.image.is_some()));
    Some((cell, (is_a_file && cell.axes.contains_key("suspect")).then(|| cell.label("suspect"))))
}

/// For garbage from an image on a running server, which cannot be traced.
fn prediction(matrix: &Matrix) -> Option<Vec<String>> {
    let (cell, suspect) =
        first_failure(matrix).filter(|(cell, _)| faults_of(&cell.shown).first() == Some(&FaultId::Garbage))?;
    let server = cell.shown.server.as_ref().filter(|server| server.command.is_empty())?;
    let is_an_image = !cell.shown.steps.iter().any(|step| step.request.captured);
    let mut command =
        ["vdiag", "activations", &not_an_option(&suspect?), "--for-server", &server.url].map(String::from).to_vec();
    command.extend(server.model.iter().flat_map(|model| ["--served-model".into(), model.clone()]));
    is_an_image.then_some(command)
}

pub(super) fn next_command(matrix: &Matrix) -> Vec<Block> {
    if matrix.command.get(1).is_some_and(|job| job == "probe") {
        let Some((_, suspect)) = first_failure(matrix) else { return Vec::new() };
        let command = on_the_same_server("diagnose", suspect.as_deref(), &matrix.command);
        let predict =
            prediction(matrix).map(|command| ("To predict whether its tower overflows, with no request:", command));
        let steps = [("To find the cause and a fix, run:", command)].into_iter().chain(predict);
        return steps
            .flat_map(|(purpose, words)| [Block::Text(purpose.into()), Block::Code(command_line(&words))])
            .collect();
    }
    let traced = || matrix.cells.iter().filter(|cell| cell.shown.tracing.is_some());
    let cell = traced().find(|cell| cell.shown.first_fault().is_some()).or(traced().next());
    cell.map(|cell| trace::next_command(&matrix.command, &cell.shown)).unwrap_or_default()
}
