//! What the stages so far say about the cause. A stronger kind of evidence overrules a weaker one.

use vdiag_record::diagnosis::{Cause, Diagnosis, Stage, Suspect, Task};
use vdiag_record::{
    ApiRoute, CheckId, Damage, Evidence, FaultCause, FaultId, FaultKind, ModelPart, Outcome, Reply, Server, Step,
    Verdict, Warning,
};
use vdiag_remedy::{faults_of, shown_by};

use crate::symptom::{check_of, has_worked, is_healed};
use crate::{kernel, settings};

/// From so many words on, a prompt's length is worth a control.
pub(crate) const LONG_PROMPT: usize = 50;
/// The area of the good image that vdiag draws.
const USUAL_AREA: u64 = 448 * 448;
/// The control that fails for its length or size is sent so often again, each time to a clean server.
pub(crate) const EDGE_ROUNDS: [u8; 2] = [1, 2];

/// `diagnosis` has its symptom.
pub(crate) fn cause(diagnosis: &Diagnosis) -> Option<Cause> {
    let index = diagnosis.symptom.as_ref()?.stage;
    let symptom = diagnosis.symptom_stage()?;

    if let Some(cause) = traced(diagnosis)
        .or_else(|| kernel::cause(diagnosis))
        .or_else(|| settings::cause(diagnosis))
        .or_else(|| in_the_files(diagnosis, index))
    {
        return Some(cause);
    } else if is_healed(diagnosis) {
        return Some(observed(FaultId::Poisoned, index));
    } else if check_of(symptom).is_some() {
        // Only `prompt-length` repeats both sides of a length that another check has run into.
        return of_a_check(diagnosis, &symptom.task).or_else(|| of_a_check(diagnosis, &check(CheckId::PromptLength)));
    }
    let failure = symptom.failure()?;
    if let Some(cause) = hidden_by_tracing(diagnosis) {
        return Some(cause);
    }
    match shown_by(failure) {
        Some(FaultId::TooLong) => {
            let miscounted = of_a_check(diagnosis, &check(CheckId::TokenCount))
                .filter(|cause| cause.kind == FaultId::CountFollowsBytes);
            return miscounted.or(Some(observed(FaultId::TooLong, index)));
        }
        Some(FaultId::MissedEnd) | None => {}
        Some(fault) => return Some(observed(fault, index)),
    }
    if let Some(cause) = by_a_cut_prompt(diagnosis, failure, index) {
        return Some(cause);
    } else if matches!(symptom.task, Task::Together { .. }) {
        let failures = symptom
            .attempt
            .iter()
            .flat_map(|attempt| &attempt.steps)
            .filter(|step| step.is_suspect() && step.outcome.is_failure());
        // One failure among them may be one that comes and goes.
        return Some(Cause { likely: failures.count() < 2, ..observed(FaultId::FailsUnderLoad, index) });
    } else if failure.outcome == Outcome::WrongAnswer {
        return of_a_wrong_answer(diagnosis, failure);
    } else if !has_worked(diagnosis) && !failure.loops_after_a_good_start() {
        return predicted(diagnosis, failure).or_else(|| where_nothing_works(diagnosis, failure));
    } else if diagnosis.comes_and_goes() {
        // A failure that comes and goes makes every control worthless.
        return of_a_check(diagnosis, &check(CheckId::Isolation));
    }
    match faults_of(symptom.attempt.as_ref()?).first() {
        Some(FaultId::Schema) => Some(observed(FaultId::Schema, index)),
        Some(&fault @ (FaultId::ReplyLoop | FaultId::MissedEnd)) => {
            // Any other text gets another reply, which need not loop. That blames neither the text nor the file.
            let says_more = |cause: &Cause| ![FaultId::RequestText, FaultId::FormatFails].contains(&cause.kind);
            by_the_controls(diagnosis, failure, index)
                .filter(says_more)
                .or(Some(Cause { likely: fault == FaultId::MissedEnd, ..observed(fault, index) }))
        }
        _ => predicted(diagnosis, failure).or_else(|| by_the_controls(diagnosis, failure, index)),
    }
}

/// Where the server has failed too, nothing has shown that the damage is why.
fn in_the_files(diagnosis: &Diagnosis, symptom: usize) -> Option<Cause> {
    let (stage, read) = numbered(diagnosis, &Task::ReadFiles)?;
    let weight = match read.damage()?.1 {
        Damage::NonFinite { tensor, .. }
        | Damage::NonFiniteScales { tensor, .. }
        | Damage::HugeValues { tensor, .. } => Some(tensor.clone()),
        Damage::Cut { .. } | Damage::WrongDigest => None,
    };
    Some(Cause {
        evidence: Evidence::Measured,
        likely: stage != symptom,
        weight,
        ..observed(FaultId::DamagedFile, stage)
    })
}

