//! Which of the failures so far is the one to explain.

use vdiag_record::diagnosis::{Diagnosis, Stage, Symptom, Task};
use vdiag_record::{Attempt, CheckResult, FaultId, Outcome};

/// A check sends requests of its own, so only these of its faults say anything about a suspect that passes.
const ABOUT_THE_SUSPECT: [FaultId; 9] = [
    FaultId::ComesAndGoes,
    FaultId::IgnoredImage,
    FaultId::Blind,
    FaultId::StaleImage,
    FaultId::CountFollowsBytes,
    FaultId::FailsAtLength,
    FaultId::MergedImages,
    FaultId::LostImage,
    FaultId::FailsWithSeveral,
];

/// Whether a good request has been answered well, at once or after a reset.
pub(crate) fn has_worked(diagnosis: &Diagnosis) -> bool {
    diagnosis
        .stages
        .iter()
        .any(|stage| matches!(stage.task, Task::Health | Task::Reset) && stage.passes() == Some(true))
}

pub(crate) fn check_of(stage: &Stage) -> Option<&CheckResult> {
    stage.attempt.as_ref()?.check.as_ref()
}

pub(crate) fn symptom(diagnosis: &Diagnosis) -> Option<Symptom> {
    let is_a_check_up = diagnosis.is_a_check_up();
    let is_sent = |stage: &Stage| {
        let counts = |suspect: usize| is_a_check_up || !diagnosis.suspects[suspect].is_pattern;
        stage.task.suspect().is_some_and(counts) && !diagnosis.loops_only_when_greedy(stage)
    };
    let is_garbled = |stage: &Stage| stage.failure().is_some_and(|step| step.outcome.is_garbage());
    let has_a_fault = |stage: &Stage| {
        check_of(stage)
            .is_some_and(|check| check.faults().any(|fault| is_a_check_up || ABOUT_THE_SUSPECT.contains(&fault)))
    };
    let is_faulty_inside = |stage: &Stage| {
        stage.task == Task::Trace && stage.attempt.as_ref().is_some_and(|attempt| attempt.first_fault().is_some())
    };
    let fails_late = |stage: &Stage| {
        let fails_untraced = stage.attempt.as_ref().is_some_and(Attempt::fails_only_untraced);
        diagnosis.late_failure(stage).is_some() || (stage.task == Task::Trace && fails_untraced)
    };
    let is_unhealthy = |stage: &Stage| stage.task == Task::Health && stage.failure().is_some();
    // From the most telling down. Later stages only explain a symptom, so they must not outrank it.
    let ranks: [&dyn Fn(&Stage) -> bool; 7] = [
        &|stage| is_sent(stage) && (is_garbled(stage) || (!is_a_check_up && stage.failure().is_some())),
        &|stage| is_unhealthy(stage) && !has_worked(diagnosis),
        &has_a_fault,
        &|stage| is_sent(stage) && stage.failure().is_some(),
        &is_faulty_inside,
        &fails_late,
        &is_unhealthy,
    ];
    let index = ranks.iter().find_map(|rank| diagnosis.stages.iter().position(rank))?;
    let attempt = diagnosis.stages[index].attempt.as_ref()?;
    let outcome = attempt.first_failure().map(|step| step.outcome);
    Some(Symptom {
        stage: index,
        pattern: attempt.pattern.clone(),
        reading: attempt.reading,
        outcome: outcome.unwrap_or(Outcome::Healthy),
    })
}
