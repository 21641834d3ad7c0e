use std::collections::BTreeSet;

use vdiag_record::{Answer, Bisect, Boundary, FaultId, Outcome, Subject, Trial};
use vdiag_remedy::{Remedy, Situation, remedies};

use super::matrix::words::reading;
use super::reduced_request;
use super::requests::left_broken;
use super::shared::{distinct, server_name, table, tower_basis};
use crate::document::{Block, Cell, Document, Forms, Stop, Table, Tone};
use crate::format::listed;

pub(super) fn page(result: &Bisect, rows: usize) -> Document {
    let has = |answer: Answer| result.trials.iter().any(|trial| trial.answer == answer);
    let tone = if result.trials.iter().any(|trial| trial.outcome.is_failure()) {
        Tone::Bad
    } else if has(Answer::Untestable) || !result.complete {
        Tone::Warning
    } else {
        Tone::Good
    };
    let mut blocks = vec![Block::Only(Forms::FILES, answer(result, tone))];
    let preview = result.reduced.as_ref().and_then(|reduced| Some((reduced.file.clone(), reduced.preview.clone()?)));
    blocks.extend(preview.map(|picture| Block::Pictures(vec![picture])));

    let stop = |trial: &Trial| Some(Stop { point: trial.point?, label: trial.label.clone(), answer: trial.answer });
    let stops: Vec<_> = result.trials.iter().filter_map(stop).collect();
    blocks.extend((!stops.is_empty()).then_some(Block::Path(result.points, stops)));
    let servers = distinct(result.trials.iter().filter_map(|trial| server_name(&trial.attempt)));
    blocks.extend((!servers.is_empty()).then(|| Block::Text(format!("Observed on {}.", servers.join("; ")))));
    blocks
        .extend(result.trials.iter().find_map(|trial| trial.attempt.tower.as_ref()).into_iter().flat_map(tower_basis));
    blocks.extend((result.trials.len() <= rows).then(|| Block::Table(steps(result))));

    blocks.push(Block::Only(Forms::TERMINAL, answer(result, tone)));

    let images = result.images.join(", ");
    let title = match result.subject {
        Subject::Axis => format!("Search along {}", result.along),
        Subject::Size => format!("The sizes at which {images} fails"),
        Subject::Prompt => "The prompt lengths at which a request fails".into(),
        Subject::Region => format!("The part of {images} that fails"),
        Subject::Layers => format!("The GEMMs that must leave f16 for {images}"),
    };
    Document::new(title, blocks)
}

fn answer(result: &Bisect, tone: Tone) -> Vec<Block> {
    let mut blocks = vec![Block::finding(tone, headline(result))];
    blocks.extend(result.request.iter().flat_map(reduced_request::what_is_left));
    blocks.extend((!result.complete).then(|| {
        Block::notice("The search has not come to its end. Go on with --resume DIR, where DIR is this run's folder.")
    }));
    blocks.extend(result.left_broken.iter().map(|server| Block::notice(left_broken(server))));
    blocks.extend(Some(details(result)).filter(|lines| !lines.is_empty()).map(Block::List));
    blocks.extend(what_to_do(result));
    blocks
}

/// For a server that fails from some size or length on.
fn what_to_do(result: &Bisect) -> Vec<Block> {
    let is_an_upper_limit = matches!(result.boundaries[..], [Boundary { becomes: Answer::Bad, .. }]);
    let failure = result.trials.iter().find(|trial| trial.answer == Answer::Bad && trial.attempt.server.is_some());
    let Some(trial) = failure.filter(|_| is_an_upper_limit) else { return Vec::new() };
    let fault = match result.subject {
        Subject::Size if trial.outcome.is_garbage() => FaultId::Garbage,
        Subject::Size => FaultId::FailsWhenLarge,
        Subject::Prompt => FaultId::FailsAtLength,
        _ => return Vec::new(),
    };
    // These two would send the user to the search that has just been made.
    let is_new = |remedy: &&Remedy| !["smaller-image", "shorter-prompt"].contains(&remedy.id.as_str());
    let fitting = remedies(fault, &Situation::of(&trial.attempt)).into_iter().filter(is_new);
    let steps: Vec<String> = fitting.map(|remedy| remedy.text.clone()).collect();
    if steps.is_empty() { Vec::new() } else { vec![Block::Subheading("What to do".into()), Block::Advice(steps)] }
}

