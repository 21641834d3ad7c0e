//! The next step, as a pure function of the evidence so far.
//!
//! Each part lists the steps that the evidence calls for, and the first that has not been done is taken.

use vdiag_record::diagnosis::{Diagnosis, Stage, Task};
use vdiag_record::{ApiRoute, CheckId, FaultId, ModelPart, Outcome, RepairMethod, Reply, Step};
use vdiag_remedy::{Situation, faults_of, remedies, shown_by};

use crate::cause::{
    EDGE_ROUNDS, LONG_PROMPT, check, failing_control, part_to_blame, parts_to_leave_out, passes, passing_control,
};
use crate::symptom::{check_of, has_worked};
use crate::{kernel, settings};

/// Each round of promoting writes the file anew.
const MOST_ROUNDS: usize = 8;

/// `diagnosis` has its symptom, cause and fix as they follow from its stages.
pub(crate) fn next_task(diagnosis: &Diagnosis) -> Option<Task> {
    let last = diagnosis.stages.iter().rfind(|stage| stage.task != Task::ReadFiles);
    if last.is_some_and(|last| needs_a_reset(diagnosis, last)) {
        return Some(Task::Reset);
    } else if !diagnosis.setup.files.is_empty() && diagnosis.stage(&Task::ReadFiles).is_none() {
        return Some(Task::ReadFiles);
    } else if diagnosis.damaged_files().is_some() && diagnosis.resumed_at.is_none() {
        // Any further test would be one of a file that has to be replaced anyway.
        return None;
    } else if last.is_none() || may_have_changed(diagnosis) {
        return Some(Task::Health);
    } else if diagnosis.stages.iter().all(|stage| stage.passes().is_none()) {
        return None;
    }
    let is_stuck = has_worked(diagnosis) && diagnosis.is_left_broken();
    let parts = [
        finding(diagnosis),
        kernel::to_confirm(diagnosis),
        explaining(diagnosis),
        Vec::from_iter(kernel::to_find(diagnosis)),
        fixing(diagnosis),
        without_a_trace(diagnosis),
        sharing(diagnosis),
    ];
    let is_possible = |task: &Task| !is_stuck || matches!(task, Task::Predict | Task::Hunt);
    parts.into_iter().flatten().find(|task| diagnosis.stage(task).is_none() && is_possible(task))
}

/// Whether it has been resumed, and a running server has not had a good request since.
fn may_have_changed(diagnosis: &Diagnosis) -> bool {
    let is_a_look = |stage: &Stage| matches!(stage.task, Task::Health | Task::Reset);
    !diagnosis.setup.is_started
        && diagnosis.resumed_at.is_some_and(|start| !diagnosis.stages.iter().skip(start).any(is_a_look))
}

/// A server that vdiag starts is new for each stage. One that has never worked is reset only once.
fn needs_a_reset(diagnosis: &Diagnosis, last: &Stage) -> bool {
    let is_down = last.task == Task::Health && last.passes().is_none() && diagnosis.setup.has_reset_command;
    let may_help = has_worked(diagnosis) || diagnosis.stage(&Task::Reset).is_none();
    last.task != Task::Reset && (last.left_broken || is_down) && may_help
}

fn steps(stage: Option<&Stage>) -> impl Iterator<Item = &Step> {
    stage.into_iter().flat_map(|stage| &stage.attempt).flat_map(|attempt| &attempt.steps)
}

fn indexes(diagnosis: &Diagnosis, of_patterns: bool) -> impl Iterator<Item = usize> + Clone {
    (0..diagnosis.suspects.len()).filter(move |&index| diagnosis.suspects[index].is_pattern == of_patterns)
}