/// A model writes anything about a prompt whose start it has lost, but NaN does not come of that.
fn by_a_cut_prompt(diagnosis: &Diagnosis, failure: &Step, symptom: usize) -> Option<Cause> {
    let mut warnings = diagnosis.stages[symptom].attempt.iter().flat_map(|attempt| &attempt.warnings);
    // Ollama cuts without a word, to a context that is a power of two. A prompt is that long by chance once in a thousand.
    let tokens = failure.reply.as_ref().and_then(|reply| reply.prompt_tokens);
    let fills_a_context = diagnosis.server().is_some_and(Server::is_ollama)
        && tokens.is_some_and(|tokens| tokens >= 1024 && tokens.is_power_of_two());
    let is_cut = fills_a_context || warnings.any(|warning| warning.meaning() == Warning::PromptCut);
    (is_cut && failure.is_suspect() && failure.outcome.is_garbage() && !failure.may_be_nan())
        .then(|| Cause { likely: true, ..observed(FaultId::CutPrompt, symptom) })
}

fn of_a_wrong_answer(diagnosis: &Diagnosis, failure: &Step) -> Option<Cause> {
    let by_a_check =
        [CheckId::KnownAnswers, CheckId::SeesImage].into_iter().find_map(|name| of_a_check(diagnosis, &check(name)));
    // The pattern was seen in vdiag's own questions, and the user's may have another cause.
    let by_a_check = by_a_check.map(|cause| Cause { likely: failure.is_suspect(), ..cause });
    let by_its_format = || {
        let (stage, resaved) = numbered(diagnosis, &Task::Resaved)?;
        (resaved.passes()? && !diagnosis.comes_and_goes()).then(|| observed(FaultId::FormatFails, stage))
    };
    by_a_check.or_else(|| predicted(diagnosis, failure)).or_else(by_its_format)
}

/// The controls that each leave out one part of `suspect`.
pub(crate) fn parts_to_leave_out(suspect: &Suspect) -> impl Iterator<Item = Task> + use<> {
    let parts = [
        (Task::NoAttachments, suspect.attachments > 0),
        (Task::NoTools, suspect.has_tools),
        (Task::NoHistory, suspect.earlier_messages > 0),
        (Task::AsAChat, suspect.route.is_some_and(ApiRoute::is_a_conversation)),
    ];
    parts.into_iter().filter_map(|(task, has_it)| has_it.then_some(task))
}