/// What is bad and what is good, as they would follow "it".
fn verbs(result: &Bisect) -> (String, &'static str) {
    match result.follows.as_deref() {
        Some("sticky") => ("stays poisoned".into(), "recovers"),
        _ if result.trials.iter().all(|trial| trial.attempt.is_from_a_tower()) => ("overflows".into(), "fits"),
        None | Some("any") => ("fails".into(), "passes"),
        Some(outcome) => (format!("fails ({outcome})"), "passes"),
    }
}

fn boundary(result: &Bisect, Boundary { before, after, becomes, open }: &Boundary) -> String {
    let (bad, good) = verbs(result);
    let (first, second) = if *becomes == Answer::Bad { (good, bad.as_str()) } else { (bad.as_str(), good) };
    let gap = match open {
        0 => String::new(),
        1 => " The one point between them has no answer.".into(),
        _ => format!(" The {open} points between them have no answer."),
    };
    format!("It {first} at {before}, and {second} at {after}.{gap}")
}

fn headline(result: &Bisect) -> String {
    let (bad, good) = verbs(result);
    let answer = |index: usize| result.trials.get(index).map(|trial| trial.answer);
    let points = |answer| {
        distinct(result.trials.iter().filter(|trial| trial.answer == answer).map(|trial| trial.label.clone())).len()
    };
    let tried = |count: usize| {
        if count == result.points {
            format!("all {count} points")
        } else {
            format!("all {count} points that gave an answer, out of {}", result.points)
        }
    };
    if points(Answer::Good) + points(Answer::Bad) == 0 {
        return "Nothing could be tested.".into();
    } else if let Some(reduced) = &result.request {
        return reduced_request::headline(reduced, (points(Answer::Bad) > 0).then_some(&bad));
    }
    match (result.subject, &result.boundaries[..]) {
        (Subject::Region | Subject::Layers, _) if !result.complete => "There is no answer yet.".into(),
        (Subject::Region, _) => match &result.reduced {
            Some(reduced) if reduced.kept == 0.0 => {
                format!("A blank image of this size {bad} too, so the content is not the cause.")
            }
            Some(reduced) => {
                let [left, top, width, height] = reduced.within;
                let share = 100.0 * reduced.kept;
                format!(
                    "It still {bad} with {share:.1}% of its pixels, within {width}x{height} at {left},{top}: {}.",
                    reduced.file
                )
            }
            None => format!("The whole image {good}, so there is nothing to reduce."),
        },
        (Subject::Layers, _) => match (answer(0), answer(1)) {
            _ if !result.promote.is_empty() => {
                format!("{} must leave f16.", listed(&result.promote.iter().map(String::as_str).collect::<Vec<_>>()))
            }
            (Some(Answer::Good), _) => "Nothing overflows, so no GEMM must leave f16.".into(),
            (_, Some(Answer::Bad)) => {
                let place = result.trials[1].culprit.as_deref().unwrap_or("it");
                format!("No set of GEMMs helps: with all of them in f32, {place} still overflows.")
            }
            _ => "With every GEMM in f32 the tower could not be judged.".into(),
        },
        (_, []) if points(Answer::Bad) > 0 => format!("It {bad} at {}.", tried(points(Answer::Bad))),
        (_, []) => format!("It {good} at {}.", tried(points(Answer::Good))),
        (_, [only]) => boundary(result, only),
        (_, several) => format!("The fault comes and goes: {} boundaries were found.", several.len()),
    }
}