/// Looks for a failure.
fn finding(diagnosis: &Diagnosis) -> Vec<Task> {
    let symptom = diagnosis.symptom_stage();
    let is_sent = symptom.is_some_and(|stage| stage.task.suspect().is_some());
    if diagnosis.is_a_check_up() {
        let mut faults = diagnosis.stages.iter().filter_map(check_of).flat_map(|check| check.faults());
        let is_garbled = is_sent && symptom.and_then(Stage::failure).is_some_and(|step| step.outcome.is_garbage());
        if is_garbled || !has_worked(diagnosis) || faults.any(FaultId::hides_every_image) {
            return Vec::new();
        }
        let is_text_only = diagnosis.setup.is_text_only;
        let patterns = indexes(diagnosis, true).filter(|_| !is_text_only).map(|suspect| Task::Send { suspect });
        let checks = CheckId::QUICK.iter().copied().filter(|name| name.suits(is_text_only)).map(check);
        let comparisons = [settings::against_others(diagnosis), settings::against_itself(diagnosis)];
        return checks.chain(patterns).chain(comparisons.into_iter().flatten().filter(|_| symptom.is_none())).collect();
    } else if symptom.is_some_and(|stage| !matches!(stage.task, Task::Health | Task::ReadFiles)) {
        return Vec::new();
    }

    let own = indexes(diagnosis, false);
    let sent = |suspect: usize| steps(diagnosis.stage(&Task::Send { suspect })).filter(|step| step.is_suspect());
    let was_cut = |&suspect: &usize| sent(suspect).any(|step| step.reply.as_ref().is_some_and(Reply::was_cut));

    let mut tasks: Vec<_> = own.clone().map(|suspect| Task::Send { suspect }).collect();
    if own.clone().flat_map(sent).any(|step| step.is_too_long() && step.request.image.is_some()) {
        tasks.push(check(CheckId::TokenCount));
    }
    if own.clone().any(|suspect| passes(diagnosis, &Task::Send { suspect }) == Some(true)) {
        tasks.extend(known_answers(diagnosis));
        tasks.extend(settings::against_others(diagnosis));
    }
    tasks.extend(own.clone().filter(was_cut).map(|suspect| Task::LongerReply { suspect }));
    let has_passed = |&suspect: &usize| passes(diagnosis, &Task::Send { suspect }) == Some(true);
    tasks.extend(own.filter(has_passed).map(|suspect| Task::Repeat { suspect }));
    if passes(diagnosis, &Task::Send { suspect: 0 }) == Some(true) {
        tasks.push(Task::Together { suspect: 0 });
        // What is left are the faults under which a reply reads well, and those that need a longer prompt.
        if diagnosis.setup.is_started {
            tasks.push(Task::Trace);
        }
        let images = diagnosis.suspects[0].images;
        if images > 0 {
            tasks.extend(
                [CheckId::SeesImage, CheckId::Isolation, CheckId::TokenCount, CheckId::PromptLength].map(check),
            );
        }
        if images > 1 {
            tasks.push(check(CheckId::MultiImage));
        }
        tasks.extend(settings::against_itself(diagnosis));
    }
    tasks
}

/// A model for completions or embeddings need not follow instructions.
fn known_answers(diagnosis: &Diagnosis) -> Option<Task> {
    let route = diagnosis.suspect().and_then(|suspect| suspect.route);
    (has_worked(diagnosis) && route.is_none_or(ApiRoute::is_a_conversation)).then(|| check(CheckId::KnownAnswers))
}

/// Tries the settings where the numbers are finite but wrong, and the controls unless a setting is the cause.
fn explaining(diagnosis: &Diagnosis) -> Vec<Task> {
    if settings::is_shown_by_a_comparison(diagnosis) {
        return Vec::from_iter(settings::against_itself(diagnosis).filter(|_| diagnosis.blamed_setting().is_none()));
    } else if diagnosis.cause.as_ref().is_some_and(|cause| cause.kind == FaultId::Setting && !cause.likely) {
        return Vec::new();
    }
    let controls = with_controls(diagnosis);
    let Some((stage, failure)) = diagnosis.symptom_stage().and_then(|stage| Some((stage, stage.failure()?))) else {
        return controls;
    };
    let is_steady = !diagnosis.comes_and_goes() && !matches!(stage.task, Task::Together { .. });
    let is_explained =
        is_traced_to_its_cause(diagnosis) || shown_by(failure).is_some_and(|fault| fault != FaultId::MissedEnd);
    if !failure.is_finite_but_wrong() || !is_steady || is_explained {
        controls
    } else if failure.loops_after_a_good_start()
        || diagnosis.cause.as_ref().is_some_and(|cause| cause.kind == FaultId::CutPrompt)
    {
        // A sound model loops too, and any model does on a prompt that was cut.
        [controls, settings::to_try(diagnosis)].concat()
    } else {
        [settings::to_try(diagnosis), controls].concat()
    }
}

