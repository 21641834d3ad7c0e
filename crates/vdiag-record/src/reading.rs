//! What a sequence's outcomes mean together.

use crate::{Attempt, CheckResult, Evidence, Grade, Outcome, PredictingTower, Reading, Step};

impl Attempt {
    /// The replies of a server to a fixed sequence, or to the requests that `check` chose.
    pub fn observed(steps: Vec<Step>, check: Option<CheckResult>) -> Self {
        let mut attempt = Self { check, evidence: Some(Evidence::Observed), ..Self::of(steps) };
        if attempt.check.is_some() {
            attempt.reading = reading_of_a_check(&attempt);
        }
        attempt
    }

    /// What a tower makes of each step. It cannot tell whether a server would stay poisoned.
    pub fn from_tower(steps: Vec<Step>, tower: PredictingTower) -> Self {
        let mut attempt = Self { tower: Some(tower), ..Self::of(steps) };
        attempt.evidence = Some(attempt.evidence());
        if matches!(attempt.reading, Reading::Recovers | Reading::StaysPoisoned) {
            attempt.reading = Reading::Fails;
        }
        attempt
    }

    fn of(steps: Vec<Step>) -> Self {
        let pattern = steps.iter().map(|step| step.outcome.grade()).collect();
        Self { pattern, reading: Reading::of(&steps), steps, ..Self::default() }
    }
}

/// A check's steps are not good, suspect, good, so they say only whether it fails.
fn reading_of_a_check(attempt: &Attempt) -> Reading {
    let is_silent = |step: &Step| {
        matches!(step.outcome, Outcome::WrongImage | Outcome::WrongAnswer | Outcome::Miscounted | Outcome::Truncated)
    };
    match Grade::of_all(attempt.grades()) {
        Grade::Failed if attempt.reading == Reading::BrokenFromTheStart && !attempt.steps.iter().any(is_silent) => {
            Reading::BrokenFromTheStart
        }
        Grade::Failed => Reading::Fails,
        Grade::Passed => Reading::Healthy,
        Grade::NotMeasured => Reading::NotMeasured,
    }
}

impl Reading {
    pub fn of(steps: &[Step]) -> Self {
        let Some(first_failure) = steps.iter().position(|step| step.outcome.is_failure()) else {
            return if steps.iter().all(|step| step.outcome == Outcome::Healthy) {
                Self::Healthy
            } else {
                Self::NotMeasured
            };
        };
        let (before, after) = steps.split_at(first_failure);
        if !after[0].is_suspect() {
            return if before.iter().any(Step::is_suspect) { Self::FailsAfterwards } else { Self::BrokenFromTheStart };
        }
        match after.iter().rfind(|step| !step.is_suspect() && step.outcome != Outcome::NotMeasured) {
            // A wrong answer breaks nothing, so there is nothing to recover from.
            Some(last) if last.outcome == Outcome::Healthy && after[0].outcome.reads_well() => Self::Fails,
            Some(last) if last.outcome == Outcome::Healthy => Self::Recovers,
            Some(_) => Self::StaysPoisoned,
            None => Self::Fails,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Request, Role};

    #[test]
    fn patterns_in_words() {
        // `g` is a good image, `s` a suspect and `t` text.
        for (names, pattern, reading) in [
            ("gsg", "HHH", Reading::Healthy),
            ("gsg", "HXH", Reading::Recovers),
            ("gsg", "HXX", Reading::StaysPoisoned),
            ("gsg", "XXX", Reading::BrokenFromTheStart),
            ("gsg", "XHH", Reading::BrokenFromTheStart),
            ("gsg", "HHX", Reading::FailsAfterwards),
            ("gsg", "HX-", Reading::Fails),
            ("gsg", "H-H", Reading::NotMeasured),
            ("s", "X", Reading::Fails),
            ("gsssg", "HHXXH", Reading::Recovers),
            ("gstg", "HXXX", Reading::StaysPoisoned),
        ] {
            let step = |(name, letter): (char, char)| Step {
                role: Some(if name == 's' { Role::Suspect } else { Role::Control }),
                outcome: [Outcome::Healthy, Outcome::Loop, Outcome::NotMeasured]["HX-".find(letter).unwrap()],
                ..Step::default()
            };
            let steps: Vec<Step> = names.chars().zip(pattern.chars()).map(step).collect();
            assert_eq!(Reading::of(&steps), reading, "{pattern}");
        }
    }

    #[test]
    fn a_role_overrules_the_name_and_an_old_step_goes_by_it() {
        let step = |name: &str, role| Step {
            name: name.into(),
            role,
            request: Request { image: Some("a.png".into()), ..Request::default() },
            ..Step::default()
        };
        assert!(step("goods-list", Some(Role::Suspect)).is_suspect());
        assert!(!step("page", Some(Role::Control)).is_suspect());
        assert!(step("page", None).is_suspect());
        assert!(!step("good-2", None).is_suspect());
    }
}
