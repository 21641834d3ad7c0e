//! Names what an attempt shows, as the table of remedies does.

use vdiag_record::{Attempt, Fault, FaultCause, FaultKind, Outcome, Reading, Refusal, Step};

/// The name of a fault that a trace found.
pub fn fault_in(fault: &Fault) -> &'static str {
    let is_in_flash_attention = fault.op == Fault::FLASH_ATTENTION;
    match (fault.kind, fault.cause) {
        (FaultKind::StaleCache, _) => "poisoned",
        (_, Some(FaultCause::AttentionSum)) => "f16-attention",
        (_, Some(FaultCause::Input)) if is_in_flash_attention => "f16-attention",
        (_, None) if is_in_flash_attention && fault.tensor.is_none() => "non-finite-attention",
        (_, Some(FaultCause::BlockSum)) if fault.weight.is_none() => "f16-cache-sums",
        (_, Some(FaultCause::BlockSum)) => "f16-block-sums",
        (_, Some(FaultCause::Input)) => "f16-input",
        (_, Some(FaultCause::Output | FaultCause::PartialSum)) | (FaultKind::Clamped, None) => "f16-sums",
        (_, Some(FaultCause::Stored)) => "f16-stored",
        (_, Some(FaultCause::Weight)) => "bad-weight",
        (_, None) => "non-finite",
    }
}

/// The likeliest cause first. It is empty for an attempt that shows nothing wrong.
pub fn faults_of(attempt: &Attempt) -> Vec<&str> {
    let mut faults: Vec<&str> = attempt.steps.iter().filter_map(Step::fault).map(fault_in).collect();
    if faults.is_empty() && attempt.fails_only_untraced() {
        faults.push("fails-only-untraced");
    } else if faults.is_empty() {
        match &attempt.check {
            Some(check) => faults.extend(check.findings.iter().filter_map(|finding| finding.cause_or_fault())),
            None => faults.extend(by_the_replies(attempt)),
        }
    }
    let is_garbled = attempt.steps.last().is_some_and(|step| step.outcome.is_garbage());
    faults.extend((attempt.reading == Reading::StaysPoisoned && is_garbled).then_some("poisoned"));
    faults
}

fn by_the_replies(attempt: &Attempt) -> Option<&'static str> {
    let is_too_long = |step: &Step| matches!(step.refusal, Some(Refusal::TooLong { .. }));
    let Some(step) = attempt.steps.iter().find(|step| step.outcome.letter() == 'X') else {
        return attempt.steps.iter().any(is_too_long).then_some("too-long");
    };
    // Only what the request does without its schema shows what the schema hid.
    let step = match step.unconstrained.as_deref() {
        Some(free) if free.outcome == Outcome::Healthy => return Some("schema"),
        Some(free) if free.outcome.letter() == 'X' => free,
        _ => step,
    };
    Some(match (step.text_alone.as_ref().map(|text| text.outcome), step.outcome) {
        _ if step.loops_after_a_good_start() => "reply-loop",
        (Some(Outcome::Healthy), outcome) if outcome.is_garbage() => "every-image",
        (Some(text), _) if text.is_garbage() => "language-model",
        (Some(Outcome::Healthy), Outcome::Crash) => "crash",
        _ if attempt.reading == Reading::BrokenFromTheStart => "broken",
        (_, Outcome::Crash) => "crash",
        (_, Outcome::Hang) => "hang",
        (_, Outcome::Rejected) => "rejected",
        _ if step.request.image.is_none() => "language-model",
        // The table has nothing for it, since all its remedies for garbage are against an overflow.
        _ if step.nan_confirmed == Some(false) => "finite-garbage",
        _ => "garbage",
    })
}