fn is_traced_to_its_cause(diagnosis: &Diagnosis) -> bool {
    let is_a_trace = |stage: &Stage| stage.attempt.as_ref().is_some_and(|attempt| attempt.first_fault().is_some());
    diagnosis.cause.as_ref().is_some_and(|cause| is_a_trace(&diagnosis.stages[cause.stage]))
}

/// Splits the causes with controls, and then follows the branch.
fn with_controls(diagnosis: &Diagnosis) -> Vec<Task> {
    let Some((stage, failure)) = diagnosis.symptom_stage().and_then(|stage| Some((stage, stage.failure()?))) else {
        return Vec::new();
    };

    match shown_by(failure) {
        _ if is_traced_to_its_cause(diagnosis) => return Vec::new(),
        Some(FaultId::TooLong) if failure.request.image.is_some() => return vec![check(CheckId::TokenCount)],
        // It may be a loop like any other.
        Some(FaultId::MissedEnd) | None => {}
        Some(_) => return Vec::new(),
    }
    let fault = stage.attempt.as_ref().and_then(|attempt| faults_of(attempt).first().copied());
    let inside = looking_inside(diagnosis, failure);
    let trace = inside.iter().find(|task| **task == Task::Trace).cloned();
    // For NaN, one trace says more than all the controls.
    let first = Vec::from_iter(trace.clone().filter(|_| failure.may_be_nan()));
    match stage.task {
        _ if !has_worked(diagnosis) => {
            [first, vec![Task::TextAlone], smaller_image(diagnosis, failure), inside].concat()
        }
        Task::Health | Task::Send { .. } | Task::LongerReply { .. } if failure.outcome == Outcome::WrongAnswer => {
            [after_a_wrong_answer(diagnosis, failure), inside].concat()
        }
        Task::Send { .. } | Task::LongerReply { .. } if fault == Some(FaultId::Schema) => vec![Task::Again],
        Task::LongerReply { suspect }
            if failure.loops_after_a_good_start()
                && diagnosis.suspects[suspect].is_made_greedy
                && diagnosis.stage(&Task::OwnSampling { suspect }).is_none() =>
        {
            vec![Task::OwnSampling { suspect }]
        }
        // The good request has looped, so every control would.
        Task::Send { .. } if failure.loops_after_a_good_start() && !failure.is_suspect() => trace.into_iter().collect(),
        Task::Send { .. } | Task::LongerReply { .. } => {
            [first, controls(diagnosis, failure), inside, remaining_checks(diagnosis)].concat()
        }
        // A failure that comes and goes makes every control worthless.
        Task::Repeat { .. } => [inside, remaining_checks(diagnosis)].concat(),
        Task::Health => Vec::new(),
        Task::Check { name: CheckId::KnownAnswers }
            if failure.outcome == Outcome::WrongAnswer && diagnosis.cause.is_some() =>
        {
            Vec::new()
        }
        Task::Check { name: CheckId::KnownAnswers }
            if fault == Some(FaultId::WrongAnswer) && diagnosis.is_about_images() =>
        {
            [check(CheckId::SeesImage)].into_iter().chain(trace).collect()
        }
        Task::Check { name }
            if fault == Some(FaultId::FailsAtLength)
                && name != CheckId::TextRequests
                && diagnosis.is_about_images() =>
        {
            [check(CheckId::PromptLength)].into_iter().chain(trace).collect()
        }
        _ => trace.into_iter().collect(),
    }
}

/// Whether a tower overflows depends on the size too, so for NaN a smaller image would show nothing.
fn smaller_image(diagnosis: &Diagnosis, failure: &Step) -> Vec<Task> {
    let is_in_the_image_path = failure.request.image.is_some() && passes(diagnosis, &Task::TextAlone) == Some(true);
    Vec::from_iter((is_in_the_image_path && !failure.may_be_nan()).then_some(Task::SmallImage))
}

