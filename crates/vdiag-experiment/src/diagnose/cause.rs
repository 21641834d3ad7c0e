//! What the stages so far say about the cause. A stronger kind of evidence overrules a weaker one.

use vdiag_record::diagnosis::{Cause, Diagnosis, Stage, Task};
use vdiag_record::{Evidence, F16Value, FaultCause, Finding, ModelPart, Outcome, Step, Verdict};
use vdiag_remedy::{fault_in, faults_of};

use super::symptom::{check_of, has_worked};

const OVERFLOW: &str = "f16-overflow";
/// The area of the good image that vdiag draws.
const USUAL_AREA: u64 = 448 * 448;
/// The control that fails for its length or size is sent so often again, each time to a clean server.
pub(super) const EDGE_ROUNDS: [u8; 2] = [1, 2];

/// `diagnosis` has its symptom.
pub(super) fn cause(diagnosis: &Diagnosis) -> Option<Cause> {
    let (index, symptom) = (diagnosis.symptom.as_ref()?.stage, diagnosis.symptom_stage()?);
    if let Some(cause) = traced(diagnosis) {
        return Some(cause);
    } else if symptom.task == Task::Health && has_worked(diagnosis) {
        return Some(observed("poisoned", index));
    } else if check_of(symptom).is_some() {
        // Only `prompt-length` repeats both sides of a length that another check has run into.
        return of_a_check(diagnosis, &symptom.task).or_else(|| of_a_check(diagnosis, &check("prompt-length")));
    }
    let failure = symptom.failure()?;
    if let Some(cause) = hidden_by_tracing(diagnosis) {
        return Some(cause);
    }
    if !has_worked(diagnosis) && !failure.loops_after_a_good_start() {
        return predicted(diagnosis).or_else(|| where_nothing_works(diagnosis, failure));
    } else if diagnosis.comes_and_goes() {
        // A failure that comes and goes makes every control worthless.
        return of_a_check(diagnosis, &check("isolation"));
    }
    match faults_of(symptom.attempt.as_ref()?).first() {
        Some(&fault @ ("schema" | "reply-loop")) => Some(observed(fault, index)),
        _ => predicted(diagnosis).or_else(|| by_the_controls(diagnosis, failure, index)),
    }
}

pub(super) fn check(name: &str) -> Task {
    Task::Check { name: name.into() }
}

pub(super) fn passes(diagnosis: &Diagnosis, task: &Task) -> Option<bool> {
    diagnosis.stage(task)?.passes()
}

/// The first that would name the cause by passing. For a size, that is the good image as it is.
pub(super) fn passing_control(diagnosis: &Diagnosis) -> Option<Task> {
    let controls = [Task::ShortPrompt, Task::OneImage, Task::Resaved];
    let passing = controls.into_iter().find(|task| passes(diagnosis, task) == Some(true));
    passing.or_else(|| failing_control(diagnosis).map(|_| Task::Health))
}

/// The one that would blame the prompt's length or the image's size by failing.
pub(super) fn failing_control(diagnosis: &Diagnosis) -> Option<Task> {
    let has_several = diagnosis.suspect()?.images > 1;
    let controls = [Task::Filler, if has_several { Task::OneImage } else { Task::GoodImage }];
    controls.into_iter().find(|task| passes(diagnosis, task) == Some(false))
}

/// Whether both sides of the edge gave the same again.
fn is_the_edge_steady(diagnosis: &Diagnosis) -> bool {
    let fails_again = |round| passes(diagnosis, &Task::FailingControl { round }) == Some(false);
    passes(diagnosis, &Task::SameControl) == Some(true) && EDGE_ROUNDS.into_iter().all(fails_again)
}

fn numbered<'a>(diagnosis: &'a Diagnosis, task: &Task) -> Option<(usize, &'a Stage)> {
    diagnosis.stages.iter().enumerate().rfind(|(_, stage)| stage.task == *task)
}

fn observed(kind: &str, stage: usize) -> Cause {
    Cause { kind: kind.into(), fault: kind.into(), evidence: Evidence::Observed, stage, ..Cause::default() }
}

fn traced(diagnosis: &Diagnosis) -> Option<Cause> {
    let (stage, trace) = numbered(diagnosis, &Task::Trace)?;
    let found = trace.attempt.as_ref()?.first_fault()?;
    let fault = fault_in(found);
    Some(Cause {
        kind: match fault {
            "non-finite-attention" => "non-finite",
            _ if fault.starts_with("f16-") => OVERFLOW,
            _ => fault,
        }
        .into(),
        fault: fault.into(),
        evidence: found.evidence,
        likely: false,
        part: Some(found.part),
        weight: found.weight.clone().or(found.tensor.clone().filter(|_| found.cause == Some(FaultCause::Weight))),
        stage,
    })
}

/// It is only likely until one of the settings that tracing changes has healed the server by itself.
fn hidden_by_tracing(diagnosis: &Diagnosis) -> Option<Cause> {
    let (stage, trace) = numbered(diagnosis, &Task::Trace)?;
    let is_hidden = trace.passes() == Some(true) && trace.attempt.as_ref()?.fails_only_untraced();
    let is_healed = diagnosis.stages.iter().flat_map(|stage| &stage.fix).any(|fix| fix.confirmed);
    (is_hidden && !diagnosis.comes_and_goes())
        .then(|| Cause { likely: !is_healed, ..observed("fails-only-untraced", stage) })
}

