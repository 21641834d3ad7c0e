//! Letters in words. Nothing here is escaped yet.

use std::collections::{BTreeMap, BTreeSet};

use vdiag_record::{Attempt, Cell, Change, Effect, Evidence, Grade, Matrix, Outcome, Reading, Reply, Step, Verdict};

use super::checks;
use crate::format::{count, listed};
use crate::pages::requests::left_broken;
use crate::pages::shared::texts;
use crate::pages::words::hardware;

/// How many cells a note names before it only counts them.
const NAMED_CELLS: usize = 4;

pub(crate) fn cell_name(matrix: &Matrix, cell: &Cell) -> String {
    let labels: Vec<String> = matrix.axes.iter().map(|axis| format!("{axis} = {}", cell.label(axis))).collect();
    if labels.is_empty() { "the only cell".into() } else { labels.join(", ") }
}

/// Where an attempt's letters come from.
pub(super) fn basis(attempt: &Attempt) -> &'static str {
    match attempt.evidence() {
        Evidence::Observed => "observed",
        Evidence::Emulated => "emulated",
        _ => "predicted",
    }
}

/// Whether nothing fails in a prediction, and something comes close.
fn is_marginal(attempt: &Attempt) -> bool {
    attempt.first_failure().is_none() && attempt.steps.iter().any(|step| step.verdict == Some(Verdict::Marginal))
}

pub(crate) fn reading(attempt: &Attempt) -> String {
    if let Some(check) = &attempt.check {
        return checks::verdict(attempt, check);
    }
    let has_run_to_its_end = attempt.is_of_a_script() && !attempt.pattern.any_failed() && !attempt.has_gaps();
    let is_predicted = attempt.is_from_a_tower();
    let is_down = attempt.steps.last().is_some_and(|step| matches!(step.outcome, Outcome::Crash | Outcome::Hang));
    let mut words = match attempt.reading {
        _ if has_run_to_its_end && attempt.first_fault().is_some() => "runs to its end, with a fault inside",
        _ if has_run_to_its_end && attempt.fails_only_untraced() => "fails, but only untraced",
        _ if has_run_to_its_end => "runs to its end, and its model stays finite",
        Reading::Healthy if attempt.first_fault().is_some() => "replies read well, with a fault inside",
        Reading::Healthy if attempt.fails_only_untraced() => "fails, but only untraced",
        Reading::Healthy => "healthy",
        Reading::Recovers => "fails, then recovers",
        Reading::StaysPoisoned if is_down => "fails, and stays down",
        Reading::StaysPoisoned => "fails, and stays poisoned",
        Reading::Fails if is_predicted => "predicted to fail",
        Reading::Fails => "fails",
        Reading::FailsAfterwards => "fails after the suspect",
        Reading::BrokenFromTheStart if attempt.first_failure().is_some_and(|step| step.outcome.reads_well()) => {
            "wrong even about the good request"
        }
        Reading::BrokenFromTheStart => "broken from the start",
        Reading::NotMeasured => "not measured",
    }
    .to_owned();
    match attempt.first_failure() {
        Some(_) if is_predicted => words += " (overflow)",
        Some(Step { outcome, unconstrained: Some(free), .. }) if free.outcome != Outcome::NotMeasured => {
            let nan = if free.nan_confirmed == Some(true) { ", NaN confirmed" } else { "" };
            words += &format!(" ({}; without its schema {}{nan})", outcome.name(), free.outcome.name())
        }
        Some(Step { outcome, text_alone: Some(text), .. }) if text.outcome != Outcome::NotMeasured => {
            let place = if text.outcome == Outcome::Healthy { "but a short text passes" } else { "on text alone too" };
            words += &format!(" ({}, {place})", outcome.name())
        }
        Some(step) if step.nan_confirmed == Some(true) => {
            words += &format!(" ({}, NaN confirmed)", step.outcome.name())
        }
        Some(step) => words += &format!(" ({})", step.outcome.name()),
        None if is_marginal(attempt) => words += ", but marginal",
        None => {}
    }
    words
}