/// Most controls change the question, and then nobody knows the right answer. vdiag's own questions take their place.
fn after_a_wrong_answer(diagnosis: &Diagnosis, failure: &Step) -> Vec<Task> {
    let mut tasks = Vec::from_iter(known_answers(diagnosis));
    if diagnosis.cause.is_some() {
        return tasks;
    }
    if failure.request.image.is_some() {
        tasks.push(check(CheckId::SeesImage));
    }
    if let Some(suspect) = diagnosis.suspect().filter(|_| failure.is_suspect()) {
        tasks.push(Task::Again);
        tasks.extend(suspect.size.map(|_| Task::Resaved));
    }
    tasks
}

fn controls(diagnosis: &Diagnosis, failure: &Step) -> Vec<Task> {
    let Some(suspect) = diagnosis.suspect() else { return Vec::new() };
    let mut tasks = Vec::new();
    if failure.outcome == Outcome::Rejected && suspect.images > 0 {
        tasks.push(check(CheckId::TokenCount));
    }
    let is_miscounted = diagnosis
        .cause
        .as_ref()
        .is_some_and(|cause| matches!(cause.kind, FaultId::CountFollowsBytes | FaultId::CutPrompt));
    // A trace and a fix are worth more than another control.
    let is_late =
        diagnosis.stages.iter().skip(diagnosis.resumed_at.unwrap_or(0)).map(|stage| stage.seconds).sum::<f64>()
            > diagnosis.budget / 2.0;
    if is_miscounted || (is_late && failure.outcome.is_garbage()) {
        return tasks;
    }
    let is_short_enough = passes(diagnosis, &Task::ShortPrompt) == Some(true);
    if suspect.images > 0 {
        tasks.push(Task::TextAlone);
    }
    // A plain request for an embedding has no place for an image.
    if !suspect.is_plain && (suspect.images == 0 || suspect.route != Some(ApiRoute::Embedding)) {
        tasks.push(Task::ShortPrompt);
    }
    if is_short_enough {
        if suspect.words >= LONG_PROMPT {
            tasks.push(Task::Filler);
        }
        if passes(diagnosis, &Task::Filler) != Some(false) && part_to_blame(diagnosis).is_none() {
            tasks.extend(parts_to_leave_out(suspect));
        }
    } else if suspect.size.is_some() {
        let fails_with_any = passes(diagnosis, &Task::GoodImage) == Some(false);
        tasks.push(Task::GoodImage);
        if fails_with_any && suspect.images > 1 {
            tasks.push(Task::OneImage);
        }
        if !suspect.is_pattern {
            tasks.push(Task::Resaved);
        }
    }
    // A control that passes means something only if the failure is steady.
    let has_failed_twice =
        [Task::Resaved, Task::ShortPrompt, Task::Filler].iter().any(|task| passes(diagnosis, task) == Some(false));
    if !has_failed_twice {
        tasks.push(Task::Again);
    }
    if passing_control(diagnosis).is_some() && !diagnosis.comes_and_goes() {
        tasks.push(Task::SameControl);
    }
    if failing_control(diagnosis).is_some() && !diagnosis.comes_and_goes() {
        tasks.extend(EDGE_ROUNDS.map(|round| Task::FailingControl { round }));
    }
    tasks
}

/// A trace if vdiag starts the server, and a prediction where that saw nothing.
fn looking_inside(diagnosis: &Diagnosis, failure: &Step) -> Vec<Task> {
    // A clamped overflow gives a wrong answer that reads well.
    if !failure.outcome.is_garbage() && failure.outcome != Outcome::WrongAnswer {
        return Vec::new();
    }
    let was_traced = steps(diagnosis.stage(&Task::Trace)).any(|step| !step.products().is_empty());
    let is_in_the_text = !has_worked(diagnosis) && passes(diagnosis, &Task::TextAlone) == Some(false);
    let can_predict = diagnosis.suspect().is_some_and(|suspect| suspect.size.is_some()) && !is_in_the_text;
    let mut tasks = Vec::new();
    if diagnosis.setup.is_started {
        tasks.push(Task::Trace);
    }
    if can_predict && !was_traced {
        tasks.push(Task::Predict);
    }
    tasks
}

fn remaining_checks(diagnosis: &Diagnosis) -> Vec<Task> {
    let Some(suspect) = diagnosis.suspect() else { return Vec::new() };
    let name = match diagnosis.cause.as_ref().map(|cause| cause.kind) {
        Some(FaultId::FailsAtSize) => CheckId::Sizes,
        Some(_) => return Vec::new(),
        None if diagnosis.comes_and_goes() && suspect.images > 0 => CheckId::Isolation,
        None if suspect.images > 1 => CheckId::MultiImage,
        None => return Vec::new(),
    };
    vec![check(name)]
}

