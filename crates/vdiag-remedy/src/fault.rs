//! Names what an attempt shows.

use vdiag_record::{Attempt, FaultId, Outcome, Reading, Refusal, Step};

/// The likeliest cause first. It is empty for an attempt that shows nothing wrong.
pub fn faults_of(attempt: &Attempt) -> Vec<FaultId> {
    let mut faults: Vec<FaultId> = attempt.steps.iter().filter_map(Step::fault).map(FaultId::of_traced).collect();
    if faults.is_empty() {
        match &attempt.check {
            _ if attempt.fails_only_untraced() => faults.push(FaultId::FailsOnlyUntraced),
            Some(check) => faults.extend(check.findings.iter().filter_map(|finding| finding.cause_or_fault())),
            None => faults.extend(by_the_replies(attempt)),
        }
    }
    let is_garbled = attempt.steps.last().is_some_and(|step| step.outcome.is_garbage());
    if attempt.reading == Reading::StaysPoisoned && is_garbled {
        faults.push(FaultId::Poisoned);
    }
    faults
}

fn by_the_replies(attempt: &Attempt) -> Option<FaultId> {
    let is_too_long = |step: &Step| matches!(step.refusal, Some(Refusal::TooLong { .. }));
    let Some(step) = attempt.first_failure() else {
        return attempt.steps.iter().any(is_too_long).then_some(FaultId::TooLong);
    };
    // Only what the request does without its schema shows what the schema hid.
    let step = match step.unconstrained.as_deref() {
        Some(free) if free.outcome == Outcome::Healthy => return Some(FaultId::Schema),
        Some(free) if free.outcome.is_failure() => free,
        _ => step,
    };
    Some(match (step.text_alone.as_ref().map(|text| text.outcome), step.outcome) {
        _ if step.loops_after_a_good_start() => FaultId::ReplyLoop,
        (Some(Outcome::Healthy), outcome) if outcome.is_garbage() => FaultId::EveryImage,
        (Some(text), _) if text.is_garbage() => FaultId::LanguageModel,
        (Some(Outcome::Healthy), Outcome::Crash) => FaultId::Crash,
        _ if attempt.reading == Reading::BrokenFromTheStart => FaultId::Broken,
        (_, Outcome::Crash) => FaultId::Crash,
        (_, Outcome::Hang) => FaultId::Hang,
        (_, Outcome::Rejected) => FaultId::Rejected,
        _ if step.request.image.is_none() => FaultId::LanguageModel,
        // The table has nothing for it, since all its remedies for garbage are against an overflow.
        _ if step.nan_confirmed == Some(false) => FaultId::FiniteGarbage,
        _ => FaultId::Garbage,
    })
}
