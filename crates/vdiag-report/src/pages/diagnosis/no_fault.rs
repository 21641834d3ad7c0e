//! What a diagnosis without a symptom has checked, and what it has not.

use vdiag_record::diagnosis::{Diagnosis, Stage, Task};
use vdiag_record::{ApiRoute, Attempt, CheckId, Outcome, Reason};

use super::{files, settings, stages};
use crate::format::{count_of, listed, listed_briefly, plain};

pub(super) fn points(diagnosis: &Diagnosis) -> Vec<(String, String)> {
    let mut points = Vec::new();
    let passed = names(diagnosis, true);
    if !passed.is_empty() {
        points.push((
            "Checked (observed)".into(),
            format!("The server passed {passed}.{}", rate_that_is_left(diagnosis)),
        ));
    }
    points.extend(known_answers(diagnosis).map(|text| ("Known answers (observed)".into(), text)));
    if diagnosis.stages.iter().flat_map(|stage| &stage.attempt).any(Attempt::has_scattered_errors) {
        points.extend(files::quantization(&diagnosis.setup));
    }
    points.extend(settings::points(diagnosis));
    let read = diagnosis.stage(&Task::ReadFiles).filter(|stage| !stage.files.is_empty());
    points
        .extend(read.map(|stage| ("Files (measured)".into(), format!("They have {}.", plain(&stages::answer(stage))))));
    points.extend(
        what_is_unchecked(diagnosis).filter(|_| !passed.is_empty()).map(|text| ("Not checked".into(), text.into())),
    );
    let failed = names(diagnosis, false);
    if !failed.is_empty() {
        points.push(("Also found".into(), format!("It failed {failed}, on vdiag's own requests and not on yours.")));
    }
    if diagnosis.stages.iter().any(|stage| diagnosis.loops_only_when_greedy(stage)) {
        let text = "A long reply loops at temperature 0, which vdiag chose, and not at the server's own. If you send \
            temperature 0 too, run this again with `--option temperature=0`.";
        points.push(("Also found".into(), text.into()));
    }
    let open = diagnosis
        .stages
        .iter()
        .filter(|stage| stage.passes().is_none() && stage.task != Task::ReadFiles && stage.comparison.is_none());
    let said = |stage: &Stage| {
        let why = stages::why_not_measured(stage).unwrap_or_else(|| stages::answer(stage));
        plain(&format!("{}: {why:.300}.", stages::title(diagnosis, &stage.task)))
    };
    points.extend(open.take(2).map(|stage| ("Not measured".into(), said(stage))));
    let health = diagnosis
        .stage(&Task::Health)
        .filter(|stage| stage.passes().is_none())
        .and_then(|stage| stage.attempt.as_ref()?.steps.first());
    if health.is_some_and(|step| {
        step.request.route.is_none()
            && step.why().has(&|reason| matches!(reason, Reason::RequestRefused | Reason::NoChatApi))
    }) {
        let text = "If the model does not chat, give vdiag a JSON file with a completion, `{\"prompt\": \"Once\", \"max_tokens\": 40}`, \
            or with an embedding, `{\"input\": \"Hello\"}`.";
        points.push(("Next".into(), text.into()));
    }
    points
}

/// Those of the stages that pass, or of those that fail.
fn names(diagnosis: &Diagnosis, passes: bool) -> String {
    let stages = || diagnosis.stages.iter().filter(|stage| stage.passes() == Some(passes));
    let sent =
        |stage: &Stage| if let Task::Send { suspect } = stage.task { diagnosis.suspects.get(suspect) } else { None };
    let (patterns, own): (Vec<_>, Vec<_>) = stages().filter_map(sent).partition(|suspect| suspect.is_pattern);
    let mut names = Vec::from_iter(
        (!own.is_empty()).then(|| listed_briefly(&Vec::from_iter(own.iter().map(|suspect| suspect.name.clone())))),
    );
    for stage in stages() {
        let name = match &stage.task {
            Task::LongerReply { .. } if diagnosis.loops_only_when_greedy(stage) => continue,
            Task::LongerReply { .. } | Task::OwnSampling { .. } => "a longer reply".into(),
            Task::Together { .. } => "requests at the same time".into(),
            Task::Trace => "a trace".into(),
            Task::Check { name } if *name != CheckId::KnownAnswers => format!("the check {name}"),
            _ => continue,
        };
        names.extend((!names.contains(&name)).then_some(name));
    }
    names.extend((!patterns.is_empty()).then(|| count_of(patterns.len() as u64, "test pattern")));
    if names.is_empty() { String::new() } else { plain(&listed(&Vec::from_iter(names.iter().map(String::as_str)))) }
}

/// `None` unless they were asked, and showed no fault.
pub(super) fn known_answers(diagnosis: &Diagnosis) -> Option<String> {
    let stage =
        diagnosis.stage(&Task::Check { name: CheckId::KnownAnswers }).filter(|stage| stage.passes() == Some(true))?;
    let steps = &stage.attempt.as_ref()?.steps;
    let right = steps.iter().filter(|step| step.outcome == Outcome::Healthy).count();
    Some(match steps.iter().filter(|step| step.why() == Reason::MayBeAWeakModel).count() {
        0 if steps.iter().any(|step| step.excused) => {
            format!("The model got {right} of vdiag's questions right, and the others could not be judged.")
        }
        0 => format!("The model got all {right} of vdiag's questions right."),
        wrong => format!(
            "The model got {right} of {} of vdiag's questions right. Its errors have no pattern, so it may only be weak. To settle that, give \
             `--against-url` or `--against-command` the same model on another engine, or its unquantized file.",
            right + wrong
        ),
    })
}

fn what_is_unchecked(diagnosis: &Diagnosis) -> Option<&'static str> {
    let Some(suspect) = diagnosis.suspect() else {
        return Some(if diagnosis.setup.is_text_only {
            "Your own requests, and images, since the model takes none."
        } else {
            "Your own images and requests. Give one that gets a bad reply."
        });
    };
    match suspect.route {
        _ if suspect.has_an_expectation => Some("Anything in the answer but the expected text, which it has."),
        Some(ApiRoute::Embedding) => Some("Whether your embedding is right. It is finite, and not all zero."),
        _ => Some(
            "Whether the answer to your request is right. It reads as text. Say what it must contain with `--expect TEXT`, or name another server with `--against-url`.",
        ),
    }
}

/// A sentence with a space before it, or nothing.
fn rate_that_is_left(diagnosis: &Diagnosis) -> String {
    let repeats @ 1.. = diagnosis.clean_repeats() else { return String::new() };
    let rate = 1.0 - 0.05_f64.powf(1.0 / repeats as f64);
    let subject = if diagnosis.suspects.get(1).is_some_and(|second| !second.is_pattern) { "Each" } else { "Your" };
    format!(
        " {subject} request was sent {} more and passed, which leaves a failure rate of up to {:.0}% possible, \
         at 95% confidence.",
        count_of(repeats as u64, "time"),
        100.0 * rate
    )
}