pub(crate) fn cell_reading(cell: &Cell) -> String {
    let mut words = reading(&cell.shown);
    let repeats: usize = cell.rates.values().sum();
    if repeats > 1 {
        let rates: Vec<String> =
            cell.rates.iter().map(|(pattern, times)| format!("{pattern} {times} of {repeats}")).collect();
        words += &format!("; {}{}", if rates.len() > 1 { "flaky: " } else { "" }, rates.join(", "));
    }
    if cell.shown.evidence() == Evidence::Emulated {
        words += "; emulated";
    }
    if let Some(prediction) = cell.prediction.as_ref().filter(|prediction| is_marginal(prediction)).map(reading) {
        words += &format!("; predicted {prediction}");
    }
    if cell.predictions().any(|(observed, predicted)| observed.outcome.grade() != predicted.outcome.grade()) {
        words += "; not as predicted";
    }
    if cell.attempts().chain(&cell.prediction).any(|attempt| !attempt.warnings.is_empty()) {
        words += "; see the warnings";
    }
    words
}

/// What the letters are, and where they come from.
pub(crate) fn legend(matrix: &Matrix) -> String {
    let has_checks = matrix.cells.iter().any(|cell| cell.shown.check.is_some());
    let first = matrix.cells.first().filter(|_| !has_checks || matrix.cells.len() == 1);
    let names = first.map(|cell| cell.shown.steps.iter().map(|step| step.name.as_str()).collect::<Vec<_>>().join(", "));
    let names = names.map_or(String::new(), |names| format!(" ({names})"));
    let checks: BTreeSet<_> =
        matrix.cells.iter().map(|cell| cell.shown.check.as_ref().map(|check| &check.name)).collect();
    let of_check = if let [Some(name)] = checks.into_iter().collect::<Vec<_>>()[..] {
        format!(" of {name}")
    } else {
        String::new()
    };
    let mut words = format!("Each letter is one request{of_check}{names}: H healthy, X failed, - not measured.");
    if matrix.cells.iter().flat_map(Cell::attempts).flat_map(|attempt| &attempt.steps).any(|step| step.excused) {
        words += " What the server may decline, or vdiag broke off on purpose, is not counted as a gap.";
    }
    if matrix.cells.iter().any(|cell| cell.shown.evidence() == Evidence::Emulated) {
        words += " Emulated letters are the real server's replies, with its f16 products replaced by a model of the \
                  GPU's tensor cores that is bit-exact per instruction wherever an overflow is possible. \
                  No GPU was run.";
    }
    let towers = || {
        matrix
            .cells
            .iter()
            .flat_map(|cell| cell.prediction.iter().chain([&cell.shown]))
            .flat_map(|attempt| &attempt.tower)
    };
    if towers().next().is_some() {
        words += " Predicted letters come from running the tower, not from a server. The peak is \
                  the suspect's value most at risk, as a fraction of the f16 ceiling.";
    }
    let devices: BTreeSet<_> = towers().map(|tower| hardware(&tower.device)).collect();
    if !devices.is_empty() {
        words += &format!(" The tower ran on {}.", listed(&devices.iter().map(String::as_str).collect::<Vec<_>>()));
    }
    if towers().any(|tower| !tower.scales.is_empty()) {
        words += " Cells that scale a GEMM are what-ifs, not the model as it is.";
    }
    words
}

pub(crate) fn is_healthy(attempt: &Attempt) -> bool {
    attempt.reading == Reading::Healthy && attempt.first_fault().is_none() && !attempt.fails_only_untraced()
}

fn has_only_a_fault_inside(cell: &Cell) -> bool {
    cell.shown.first_fault().is_some() && !cell.shown.pattern.any_failed()
}

