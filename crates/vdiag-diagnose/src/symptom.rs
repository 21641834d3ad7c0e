//! Which of the failures so far is the one to explain.

use vdiag_record::comparison::Comparison;
use vdiag_record::diagnosis::{Diagnosis, Stage, Symptom, Task};
use vdiag_record::{Attempt, CheckId, CheckResult, FaultId, Finding, Outcome, Step};

/// A check sends requests of its own, so only these of its faults say anything about a suspect that passes.
const ABOUT_THE_SUSPECT: [FaultId; 12] = [
    FaultId::LeakedImage,
    FaultId::DroppedUnderLoad,
    FaultId::FailsUnderLoad,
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

/// Whether a good request has been answered with sound text, at once or after a reset.
pub(crate) fn has_worked(diagnosis: &Diagnosis) -> bool {
    let reads_well =
        |stage: &Stage| stage.passes() == Some(true) || stage.failure().is_some_and(|step| step.outcome.reads_well());
    diagnosis.stages.iter().any(|stage| matches!(stage.task, Task::Health | Task::Reset) && reads_well(stage))
}

/// Whether the check of `stage` has found the count that prompts are cut to, and the user's request has that count.
fn cuts_the_suspect(diagnosis: &Diagnosis, stage: &Stage) -> bool {
    let counts = |stage: &Stage, counts: fn(&Step) -> bool| {
        let steps = stage.attempt.iter().flat_map(|attempt| &attempt.steps).filter(|step| counts(step));
        Vec::from_iter(steps.filter_map(|step| step.reply.as_ref()?.prompt_tokens))
    };
    let cut_to = counts(stage, |step| step.outcome == Outcome::Truncated);
    let sent = diagnosis.stages.iter().filter(|stage| matches!(stage.task, Task::Send { .. }));
    sent.flat_map(|stage| counts(stage, Step::is_suspect)).any(|own| cut_to.contains(&own))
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
        let Some(check) = check_of(stage) else { return false };
        // What gets vdiag's own questions wrong is not to be trusted with the user's.
        let is_general = is_a_check_up || check.name == CheckId::KnownAnswers;
        let counts = |finding: &Finding| match finding.fault {
            Some(FaultId::CutPrompt) => is_general || cuts_the_suspect(diagnosis, stage),
            Some(fault) => {
                is_general || ABOUT_THE_SUSPECT.iter().any(|known| *known == fault || Some(*known) == finding.cause)
            }
            None => false,
        };
        check.findings.iter().any(counts)
    };
    let is_only_wrong = |stage: &Stage| check_of(stage).is_some_and(|check| check.faults().eq([FaultId::WrongAnswer]));
    let is_faulty_inside = |stage: &Stage| {
        stage.task == Task::Trace && stage.attempt.as_ref().is_some_and(|attempt| attempt.first_fault().is_some())
    };
    let fails_late = |stage: &Stage| {
        let fails_untraced = stage.attempt.as_ref().is_some_and(Attempt::fails_only_untraced);
        diagnosis.late_failure(stage).is_some() || (stage.task == Task::Trace && fails_untraced)
    };
    let is_unhealthy = |stage: &Stage| stage.task == Task::Health && stage.failure().is_some();
    // From the most telling down. Later stages only explain a symptom, so they must not outrank it.
    let ranks: [&dyn Fn(&Stage) -> bool; 10] = [
        &|stage| is_sent(stage) && (is_garbled(stage) || (!is_a_check_up && stage.failure().is_some())),
        &|stage| is_unhealthy(stage) && !has_worked(diagnosis),
        &|stage| has_a_fault(stage) && !is_only_wrong(stage),
        &has_a_fault,
        &|stage| is_sent(stage) && stage.failure().is_some(),
        &is_faulty_inside,
        &fails_late,
        &|stage| stage.comparison.is_some() && stage.passes() == Some(false),
        &is_unhealthy,
        &|stage| stage.damage().is_some(),
    ];
    let index = ranks.iter().find_map(|rank| diagnosis.stages.iter().position(rank))?;
    let Some(attempt) = &diagnosis.stages[index].attempt else {
        let of_a_comparison =
            |comparison: &Comparison| comparison.own.failure().map_or(Outcome::Differs, |sample| sample.step.outcome);
        let outcome = diagnosis.stages[index].comparison.as_ref().map(of_a_comparison).unwrap_or_default();
        return Some(Symptom { stage: index, outcome, ..Symptom::default() });
    };
    let outcome = attempt.first_failure().map(|step| step.outcome);
    Some(Symptom {
        stage: index,
        pattern: attempt.pattern.clone(),
        reading: attempt.reading,
        outcome: outcome.unwrap_or(Outcome::Healthy),
    })
}

/// Whether the symptom is that of a server which was broken, and which a reset has healed since.
pub(crate) fn is_healed(diagnosis: &Diagnosis) -> bool {
    let health = diagnosis.symptom_stage().filter(|stage| stage.task == Task::Health);
    health.and_then(Stage::failure).is_some_and(|step| !step.outcome.reads_well()) && has_worked(diagnosis)
}
