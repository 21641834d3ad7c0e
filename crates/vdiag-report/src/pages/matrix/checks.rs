//! What checks found, in words. Nothing here is escaped yet.

use vdiag_record::{Attempt, CheckResult, Finding, Reading};

/// A check's verdict, in a few words.
pub(super) fn verdict(attempt: &Attempt, check: &CheckResult) -> String {
    let mut faults: Vec<_> = check.faults().map(|fault| fault.to_string()).collect();
    faults.sort_unstable();
    faults.dedup();
    match attempt.reading {
        Reading::Healthy if attempt.has_scattered_errors() => "some wrong answers, in no pattern".into(),
        Reading::Healthy => "healthy".into(),
        Reading::NotMeasured if attempt.pattern.any_passed() => "not fully measured".into(),
        Reading::NotMeasured => "not measured".into(),
        Reading::BrokenFromTheStart => format!("broken from the start ({})", faults.join(", ")),
        _ => format!("fails ({})", faults.join(", ")),
    }
}

/// The faults that were found, or else the notes. What to try against a fault has a section of its own.
pub(super) fn findings(attempt: &Attempt, faults: bool) -> Vec<String> {
    let all = attempt.check.iter().flat_map(|check| &check.findings);
    let line = |Finding { text, next, .. }: &Finding| {
        next.as_ref().filter(|_| !faults).map_or(text.clone(), |next| format!("{text} Next: {next}"))
    };
    all.filter(|finding| finding.fault.is_some() == faults).map(line).collect()
}

/// The server's own words on the first failure, if it had any.
pub(super) fn first_error(attempt: &Attempt) -> Vec<String> {
    let mut failures = attempt.steps.iter().filter(|step| step.outcome.is_failure());
    let said = failures.find_map(|step| Some((&step.name, step.reply.as_ref()?.error.as_ref()?)));
    said.map(|(name, error)| format!("To {name} the server said: {error:.300}")).into_iter().collect::<Vec<_>>()
}
