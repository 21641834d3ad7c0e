//! What the stages so far say about the cause. A stronger kind of evidence overrules a weaker one.

use vdiag_record::diagnosis::{Cause, Diagnosis, Stage, Task};
use vdiag_record::{CheckId, Evidence, FaultCause, FaultId, ModelPart, Outcome, Step, Verdict};
use vdiag_remedy::faults_of;

use crate::symptom::{check_of, has_worked};

/// The area of the good image that vdiag draws.
const USUAL_AREA: u64 = 448 * 448;
/// The control that fails for its length or size is sent so often again, each time to a clean server.
pub(crate) const EDGE_ROUNDS: [u8; 2] = [1, 2];

/// `diagnosis` has its symptom.
pub(crate) fn cause(diagnosis: &Diagnosis) -> Option<Cause> {
    let index = diagnosis.symptom.as_ref()?.stage;
    let symptom = diagnosis.symptom_stage()?;
    if let Some(cause) = traced(diagnosis) {
        return Some(cause);
    } else if symptom.task == Task::Health && has_worked(diagnosis) {
        return Some(observed(FaultId::Poisoned, index));
    } else if check_of(symptom).is_some() {
        // Only `prompt-length` repeats both sides of a length that another check has run into.
        return of_a_check(diagnosis, &symptom.task).or_else(|| of_a_check(diagnosis, &check(CheckId::PromptLength)));
    }
    let failure = symptom.failure()?;
    if let Some(cause) = hidden_by_tracing(diagnosis) {
        return Some(cause);
    }
    if !has_worked(diagnosis) && !failure.loops_after_a_good_start() {
        return predicted(diagnosis).or_else(|| where_nothing_works(diagnosis, failure));
    } else if diagnosis.comes_and_goes() {
        // A failure that comes and goes makes every control worthless.
        return of_a_check(diagnosis, &check(CheckId::Isolation));
    }
    match faults_of(symptom.attempt.as_ref()?).first() {
        Some(&fault @ (FaultId::Schema | FaultId::ReplyLoop)) => Some(observed(fault, index)),
        _ => predicted(diagnosis).or_else(|| by_the_controls(diagnosis, failure, index)),
    }
}

pub(crate) fn check(name: CheckId) -> Task {
    Task::Check { name }
}

pub(crate) fn passes(diagnosis: &Diagnosis, task: &Task) -> Option<bool> {
    diagnosis.stage(task)?.passes()
}

/// The first that would name the cause by passing. For a size, that is the good image as it is.
pub(crate) fn passing_control(diagnosis: &Diagnosis) -> Option<Task> {
    let controls = [Task::ShortPrompt, Task::OneImage, Task::Resaved];
    let passing = controls.into_iter().find(|task| passes(diagnosis, task) == Some(true));
    passing.or_else(|| failing_control(diagnosis).map(|_| Task::Health))
}