pub(crate) fn counts(matrix: &Matrix) -> String {
    let cells = |test: fn(&Cell) -> bool| matrix.cells.iter().filter(|cell| test(cell)).count();
    let parts = [
        (
            cells(|cell| cell.attempts().any(|attempt| attempt.pattern.any_failed() || attempt.fails_only_untraced())),
            "with a failure",
        ),
        (cells(has_only_a_fault_inside), "with a fault inside the server"),
        (cells(|cell| cell.attempts().all(is_healthy)), "healthy"),
        (cells(Cell::has_gaps), "not fully measured"),
        (cells(|cell| cell.expect.is_some() && cell.has_fault()), "not as expected"),
        (matrix.planned.saturating_sub(matrix.cells.len()), "not run"),
    ];
    let parts: Vec<String> = parts
        .iter()
        .filter(|part| part.0 > 0)
        .map(|(number, words)| format!("{} {words}", count(*number as u64)))
        .collect();
    let agreed: Vec<bool> =
        matrix.cells.iter().flat_map(Cell::predictions).map(|(a, b)| a.outcome.grade() == b.outcome.grade()).collect();
    let agreement = match agreed.len() {
        0 => String::new(),
        all => format!(
            " The server did as predicted in {} of {all} requests.",
            agreed.iter().filter(|&&same| same).count()
        ),
    };
    format!(
        "{} {}: {}.{agreement}",
        count(matrix.planned as u64),
        if matrix.planned == 1 { "cell" } else { "cells" },
        if parts.is_empty() { "no reply was judged".into() } else { parts.join(", ") }
    )
}

fn effect(Effect { axis, change, first, same_as_first }: &Effect) -> String {
    let same = match (first, &same_as_first[..]) {
        (Some(first), [_, ..]) if same_as_first.len() <= 12 => {
            format!(" The same as {first}: {}.", listed(&same_as_first.iter().map(String::as_str).collect::<Vec<_>>()))
        }
        _ => String::new(),
    };
    match change {
        Change::Failure => format!("{axis} changed the outcome.{same}"),
        Change::Recovery => format!("{axis} changed the outcome, but only whether the server recovers.{same}"),
        Change::Nothing => format!("{axis} did not change the outcome."),
        Change::NotCompared => {
            format!("{axis} could not be compared: no two steady, measured cells differ in it alone.")
        }
    }
}

/// Each of `texts` once, with the cells that it is about.
fn by_cell<'a>(matrix: &'a Matrix, texts: impl Fn(&'a Attempt) -> Vec<String>) -> Vec<String> {
    // Each with the place at which it first came up.
    let mut cells = BTreeMap::<String, (usize, Vec<&Cell>)>::new();
    for cell in &matrix.cells {
        for text in cell.attempts().chain(&cell.prediction).flat_map(&texts) {
            let place = cells.len();
            let (_, named) = cells.entry(text).or_insert((place, Vec::new()));
            named.extend(Some(cell).filter(|_| named.last().is_none_or(|last| !std::ptr::eq(*last, cell))));
        }
    }
    let line = |(text, (_, cells)): (String, (usize, Vec<&Cell>))| match cells.len() {
        1 if matrix.cells.len() == 1 => text,
        number if number == matrix.cells.len() => format!("In every cell: {text}"),
        ..=NAMED_CELLS => {
            format!("{}: {text}", cells.iter().map(|cell| cell_name(matrix, cell)).collect::<Vec<_>>().join("; "))
        }
        number => format!("In {number} cells: {text}"),
    };
    let mut cells: Vec<_> = cells.into_iter().collect();
    cells.sort_by_key(|(_, (place, _))| *place);
    cells.into_iter().map(line).collect()
}

fn was_cut(attempt: &Attempt) -> Option<String> {
    let is_cut = |step: &&Step| step.is_suspect() && step.reply.as_ref().is_some_and(Reply::was_cut);
    let step = attempt.steps.iter().find(is_cut).filter(|_| attempt.check.is_none() && is_healthy(attempt))?;
    let next = if step.request.captured || step.request.image.is_none() {
        "--max-tokens 1024"
    } else {
        "--sequence reply-loop"
    };
    Some(format!(
        "The suspect's reply was cut at {} tokens, so a loop that begins later would not show. Next: add {next}.",
        step.request.max_tokens
    ))
}

