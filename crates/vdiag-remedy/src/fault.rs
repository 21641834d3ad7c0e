//! Names what an attempt shows.

use vdiag_record::{Attempt, FaultId, Outcome, Reading, Reason, Step};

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
    let Some(step) = attempt.first_failure() else {
        return attempt.steps.iter().any(Step::is_too_long).then_some(FaultId::TooLong);
    };
    // Only what the request does without its schema shows what the schema hid.
    let step = match step.unconstrained.as_deref() {
        Some(free) if free.outcome == Outcome::Healthy => return Some(FaultId::Schema),
        Some(free) if free.outcome.is_failure() => free,
        _ => step,
    };
    if let Some(fault) = shown_by(step) {
        return Some(fault);
    }
    let by_nan = |with: FaultId, without: FaultId| if step.may_be_nan() { with } else { without };
    Some(match (step.text_alone.as_ref().map(|text| text.outcome), step.outcome) {
        _ if step.loops_after_a_good_start() => FaultId::ReplyLoop,
        (Some(Outcome::Healthy), outcome) if outcome.is_garbage() => {
            by_nan(FaultId::EveryImage, FaultId::FiniteEveryImage)
        }
        (Some(text), _) if text.is_garbage() => by_nan(FaultId::LanguageModel, FaultId::FiniteGarbage),
        (Some(Outcome::Healthy), Outcome::Crash) => FaultId::Crash,
        (_, Outcome::WrongAnswer) => FaultId::WrongAnswer,
        (_, outcome)
            if attempt.reading == Reading::BrokenFromTheStart && (step.may_be_nan() || !outcome.is_garbage()) =>
        {
            FaultId::Broken
        }
        (_, Outcome::Crash) => FaultId::Crash,
        (_, Outcome::Hang) => FaultId::Hang,
        (_, Outcome::Rejected) => FaultId::Rejected,
        _ if step.request.image.is_none() => by_nan(FaultId::LanguageModel, FaultId::FiniteGarbage),
        _ => by_nan(FaultId::Garbage, FaultId::FiniteGarbage),
    })
}

/// The fault that a failed step shows by itself, with no control.
pub fn shown_by(step: &Step) -> Option<FaultId> {
    let reason = step.why();
    let is_undecoded = |reason: &Reason| matches!(reason, Reason::UndecodedTokens | Reason::UnjoinedTokens { .. });
    let is_past_the_end = |reason: &Reason| matches!(reason, Reason::PastEndMarker { .. } | Reason::EmptyTurns { .. });
    match step.outcome {
        _ if step.nan_confirmed == Some(true) || !step.outcome.is_failure() => None,
        Outcome::NoAnswer if matches!(reason, Reason::LimitTooLow { .. }) => Some(FaultId::LimitTooLow),
        Outcome::NoAnswer => Some(FaultId::NoAnswer),
        Outcome::Truncated => Some(FaultId::CutPrompt),
        _ if step.is_too_long() => Some(FaultId::TooLong),
        _ if reason.has(&is_undecoded) => Some(FaultId::Tokenizer),
        _ if reason.has(&is_past_the_end) || repeats_after_a_whole_answer(step) => Some(FaultId::MissedEnd),
        _ => None,
    }
}

/// Whether sentences have come to their end, and only signs follow. A loop of words is the model's own.
fn repeats_after_a_whole_answer(step: &Step) -> bool {
    let Some((reply, repetition)) = step.reply.as_ref().zip(step.repetition) else { return false };
    let answer: String = reply.text.chars().take(repetition.start).collect();
    let mut rest = reply.text.chars().skip(repetition.start);
    let is_whole = answer.trim_end().ends_with(['.', '!', '?', '。', '}']) && answer.chars().any(char::is_alphabetic);
    is_whole && !rest.any(char::is_alphanumeric)
}
