//! What several runs say about each other: whether a healthy one confirms a repair, and where a prediction was wrong.

use std::collections::HashMap;

use vdiag_record::{Activations, Attempt, Cell, Matrix, Outcome, Record, Repair, Step, Verdict};

use super::matrix::words::is_healthy;
use super::shared::server_name;
use crate::format::may_be_one_file;

/// How a run bears on the repairs before it.
#[derive(PartialEq)]
pub(super) enum Bearing {
    /// It is not a healthy run after a repair.
    None,
    /// It had the repaired file, and an image that needed it.
    Confirms,
    /// The same model failed on the same image before the repair. Nothing shows which file the server loaded.
    ProbablyConfirms,
    Unrelated(&'static str),
}

/// Its hash, or in a redacted result the name that stands for that.
fn identity<'a>(sha256: Option<&'a str>, path: &'a str) -> &'a str {
    sha256.filter(|hash| !hash.is_empty()).unwrap_or(path)
}

fn image_of(step: &Step) -> Option<&str> {
    Some(identity(step.request.image_sha256.as_deref(), step.request.image.as_deref()?))
}

fn attempts(run: &Matrix) -> impl Iterator<Item = &Attempt> {
    run.cells.iter().flat_map(Cell::attempts)
}

/// What fails after it may be only its victim.
fn failed_suspect(attempt: &Attempt) -> Option<&Step> {
    attempt
        .steps
        .iter()
        .find(|step| step.outcome.is_failure() || step.fault().is_some())
        .filter(|step| step.is_suspect())
}

fn matrices(records: &[Record]) -> impl Iterator<Item = &Matrix> {
    records.iter().filter_map(|record| if let Record::Matrix(run) = record { Some(run) } else { None })
}

pub(super) fn repairs(records: &[Record]) -> impl Iterator<Item = &Repair> {
    records.iter().filter_map(|record| if let Record::Repair(run) = record { Some(run) } else { None })
}

/// Whether the server's command or model, or the tower, is called `name`.
fn names(attempt: &Attempt, name: &str) -> bool {
    let of_server =
        attempt.server.iter().flat_map(|server| server.command.iter().chain(&server.model).chain(server.env.values()));
    let mut words = of_server.chain(attempt.tower.iter().map(|tower| &tower.model.name));
    words.any(|word| may_be_one_file(word.rsplit('=').next().unwrap_or(word).trim_end_matches(":latest"), name))
}

fn has_the_repaired_file(attempt: &Attempt, repair: &Repair) -> bool {
    // The command is `ollama create NAME -f FILE`.
    let in_ollama = repair.ollama_create.iter().filter_map(|command| command.get(2));
    match &attempt.tower {
        Some(tower) => repair.output.is_some() && tower.model.sha256 == repair.after.model.sha256,
        None => {
            repair.output.iter().chain(in_ollama).any(|name| names(attempt, name))
                && !names(attempt, &repair.before.model.name)
        }
    }
}

pub(super) fn bearing(run: &Matrix, records: &[Record]) -> Bearing {
    let earlier: Vec<&Repair> = repairs(records).filter(|repair| repair.origin.started <= run.started).collect();
    if earlier.is_empty() || !attempts(run).all(is_healthy) {
        return Bearing::None;
    } else if run.cells.is_empty() || run.cells.len() < run.planned {
        return Bearing::Unrelated("it did not finish");
    }

    let before = matrices(records).filter(|other| other.started <= run.started).flat_map(attempts);
    let failed = |attempt| failed_suspect(attempt).into_iter().filter_map(image_of).map(move |image| (image, attempt));
    let failures: Vec<(&str, &Attempt)> = before.flat_map(failed).collect();
    let at_risk =
        earlier.iter().flat_map(|repair| &repair.before.images).filter(|image| image.verdict > Some(Verdict::Safe));
    let mut triggers: Vec<&str> = at_risk.map(|image| identity(Some(&image.sha256), &image.path)).collect();
    triggers.extend(failures.iter().map(|(image, _)| image));
    let sent = |attempt: &Attempt, image: &str| attempt.steps.iter().any(|step| image_of(step) == Some(image));
    let tests: Vec<&Attempt> =
        attempts(run).filter(|attempt| triggers.iter().any(|image| sent(attempt, image))).collect();

    let model = |attempt: &Attempt| attempt.server.as_ref().map(|server| (server.kind, server.model.clone()));
    let is_the_failing_server_again = |attempt: &Attempt| {
        // Ollama gives a repaired model a new name, and the command of a server that vdiag started would name the file.
        let hides_its_file =
            attempt.server.as_ref().is_some_and(|server| server.command.is_empty() && !server.is_ollama());
        hides_its_file
            && failures.iter().any(|(image, failing)| sent(attempt, image) && model(failing) == model(attempt))
    };
    if tests.is_empty() {
        Bearing::Unrelated("it sent none of the images that failed")
    } else if tests.iter().any(|attempt| earlier.iter().any(|repair| has_the_repaired_file(attempt, repair))) {
        Bearing::Confirms
    } else if earlier.iter().any(|repair| repair.output.is_some()) && tests.into_iter().any(is_the_failing_server_again)
    {
        Bearing::ProbablyConfirms
    } else {
        Bearing::Unrelated("nothing shows that it had the repaired weights")
    }
}

/// A prediction and a reply about one image that cannot both be the whole truth.
pub(super) struct Disagreement {
    pub(super) sentence: String,
    /// Whether an overflow was predicted, and no server failed on that image.
    pub(super) refutes_an_overflow: bool,
}

/// The images of a result's predictions, each with its name and verdict.
fn predictions(record: &Record) -> Vec<(&str, &str, Verdict)> {
    fn of_images(run: &Activations) -> Vec<(&str, &str, Verdict)> {
        // A clamped overflow need not show in a reply.
        let images = run.images.iter().filter(|image| !image.clamped);
        images
            .filter_map(|image| Some((identity(Some(&image.sha256), &image.path), image.path.as_str(), image.verdict?)))
            .collect()
    }
    match record {
        Record::Activations(run) => of_images(run),
        Record::Repair(run) => of_images(&run.before),
        // A page has the hash of its whole file.
        Record::Scan(run) if run.server.is_none() => (run.worst.iter().filter(|row| row.page.is_none()))
            .filter_map(|row| Some((identity(row.sha256.as_deref(), &row.path), row.path.as_str(), row.risk.verdict?)))
            .collect(),
        Record::Matrix(run) => (attempts(run).flat_map(|attempt| &attempt.steps))
            .filter_map(|step| Some((image_of(step)?, step.request.image.as_deref()?, step.verdict?)))
            .collect(),
        _ => Vec::new(),
    }
}

pub(super) fn disagreements(records: &[Record]) -> Vec<Disagreement> {
    // By image: a server that answered it well, and one that garbled it.
    let mut observed = HashMap::<&str, (Option<&Attempt>, Option<&Attempt>)>::new();
    let is_of_the_old_weights =
        |run: &&Matrix| !matches!(bearing(run, records), Bearing::Confirms | Bearing::ProbablyConfirms);
    for attempt in
        matrices(records).filter(is_of_the_old_weights).flat_map(attempts).filter(|attempt| !attempt.is_from_a_tower())
    {
        let healthy = attempt.steps.iter().filter(|step| step.outcome == Outcome::Healthy && step.fault().is_none());
        let garbled = failed_suspect(attempt).into_iter().filter(|step| step.outcome.is_garbage());
        for image in healthy.filter_map(image_of) {
            observed.entry(image).or_default().0.get_or_insert(attempt);
        }
        for image in garbled.filter_map(image_of) {
            observed.entry(image).or_default().1.get_or_insert(attempt);
        }
    }

    let server = |attempt: &Attempt| server_name(attempt).unwrap_or("the server".into());
    let mut found = Vec::new();
    for (image, name, verdict) in records.iter().flat_map(predictions) {
        let (sentence, refutes_an_overflow) = match (verdict, observed.get(image)) {
            (Verdict::Overflows, Some((Some(healthy), garbled))) => (
                format!("An overflow was predicted for {name}, but {} answered it well.", server(healthy)),
                garbled.is_none(),
            ),
            (Verdict::Safe, Some((_, Some(garbled)))) => {
                (format!("{name} was predicted to be safe, but {} garbled it.", server(garbled)), false)
            }
            _ => continue,
        };
        found.push(Disagreement { sentence, refutes_an_overflow });
    }
    found
}