/// A copy of the server is never exact, so an image that is only marginal there counts too.
fn predicted(diagnosis: &Diagnosis) -> Option<Cause> {
    let (stage, prediction) = numbered(diagnosis, &Task::Predict)?;
    let run = prediction.activations.as_ref()?;
    let image =
        run.images.iter().max_by_key(|image| image.verdict).filter(|image| image.verdict > Some(Verdict::Safe))?;
    let fault = match image.tightest()?.part {
        F16Value::Input => "f16-input",
        F16Value::PartialSum | F16Value::Output => "f16-sums",
        F16Value::Stored => "f16-stored",
        F16Value::Weight => "bad-weight",
    };
    Some(Cause {
        kind: OVERFLOW.into(),
        fault: fault.into(),
        evidence: if run.device.gpu.is_some() { Evidence::Measured } else { Evidence::Predicted },
        likely: true,
        part: Some(ModelPart::Vision),
        weight: prediction.weight.clone(),
        stage,
    })
}

/// A failure that the check only ran into, and cannot explain, is no cause.
fn of_a_check(diagnosis: &Diagnosis, task: &Task) -> Option<Cause> {
    let (index, stage) = numbered(diagnosis, task)?;
    let finding = check_of(stage)?.findings.iter().find(|finding| finding.fault.is_some())?;
    if finding.seen_once || finding.fault.as_deref() == Some(Finding::COMES_AND_GOES) {
        return None;
    }
    let (name, fault) = (finding.fault.as_deref()?, finding.cause_or_fault()?);
    let is_an_outcome = stage.failure().is_some_and(|step| step.outcome.name() == name);
    match fault {
        _ if !is_an_outcome => Some(Cause { fault: fault.into(), ..observed(name, index) }),
        "fails-under-load" | "reply-loop" => Some(observed(fault, index)),
        _ => None,
    }
}

fn where_nothing_works(diagnosis: &Diagnosis, failure: &Step) -> Option<Cause> {
    let (index, text) = numbered(diagnosis, &Task::TextAlone)?;
    if text.passes()? {
        let fault = if failure.outcome.is_garbage() { "every-image" } else { failure.outcome.name() };
        return Some(Cause { fault: fault.into(), part: Some(ModelPart::Vision), ..observed("every-image", index) });
    }
    let cause = if diagnosis.can_reset_the_server() || !diagnosis.is_left_broken() {
        // The reset of a server that vdiag did not start may have done nothing.
        let likely = !diagnosis.setup.is_started;
        Cause { likely, part: Some(ModelPart::Language), ..observed("language-model", index) }
    } else {
        Cause { likely: true, ..observed("poisoned", index) }
    };
    text.failure()?.outcome.is_garbage().then_some(cause)
}

fn by_the_controls(diagnosis: &Diagnosis, failure: &Step, symptom: usize) -> Option<Cause> {
    let suspect = diagnosis.suspect()?;
    let with = |task: Task, answer: bool| {
        numbered(diagnosis, &task).filter(|(_, stage)| stage.passes() == Some(answer)).map(|(index, _)| index)
    };
    let by_check = |name: &str, kinds: &[&str]| {
        of_a_check(diagnosis, &check(name)).filter(|cause| kinds.contains(&cause.kind.as_str()))
    };
    let overflow = || {
        let part = (suspect.images > 0).then_some(ModelPart::Vision);
        let fault = if suspect.images > 0 { "garbage" } else { "language-model" }.into();
        (!rules_an_overflow_out(diagnosis)).then(|| Cause { likely: true, part, fault, ..observed(OVERFLOW, symptom) })
    };
    let of_the_text = |short: usize| {
        let by_filler = with(Task::Filler, false).map(|stage| observed("fails-at-length", stage));
        by_filler.unwrap_or_else(|| observed("request-text", short))
    };
    let of_the_size = |stage: usize| {
        let is_large =
            suspect.size.is_some_and(|[width, height]| u64::from(width) * u64::from(height) > 2 * USUAL_AREA);
        let fault = if is_large { "fails-when-large" } else { "fails-at-size" }.into();
        Cause { fault, ..observed("fails-at-size", stage) }
    };
    let of_the_number = |stage: usize| observed("fails-with-several", stage);
    let one_good_image = if suspect.images > 1 { Task::OneImage } else { Task::GoodImage };
    // A good image in a long request fails for its text, unless a short prompt shows otherwise.
    let is_the_text_cleared = suspect.is_plain || with(Task::ShortPrompt, false).is_some();

    let needs_a_steady_edge = |cause: &Cause| ["fails-at-length", "fails-at-size"].contains(&cause.kind.as_str());

    by_check("token-count", &["count-follows-bytes"])
        .or_else(|| with(Task::ShortPrompt, true).map(of_the_text))
        .or_else(|| with(Task::OneImage, true).filter(|_| is_the_text_cleared).map(of_the_number))
        .or_else(|| overflow().filter(|_| failure.nan_confirmed == Some(true)))
        .or_else(|| with(Task::Resaved, true).map(|stage| observed("format-fails", stage)))
        .or_else(|| with(one_good_image, false).filter(|_| is_the_text_cleared).map(of_the_size))
        .or_else(|| overflow().filter(|_| failure.outcome == Outcome::GlyphRun && failure.nan_confirmed.is_none()))
        .or_else(|| by_check("multi-image", &["fails-with-several"]))
        .filter(|cause| !needs_a_steady_edge(cause) || is_the_edge_steady(diagnosis))
}

fn rules_an_overflow_out(diagnosis: &Diagnosis) -> bool {
    let is_safe = |run: &vdiag_record::Activations| run.images.iter().all(|image| image.verdict == Some(Verdict::Safe));
    let prediction = diagnosis.stage(&Task::Predict).and_then(|stage| stage.activations.as_ref());
    // The trace counts only if the request failed under it too.
    passes(diagnosis, &Task::Trace) == Some(false) || prediction.is_some_and(is_safe)
}