/// The one that would blame the prompt's length or the image's size by failing.
pub(crate) fn failing_control(diagnosis: &Diagnosis) -> Option<Task> {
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

fn observed(kind: FaultId, stage: usize) -> Cause {
    Cause { kind, fault: kind, evidence: Evidence::Observed, stage, ..Cause::default() }
}

fn traced(diagnosis: &Diagnosis) -> Option<Cause> {
    let (stage, trace) = numbered(diagnosis, &Task::Trace)?;
    let found = trace.attempt.as_ref()?.first_fault()?;
    let fault = FaultId::of_traced(found);
    Some(Cause {
        kind: fault.kind(),
        fault,
        evidence: found.evidence,
        likely: false,
        part: Some(found.part),
        weight: match found.cause {
            Some(FaultCause::Weight) => found.weight.clone().or(found.tensor.clone()),
            _ => found.weight.clone(),
        },
        stage,
    })
}

/// It is only likely until one of the settings that tracing changes has healed the server by itself.
fn hidden_by_tracing(diagnosis: &Diagnosis) -> Option<Cause> {
    let (stage, trace) = numbered(diagnosis, &Task::Trace)?;
    let is_hidden = trace.passes() == Some(true) && trace.attempt.as_ref()?.fails_only_untraced();
    let is_healed = diagnosis.stages.iter().flat_map(|stage| &stage.fix).any(|fix| fix.confirmed);
    (is_hidden && !diagnosis.comes_and_goes())
        .then(|| Cause { likely: !is_healed, ..observed(FaultId::FailsOnlyUntraced, stage) })
}

/// A copy of the server is never exact, so an image that is only marginal there counts too.
fn predicted(diagnosis: &Diagnosis) -> Option<Cause> {
    let (stage, prediction) = numbered(diagnosis, &Task::Predict)?;
    let run = prediction.activations.as_ref()?;
    let image =
        run.images.iter().max_by_key(|image| image.verdict).filter(|image| image.verdict > Some(Verdict::Safe))?;
    let fault = FaultId::of_cause(image.tightest()?.part.into());
    Some(Cause {
        kind: fault.kind(),
        fault,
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
    if finding.seen_once || finding.fault == Some(FaultId::ComesAndGoes) {
        return None;
    }
    let kind = finding.fault?;
    let fault = finding.cause_or_fault()?;
    let is_an_outcome = stage.failure().is_some_and(|step| FaultId::of_outcome(step.outcome) == Some(kind));
    match fault {
        _ if !is_an_outcome => Some(Cause { fault, ..observed(kind, index) }),
        FaultId::FailsUnderLoad | FaultId::ReplyLoop => Some(observed(fault, index)),
        _ => None,
    }
}

fn where_nothing_works(diagnosis: &Diagnosis, failure: &Step) -> Option<Cause> {
    let (index, text) = numbered(diagnosis, &Task::TextAlone)?;
    if text.passes()? {
        let fault =
            if failure.outcome.is_garbage() { FaultId::EveryImage } else { FaultId::of_outcome(failure.outcome)? };
        return Some(Cause { fault, part: Some(ModelPart::Vision), ..observed(FaultId::EveryImage, index) });
    }
    let cause = if diagnosis.can_reset_the_server() || !diagnosis.is_left_broken() {
        // The reset of a server that vdiag did not start may have done nothing.
        let likely = !diagnosis.setup.is_started;
        Cause { likely, part: Some(ModelPart::Language), ..observed(FaultId::LanguageModel, index) }
    } else {
        Cause { likely: true, ..observed(FaultId::Poisoned, index) }
    };
    text.failure()?.outcome.is_garbage().then_some(cause)
}

fn by_the_controls(diagnosis: &Diagnosis, failure: &Step, symptom: usize) -> Option<Cause> {
    let suspect = diagnosis.suspect()?;
    let with = |task: Task, answer: bool| {
        numbered(diagnosis, &task).filter(|(_, stage)| stage.passes() == Some(answer)).map(|(index, _)| index)
    };
    let by_check = |id: CheckId, kind: FaultId| of_a_check(diagnosis, &check(id)).filter(|cause| cause.kind == kind);
    let overflow = || {
        let part = (suspect.images > 0).then_some(ModelPart::Vision);
        let fault = if suspect.images > 0 { FaultId::Garbage } else { FaultId::LanguageModel };
        (!rules_an_overflow_out(diagnosis)).then(|| Cause {
            likely: true,
            part,
            fault,
            ..observed(FaultId::F16Overflow, symptom)
        })
    };
    let of_the_text = |short: usize| {
        let by_filler = with(Task::Filler, false).map(|stage| observed(FaultId::FailsAtLength, stage));
        by_filler.unwrap_or_else(|| observed(FaultId::RequestText, short))
    };
    let of_the_size = |stage: usize| {
        let is_large =
            suspect.size.is_some_and(|[width, height]| u64::from(width) * u64::from(height) > 2 * USUAL_AREA);
        let fault = if is_large { FaultId::FailsWhenLarge } else { FaultId::FailsAtSize };
        Cause { fault, ..observed(FaultId::FailsAtSize, stage) }
    };
    let of_the_number = |stage: usize| observed(FaultId::FailsWithSeveral, stage);
    let one_good_image = if suspect.images > 1 { Task::OneImage } else { Task::GoodImage };
    // A good image in a long request fails for its text, unless a short prompt shows otherwise.
    let is_the_text_cleared = suspect.is_plain || with(Task::ShortPrompt, false).is_some();

    let looks_like_nan = failure.outcome == Outcome::GlyphRun && failure.nan_confirmed.is_none();
    let needs_a_steady_edge = |cause: &Cause| [FaultId::FailsAtLength, FaultId::FailsAtSize].contains(&cause.kind);

    by_check(CheckId::TokenCount, FaultId::CountFollowsBytes)
        .or_else(|| with(Task::ShortPrompt, true).map(of_the_text))
        .or_else(|| if is_the_text_cleared { with(Task::OneImage, true).map(of_the_number) } else { None })
        .or_else(|| if failure.nan_confirmed == Some(true) { overflow() } else { None })
        .or_else(|| with(Task::Resaved, true).map(|stage| observed(FaultId::FormatFails, stage)))
        .or_else(|| if is_the_text_cleared { with(one_good_image, false).map(of_the_size) } else { None })
        .or_else(|| if looks_like_nan { overflow() } else { None })
        .or_else(|| by_check(CheckId::MultiImage, FaultId::FailsWithSeveral))
        .filter(|cause| !needs_a_steady_edge(cause) || is_the_edge_steady(diagnosis))
}

fn rules_an_overflow_out(diagnosis: &Diagnosis) -> bool {
    let is_safe = |run: &vdiag_record::Activations| run.images.iter().all(|image| image.verdict == Some(Verdict::Safe));
    let prediction = diagnosis.stage(&Task::Predict).and_then(|stage| stage.activations.as_ref());
    // The trace counts only if the request failed under it too.
    passes(diagnosis, &Task::Trace) == Some(false) || prediction.is_some_and(is_safe)
}
