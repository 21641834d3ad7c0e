//! The page of a diagnosis: the answer, then the chart and the letters, then the details. As Markdown it is a bug report.

mod answer;
mod files;
mod for_a_maintainer;
mod next_steps;
mod no_fault;
mod settings;
pub(crate) mod stages;

use vdiag_record::diagnosis::{Diagnosis, Task};

pub(crate) use self::answer::headline;
pub use self::next_steps::trace_command;
use super::shared::distinct;
use super::{activations, trace};
use crate::document::{Block, Conclusion, Document, Forms};
use crate::pages::requests;
use crate::pages::shared::texts;

const LEGEND: &str = "Each letter is one request: H healthy, X failed, - not measured.";

pub(super) fn page(diagnosis: &Diagnosis) -> Document {
    let opening = [
        vec![with_its_points(diagnosis)],
        next_steps::next_command(diagnosis),
        answer::notices(diagnosis),
        next_steps::other_remedies(diagnosis),
    ];

    let [server, kernel, failure, reproduction] = [
        for_a_maintainer::the_server,
        for_a_maintainer::the_kernel,
        for_a_maintainer::the_failure,
        for_a_maintainer::how_to_reproduce,
    ]
    .map(|part| move || part(diagnosis));
    let folded = |summary: &str, blocks: Vec<Block>| {
        let inside = Vec::from_iter(blocks.into_iter().skip(1));
        (!inside.is_empty()).then(|| Block::Details(summary.into(), inside))
    };
    let details = [
        folded("The server", server()),
        folded("The kernel", kernel()),
        folded("The request that fails", failure()),
        folded("How to reproduce it without vdiag", reproduction()),
    ];

    let mut blocks = vec![
        Block::Only(Forms::FILES, opening.into_iter().flatten().collect()),
        Block::Only(Forms::MARKDOWN, [server(), kernel(), failure(), reproduction()].into_iter().flatten().collect()),
        Block::Only(Forms::FILES, settings::evidence(diagnosis)),
        Block::Only(Forms::HTML, chart(diagnosis)),
        Block::Only(Forms::FILES, vec![Block::Heading("The steps".into())]),
        Block::Text(LEGEND.into()),
        Block::LetterGrid(stages::grid(diagnosis), diagnosis.stages.iter().map(stages::details).collect()),
        Block::Only(Forms::HTML, vec![Block::Caption("Open a row to see its requests, replies and log.".into())]),
        Block::Only(Forms::FILES, warnings(diagnosis)),
    ];
    blocks.extend(details.into_iter().flatten());
    blocks.push(Block::Only(Forms::TERMINAL, ending(diagnosis)));
    Document { command: Some("diagnose"), ..Document::new(title(diagnosis), blocks) }
}

/// What a terminal ends with.
pub(crate) fn ending(diagnosis: &Diagnosis) -> Vec<Block> {
    let parts = [
        answer::notices(diagnosis),
        why_it_never_answered(diagnosis),
        next_steps::other_remedies(diagnosis),
        vec![with_its_points(diagnosis)],
        next_steps::next_command(diagnosis),
    ];
    parts.into_iter().flatten().collect()
}

fn with_its_points(diagnosis: &Diagnosis) -> Block {
    Block::Conclusion(Conclusion { body: vec![Block::Points(answer::points(diagnosis))], ..headline(diagnosis) })
}

/// The run as one part of a joined page.
pub(super) fn brief(diagnosis: &Diagnosis) -> Document {
    let mut blocks =
        vec![with_its_points(diagnosis), Block::Text(LEGEND.into()), Block::Table(stages::grid(diagnosis))];
    blocks.extend(answer::notices(diagnosis));
    Document::new(title(diagnosis), blocks)
}

fn title(diagnosis: &Diagnosis) -> String {
    let server = diagnosis.server().and_then(|server| server.kind).map_or("a server".into(), |kind| kind.to_string());
    let model = diagnosis.server().and_then(|server| server.model.as_deref()?.rsplit('/').next());
    format!("Diagnosis of {server}{}", model.map_or(String::new(), |model| format!(" with {model}")))
}

/// From the trace, or else from the prediction.
fn chart(diagnosis: &Diagnosis) -> Vec<Block> {
    let attempts = diagnosis.stage(&Task::Trace).into_iter().flat_map(|stage| &stage.attempt);
    let traced = Vec::from_iter(attempts.flat_map(trace::peaks_most_at_risk));
    let predicted = diagnosis.stage(&Task::Predict).and_then(|stage| stage.activations.as_ref());
    if traced.is_empty() { predicted.map(activations::peaks_of_the_worst).unwrap_or_default() } else { traced }
}

/// Those about the symptom and the cause.
fn warnings(diagnosis: &Diagnosis) -> Vec<Block> {
    let cause = diagnosis.cause.as_ref().and_then(|cause| diagnosis.stages.get(cause.stage));
    let attempts = diagnosis.symptom_stage().into_iter().chain(cause).flat_map(|stage| &stage.attempt);
    let lines = distinct(attempts.flat_map(|attempt| texts(&attempt.warnings)));
    if lines.is_empty() { Vec::new() } else { vec![Block::Subheading("Warnings".into()), Block::List(lines)] }
}

fn why_it_never_answered(diagnosis: &Diagnosis) -> Vec<Block> {
    let first = diagnosis
        .stage(&Task::Health)
        .filter(|stage| stage.passes().is_none())
        .and_then(|stage| stage.attempt.as_ref());
    let log = first.and_then(|attempt| requests::end_of_the_log(attempt, 6));
    log.into_iter().flat_map(|log| [Block::Heading("The end of the server's log".into()), Block::Code(log)]).collect()
}
