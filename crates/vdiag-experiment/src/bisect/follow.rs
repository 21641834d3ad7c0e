//! Which failure a search follows, and so what each trial answers.

use std::fmt;
use std::str::FromStr;

use vdiag_record::{Answer, Attempt, Bisect, Outcome, Reading, Subject, Trial};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    Outcome(Outcome),
    /// A server that still fails after the suspect.
    Sticky,
    AnyFailure,
}

/// That of the first failure, from the suspect on.
pub(super) fn outcome_of(attempt: &Attempt) -> Outcome {
    match attempt.reading {
        Reading::Healthy => Outcome::Healthy,
        Reading::BrokenFromTheStart | Reading::NotMeasured => Outcome::NotMeasured,
        _ => attempt.first_failure().map(|step| step.outcome).unwrap_or_default(),
    }
}

impl Follow {
    /// The failure at the far end, or else the first that was seen. Where both ends of an axis fail and only one
    /// recovers, that is the difference to follow.
    pub(super) fn usual(result: &Bisect) -> Option<Self> {
        let failing = || result.trials.iter().filter(|trial| trial.outcome.is_failure());
        let at = |point: usize| failing().find(|trial| trial.point == Some(point));
        let (near, far) = (at(0), at(result.points.saturating_sub(1)));
        let sticks = [near, far].map(|end| end.map(|trial| Self::Sticky.answer(trial)));
        if result.subject == Subject::Axis
            && sticks.contains(&Some(Answer::Good))
            && sticks.contains(&Some(Answer::Bad))
        {
            return Some(Self::Sticky);
        }
        far.or(failing().next()).map(|trial| Self::Outcome(trial.outcome))
    }

    /// Another failure hides whether the followed one would happen. What does not fail cannot show whether it sticks.
    pub(super) fn answer(self, trial: &Trial) -> Answer {
        match (self, trial.outcome) {
            (Self::Sticky, _) => match trial.attempt.reading {
                Reading::StaysPoisoned | Reading::FailsAfterwards => Answer::Bad,
                Reading::Recovers => Answer::Good,
                _ => Answer::Untestable,
            },
            (_, Outcome::Healthy) => Answer::Good,
            (_, Outcome::NotMeasured) => Answer::Untestable,
            (Self::Outcome(followed), outcome) if followed != outcome => Answer::Untestable,
            _ => Answer::Bad,
        }
    }
}

impl FromStr for Follow {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_lowercase().as_str() {
            "sticky" => Ok(Self::Sticky),
            "any" => Ok(Self::AnyFailure),
            name => serde_json::from_value(name.into())
                .ok()
                .filter(|outcome: &Outcome| outcome.is_failure())
                .map(Self::Outcome)
                .ok_or(
                    "it must be sticky, any, glyph-run, loop, gibberish, empty, crash, hang, rejected, wrong-image, miscounted, truncated, wrong-answer, no-answer or differs",
                ),
        }
    }
}

impl fmt::Display for Follow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Outcome(outcome) => outcome.name(),
            Self::Sticky => "sticky",
            Self::AnyFailure => "any",
        })
    }
}