/// The part without which the request passes.
pub(crate) fn part_to_blame(diagnosis: &Diagnosis) -> Option<Cause> {
    let is_passing = |(_, stage): &(usize, &Stage)| stage.task.leaves_a_part_out() && stage.passes() == Some(true);
    let (index, stage) = diagnosis.stages.iter().enumerate().find(is_passing)?;
    Some(match stage.task {
        Task::NoAttachments => observed(FaultId::Attachment, index),
        Task::NoTools => observed(FaultId::Tools, index),
        Task::NoHistory => observed(FaultId::History, index),
        // The chat lacks its options too.
        _ => Cause { likely: true, ..observed(FaultId::Route, index) },
    })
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
    // A wrong result may have hidden it from the first trace.
    let (stage, found) = [Task::Trace, Task::Recompute].iter().find_map(|task| {
        let (stage, trace) = numbered(diagnosis, task)?;
        Some((stage, trace.attempt.as_ref()?.first_fault().filter(|fault| fault.kind != FaultKind::WrongResult)?))
    })?;
    let fault = FaultId::of_traced(found);
    Some(Cause {
        kind: fault.kind(),
        fault,
        evidence: found.evidence,
        likely: false,
        part: Some(found.part),
        setting: None,
        weight: match found.cause {
            Some(FaultCause::Weight | FaultCause::Update) => found.weight.clone().or(found.tensor.clone()),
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

/// A copy of the server is never exact, so an image that is only marginal there counts too. Without a sign of NaN,
/// only an overflow that is clamped can be the cause.
fn predicted(diagnosis: &Diagnosis, failure: &Step) -> Option<Cause> {
    let (stage, prediction) = numbered(diagnosis, &Task::Predict)?;
    let run = prediction.activations.as_ref()?;
    let image = run
        .images
        .iter()
        .max_by_key(|image| image.verdict)
        .filter(|image| image.verdict > Some(Verdict::Safe) && (failure.may_be_nan() || image.clamped))?;
    let fault = FaultId::of_cause(image.tightest()?.part.into());
    Some(Cause {
        kind: fault.kind(),
        fault,
        evidence: if run.device.gpu.is_some() { Evidence::Measured } else { Evidence::Predicted },
        likely: true,
        part: Some(ModelPart::Vision),
        weight: prediction.weight.clone(),
        setting: None,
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
        FaultId::FailsUnderLoad | FaultId::ReplyLoop | FaultId::Tokenizer => Some(observed(fault, index)),
        _ => None,
    }
}

fn where_nothing_works(diagnosis: &Diagnosis, failure: &Step) -> Option<Cause> {
    let (index, text) = numbered(diagnosis, &Task::TextAlone)?;
    if let Some((small, _)) = numbered(diagnosis, &Task::SmallImage).filter(|(_, stage)| stage.passes() == Some(true)) {
        return Some(Cause { fault: FaultId::FailsWhenLarge, ..observed(FaultId::FailsAtSize, small) });
    } else if text.passes()? {
        let fault = match failure.outcome {
            _ if failure.request.image.is_none() => return None,
            _ if failure.may_be_nan() => FaultId::EveryImage,
            outcome if outcome.is_garbage() => FaultId::FiniteEveryImage,
            outcome => FaultId::of_outcome(outcome)?,
        };
        return Some(Cause { fault, part: Some(ModelPart::Vision), ..observed(FaultId::EveryImage, index) });
    }
    let garbled = text.failure().filter(|step| step.outcome.is_garbage())?;
    // It takes NaN to poison a cache.
    if garbled.may_be_nan() && !diagnosis.can_reset_the_server() && diagnosis.is_left_broken() {
        return Some(Cause { likely: true, ..observed(FaultId::Poisoned, index) });
    }
    Some(Cause {
        fault: if garbled.may_be_nan() { FaultId::LanguageModel } else { FaultId::FiniteGarbage },
        // The reset of a server that vdiag did not start may have done nothing.
        likely: !diagnosis.setup.is_started,
        part: Some(ModelPart::Language),
        ..observed(FaultId::LanguageModel, index)
    })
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
        // So long a prompt, or so many images, may be the cause, unless a control has shown otherwise.
        let is_open = |task: Task| passes(diagnosis, &task).is_none();
        let has_a_rival = (suspect.words >= LONG_PROMPT && is_open(Task::ShortPrompt)) || !failure.is_suspect();
        (!has_a_rival && !rules_an_overflow_out(diagnosis)).then(|| Cause {
            likely: true,
            part,
            fault,
            ..observed(FaultId::F16Overflow, symptom)
        })
    };
    let of_the_text = |short: usize| {
        // A server may refuse so long a text for a reason of its own.
        let is_alike = |&stage: &usize| {
            diagnosis.stages[stage]
                .failure()
                .is_some_and(|step| step.outcome.is_garbage() == failure.outcome.is_garbage())
        };
        let by_filler = with(Task::Filler, false).filter(is_alike).map(|stage| observed(FaultId::FailsAtLength, stage));
        by_filler.or_else(|| part_to_blame(diagnosis)).unwrap_or_else(|| observed(FaultId::RequestText, short))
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

    // In Python servers NaN gives the first token of the vocabulary, which is a special one and is not shown.
    let is_unseen_run = failure.outcome == Outcome::Empty && failure.reply.as_ref().is_some_and(Reply::was_cut);
    let looks_like_nan = (failure.outcome == Outcome::GlyphRun || is_unseen_run) && failure.may_be_nan();
    // One good image has passed, and as many as the request has, in its shape, have not.
    let by_the_good_images = || {
        let is_untold = !failure.is_suspect()
            && failure.request.images.is_some()
            && passes(diagnosis, &Task::ShortPrompt).is_none();
        is_untold.then(|| Cause { likely: true, ..of_the_number(symptom) })
    };
    let needs_a_steady_edge = |cause: &Cause| [FaultId::FailsAtLength, FaultId::FailsAtSize].contains(&cause.kind);

    by_check(CheckId::TokenCount, FaultId::CountFollowsBytes)
        .or_else(|| with(Task::ShortPrompt, true).map(of_the_text))
        .or_else(|| if is_the_text_cleared { with(Task::OneImage, true).map(of_the_number) } else { None })
        .or_else(|| if failure.nan_confirmed == Some(true) { overflow() } else { None })
        .or_else(|| with(Task::Resaved, true).map(|stage| observed(FaultId::FormatFails, stage)))
        .or_else(|| if is_the_text_cleared { with(one_good_image, false).map(of_the_size) } else { None })
        .or_else(|| if looks_like_nan { overflow() } else { None })
        .or_else(|| by_check(CheckId::MultiImage, FaultId::FailsWithSeveral))
        .or_else(by_the_good_images)
        .and_then(|cause| match needs_a_steady_edge(&cause) && !is_the_edge_steady(diagnosis) {
            true => diagnosis.is_left_broken().then_some(Cause { likely: true, ..cause }),
            false => Some(cause),
        })
}

fn rules_an_overflow_out(diagnosis: &Diagnosis) -> bool {
    let is_safe = |run: &vdiag_record::Activations| run.images.iter().all(|image| image.verdict == Some(Verdict::Safe));
    let prediction = diagnosis.stage(&Task::Predict).and_then(|stage| stage.activations.as_ref());
    // The trace counts only if the request failed under it too.
    passes(diagnosis, &Task::Trace) == Some(false) || prediction.is_some_and(is_safe)
}