fn details(result: &Bisect) -> Vec<String> {
    let mut lines = Vec::new();
    if result.boundaries.len() > 1 {
        lines.extend(result.boundaries.iter().map(|found| boundary(result, found)));
    }
    let labels = |test: &dyn Fn(&Trial) -> bool| {
        distinct(result.trials.iter().filter(|trial| test(trial)).map(|trial| trial.label.clone()))
    };
    let failing = labels(&|trial| trial.outcome.is_failure());
    let answered = labels(&|trial| trial.outcome != Outcome::NotMeasured);
    if let Some(safe) = result.largest_safe.as_ref().filter(|_| !failing.is_empty()) {
        lines.push(largest_that_passed(result, safe));
    }
    if result.follows.as_deref() == Some("sticky") {
        let (failing, answered) = (failing.len(), answered.len());
        lines.push(format!(
            "The suspect itself fails at {failing} of the {answered} points measured. To follow that, use --match any."
        ));
    }
    // Two requests may have one label.
    for label in labels(&|trial| trial.answer == Answer::Bad && result.request.is_none()) {
        let count =
            |answer| result.trials.iter().filter(|trial| trial.label == label && trial.answer == answer).count();
        let (bad, good) = (count(Answer::Bad), count(Answer::Good));
        lines.extend(
            (good > 0).then(|| format!("{label} is flaky: bad in {bad} of {} tries. It counts as bad.", bad + good)),
        );
    }
    let untestable = || result.trials.iter().filter(|trial| trial.answer == Answer::Untestable);
    lines.extend(distinct(untestable().map(|trial| format!("Skipped: {}.", what_happened(trial)))).into_iter().take(3));
    let warnings = result.trials.iter().flat_map(|trial| &trial.attempt.warnings);
    lines.extend(distinct(warnings.map(String::from)).into_iter().take(3));
    let step = result.step.filter(|&step| step > 1);
    lines.extend(
        step.map(|step| format!("The points lie {step} apart, so a narrower fault can be missed. See --step.")),
    );
    let untried = result.points.saturating_sub(labels(&|_| true).len());
    if untried > 0 {
        lines.push(format!(
            "{untried} of {} points were not tried, and a fault may lie among them. --all sweeps.",
            result.points
        ));
    }
    lines
}

/// A fault may come and go, so what was not tried below a good point is not known to be good.
fn largest_that_passed(result: &Bisect, label: &str) -> String {
    let point = result.trials.iter().find(|trial| trial.label == label).and_then(|trial| trial.point).unwrap_or(0);
    let good = result.trials.iter().filter(|trial| trial.answer == Answer::Good).filter_map(|trial| trial.point);
    let open = point - good.filter(|&smaller| smaller < point).collect::<BTreeSet<_>>().len();
    let below = match open {
        0 if result.step.is_none_or(|step| step == 1) => "Every smaller one in the range passed too.".into(),
        0 => "Every smaller point passed too, but what lies between two points was not tried.".into(),
        _ => format!("{open} smaller points have no answer, and any of them may fail."),
    };
    format!("The largest that passed before anything failed or came close is {label}. {below}")
}

fn what_happened(trial: &Trial) -> String {
    let steps = &trial.attempt.steps;
    let telling =
        steps.iter().find(|step| step.outcome != Outcome::Healthy).or(steps.iter().find(|step| step.is_suspect()));
    let reason = telling.and_then(|step| step.reason.clone());
    let tokens = steps.iter().filter(|step| step.is_suspect()).find_map(|step| step.reply.as_ref()?.prompt_tokens);
    match (reason, tokens) {
        (Some(reason), _) if trial.attempt.is_from_a_tower() => reason.to_string(),
        (Some(reason), _) if trial.outcome == Outcome::NotMeasured => format!("{}, {reason}", reading(&trial.attempt)),
        (_, Some(tokens)) => format!("{}, with {tokens} prompt tokens", reading(&trial.attempt)),
        _ => reading(&trial.attempt),
    }
}

pub(crate) fn steps(result: &Bisect) -> Table {
    let row = |(trial, number): (&Trial, usize)| {
        let answer = Cell::text(trial.answer.to_string()).toned(Tone::of_answer(trial.answer));
        let pattern = Cell::pattern(Some(&trial.attempt.pattern));
        [Cell::number(number.to_string()), Cell::text(&trial.label), answer, pattern, Cell::text(what_happened(trial))]
    };
    table(["step", &result.along, "answer", "letters", "what happened"], result.trials.iter().zip(1..).map(row))
}

/// One line for the trial that has just been made.
pub(crate) fn last_step(result: &Bisect) -> String {
    let line = |trial: &Trial| {
        format!(
            "{}  {} {}: {} ({})",
            result.trials.len(),
            result.along,
            trial.label,
            trial.answer,
            what_happened(trial)
        )
    };
    result.trials.last().map(line).unwrap_or_default()
}