/// For NaN in a server that cannot be traced, such as a hardened one. Where no remedy helps, a plainer setting may.
fn without_a_trace(diagnosis: &Diagnosis) -> Vec<Task> {
    let trace = diagnosis.stage(&Task::Trace);
    let is_untraceable =
        trace.is_some_and(|stage| stage.passes().is_none()) && steps(trace).all(|step| step.products().is_empty());
    let is_nan = diagnosis.symptom_stage().and_then(Stage::failure).is_some_and(Step::may_be_nan);
    let is_open = !diagnosis.fix.as_ref().is_some_and(|fix| fix.confirmed) && !diagnosis.comes_and_goes();
    if is_untraceable && is_nan && is_open { settings::to_try(diagnosis) } else { Vec::new() }
}

/// Tries each remedy that fits, until one is confirmed.
fn fixing(diagnosis: &Diagnosis) -> Vec<Task> {
    let is_fixed = diagnosis.fix.as_ref().is_some_and(|fix| fix.confirmed);
    if is_fixed || !diagnosis.setup.is_started {
        return Vec::new();
    }
    let Some(cause) = &diagnosis.cause else { return Vec::new() };
    let situation = Situation::of_diagnosis(diagnosis).for_trying();
    let mut tasks = Vec::new();
    for remedy in remedies(cause.fault, &situation).into_iter().filter(|remedy| remedy.can_be_tried()) {
        let task = |weights: &[String]| Task::Fix { remedy: remedy.id.clone(), weights: weights.into() };
        let mut weights = Vec::new();
        tasks.push(task(&weights));
        // With one product fixed, the next may overflow.
        for _ in (1..MOST_ROUNDS).take_while(|_| remedy.repair == Some(RepairMethod::Promote)) {
            let tried = diagnosis.stage(&task(&weights)).and_then(|stage| stage.attempt.as_ref());
            let blamed = tried.map(|attempt| attempt.blamed_weights()).unwrap_or_default();
            let new: Vec<_> = blamed.into_iter().map(String::from).filter(|weight| !weights.contains(weight)).collect();
            if new.is_empty() {
                break;
            }
            weights.extend(new);
            tasks.push(task(&weights));
        }
    }
    tasks
}

/// Looks for a pattern that can be shared in place of the user's image.
fn sharing(diagnosis: &Diagnosis) -> Vec<Task> {
    let is_in_the_tower = diagnosis
        .cause
        .as_ref()
        .is_some_and(|cause| cause.part == Some(ModelPart::Vision) && cause.kind != FaultId::WrongKernel);
    let is_garbled = diagnosis.symptom_stage().and_then(Stage::failure).is_some_and(|step| step.outcome.is_garbage());
    if !is_in_the_tower || !is_garbled || !has_worked(diagnosis) || diagnosis.is_a_check_up() {
        return Vec::new();
    }
    let patterns = indexes(diagnosis, true).map(|suspect| Task::Send { suspect });
    let has_a_trigger = diagnosis.stages.iter().any(|stage| trigger_in(diagnosis, stage).is_some());
    if has_a_trigger { Vec::new() } else { [Task::Hunt].into_iter().chain(patterns).collect() }
}

/// The arguments of `vdiag pattern` for an image that garbled the server in `stage`.
pub(crate) fn trigger_in(diagnosis: &Diagnosis, stage: &Stage) -> Option<String> {
    if let Some(hunt) = &stage.hunt {
        let best = hunt.candidates.get(hunt.best?).filter(|candidate| candidate.is_confirmed())?;
        return Some(best.pattern_arguments());
    }
    let Task::Send { suspect } = stage.task else { return None };
    let is_garbled = stage
        .failure()
        .is_some_and(|step| step.is_suspect() && step.outcome.is_garbage() && !step.loops_after_a_good_start());
    Some(&diagnosis.suspects[suspect])
        .filter(|suspect| suspect.is_pattern && is_garbled)
        .map(|suspect| suspect.name.clone())
}