/// What a failed request shows once it is sent without its schema or grammar.
fn without_its_schema(step: &Step) -> Option<String> {
    let free = step.unconstrained.as_ref().filter(|_| step.outcome.is_failure())?;
    let reason = free.reason.as_deref().unwrap_or_default();
    Some(match free.outcome {
        Outcome::Healthy => {
            "Without its schema the same request is answered well, so the schema is part of the cause.".into()
        }
        Outcome::NotMeasured => {
            format!("A schema can hide NaN, and the request could not be repeated without it: {reason}.")
        }
        _ if free.nan_confirmed == Some(true) => format!(
            "The schema hides the real fault. Without it the reply is garbage ({reason}), and log-probabilities confirm NaN. \
             `vdiag trace` finds the tensor."
        ),
        outcome if outcome.is_garbage() => {
            format!("The schema is not the cause. Without it the reply is garbage: {reason}.")
        }
        outcome => format!("The schema is not the cause. Without it the request fails too ({}).", outcome.name()),
    })
}

/// What a request without an image shows, where even the good image fails.
fn on_text_alone(step: &Step) -> Option<String> {
    match step.text_alone.as_ref()?.outcome.grade() {
        Grade::Passed => {
            Some("Text alone is answered well and even a good image is not, so the fault is in the image path.".into())
        }
        Grade::Failed => Some(
            "Text alone fails too. If that stays so after a restart, the fault is in the language model. If not, an \
             image has poisoned the server."
                .into(),
        ),
        Grade::NotMeasured => None,
    }
}

/// What a reader should take from the run, under headings. Empty ones are left out.
pub(crate) fn sections(matrix: &Matrix) -> Vec<(&'static str, Vec<String>)> {
    let reasons = |attempt: &Attempt, grade: Grade| {
        let first = attempt.steps.iter().find(|step| step.outcome.grade() == grade && !step.excused);
        first.and_then(|step| step.reason.as_ref()).into_iter().map(String::from).collect::<Vec<_>>()
    };
    let failures = |attempt: &Attempt| match attempt.check {
        Some(_) => [checks::findings(attempt, true), checks::first_error(attempt)].concat(),
        None => {
            let controls = attempt.steps.iter().filter_map(|step| without_its_schema(step).or(on_text_alone(step)));
            reasons(attempt, Grade::Failed).into_iter().chain(controls).collect()
        }
    };
    let mut sections = vec![
        ("Reset your server", matrix.left_broken.iter().map(left_broken).collect()),
        ("What mattered", matrix.effects.iter().map(effect).collect()),
        ("Failures", by_cell(matrix, failures)),
        ("Not measured", by_cell(matrix, |attempt| reasons(attempt, Grade::NotMeasured))),
        (
            "Notes",
            by_cell(matrix, |attempt| checks::findings(attempt, false).into_iter().chain(was_cut(attempt)).collect()),
        ),
        ("To predict for this server", its_profile(matrix).into_iter().collect()),
        ("Warnings", [texts(&matrix.warnings), by_cell(matrix, |attempt| texts(&attempt.warnings))].concat()),
    ];
    sections.retain(|(_, lines): &(_, Vec<String>)| !lines.is_empty());
    for (_, lines) in &mut sections {
        const MOST: usize = 20;
        if lines.len() > MOST {
            let more = format!("And {} more, with their cells.", lines.len() - MOST);
            lines.splice(MOST.., [more]);
        }
    }
    sections
}

/// For a check-up, whose cells all test one server.
fn its_profile(matrix: &Matrix) -> Option<String> {
    let is_a_check_up =
        matrix.axes.len() == 1 && matrix.cells.iter().filter(|cell| cell.shown.check.is_some()).count() > 1;
    let server = matrix.cells.first().filter(|_| is_a_check_up)?.shown.server.as_ref()?;
    let mut command = ["vdiag", "activations", "IMAGE"].map(String::from).to_vec();
    if server.command.is_empty() {
        command.extend(["--for-server".into(), server.url.clone()]);
        command.extend(server.model.iter().flat_map(|model| ["--served-model".into(), model.clone()]));
    } else {
        command.extend(["--engine".into(), server.engine.clone()?, "--model".into(), "WEIGHTS".into()]);
    }
    let profile = server.engine.as_ref()?;
    Some(format!(
        "Its engine profile is {profile}. To see how near an image comes to overflowing: `{}`",
        crate::command_line(&command)
    ))
}
