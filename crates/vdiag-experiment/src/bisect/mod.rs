//! Narrows a failure down. This file keeps the trials; each subject decides what to try.

mod follow;
mod layers;
mod line;
mod region;
mod subjects;

use serde_json::Value;
use vdiag_record::{Answer, Attempt, Bisect, Boundary, Outcome, Server, Subject, Trial, Verdict};

pub use self::follow::Follow;
use self::line::{Known, Line};
pub use self::subjects::Span;
use crate::{Error, hash};

/// How hard to look.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Effort {
    /// Without one, the failure at the failing end.
    pub follow: Option<Follow>,
    /// How many evenly spread points to try besides. `usize::MAX` sweeps.
    pub samples: usize,
    /// How often a server is asked on each side of a boundary. A tower is asked once.
    pub repeats: usize,
}

/// One search, which may go on from a saved one.
pub struct Search<'a> {
    result: Bisect,
    effort: Effort,
    on_trial: &'a mut dyn FnMut(&Bisect) -> Result<(), Error>,
}

impl<'a> Search<'a> {
    /// `earlier` is a saved result, or a blank one. `on_trial` gets the result after each new trial.
    pub fn new(earlier: Bisect, effort: Effort, on_trial: &'a mut dyn FnMut(&Bisect) -> Result<(), Error>) -> Self {
        Self { result: Bisect { complete: false, ..earlier }, effort, on_trial }
    }

    /// `identity` is all that a saved trial depends on.
    fn begin(&mut self, subject: Subject, along: &str, points: usize, identity: Value) -> Result<(), Error> {
        let (result, key) = (&mut self.result, hash(&format!("{subject:?} {identity}")));
        result.trials.retain(|trial| trial.outcome != Outcome::NotMeasured);
        if result.key != key && !result.trials.is_empty() {
            return Err(Error::Invalid("the saved search had another image, target or range".into()));
        }
        (result.subject, result.along, result.points, result.key) = (subject, along.into(), points, key);
        self.conclude();
        Ok(())
    }

    fn add(
        &mut self,
        label: String,
        point: Option<usize>,
        attempt: Attempt,
        culprit: Option<String>,
    ) -> Result<usize, Error> {
        let outcome = follow::outcome_of(&attempt);
        self.result.trials.push(Trial { label, point, outcome, attempt, culprit, ..Trial::default() });
        self.conclude();
        (self.on_trial)(&self.result).map(|()| self.result.trials.len() - 1)
    }

    /// The places in `trials` of those with this label.
    fn tried(&self, label: &str) -> impl Iterator<Item = usize> {
        (0..self.result.trials.len()).filter(move |&index| self.result.trials[index].label == label)
    }

    fn known(&self) -> Known {
        self.result.trials.iter().filter_map(|trial| Some((trial.point?, trial.answer))).collect()
    }

    /// Works everything out anew from the trials, since a later one can change what is followed.
    fn conclude(&mut self) {
        let follow = self.effort.follow.or_else(|| Follow::usual(&self.result));
        self.result.follows = follow.map(|follow| follow.to_string());
        self.result
            .trials
            .iter_mut()
            .for_each(|trial| trial.answer = follow.unwrap_or(Follow::AnyFailure).answer(trial));

        let (known, result) = (self.known(), &mut self.result);
        let label = |point: usize| {
            result
                .trials
                .iter()
                .find(|trial| trial.point == Some(point))
                .map_or(String::new(), |trial| trial.label.clone())
        };
        let boundary =
            |(low, high, becomes)| Boundary { before: label(low), after: label(high), becomes, open: high - low - 1 };
        result.boundaries = known.boundaries().into_iter().map(boundary).collect();
        // Safe means that nothing came close or failed, in the followed way or another.
        let is_marginal =
            |trial: &Trial| trial.attempt.steps.iter().any(|step| step.verdict == Some(Verdict::Marginal));
        let failing = result
            .trials
            .iter()
            .filter(|trial| trial.outcome.letter() == 'X' || is_marginal(trial))
            .filter_map(|trial| trial.point);
        let first_failing = failing.min().unwrap_or(usize::MAX);
        let is_safe = |&(point, answer): &(usize, Answer)| answer == Answer::Good && point < first_failing;
        let safe = known.answered().into_iter().rfind(is_safe);
        let is_amount = matches!(result.subject, Subject::Size | Subject::Prompt);
        result.largest_safe = safe.filter(|_| is_amount).map(|(point, _)| label(point));
    }

    fn repeats(&self, is_server: bool) -> usize {
        if is_server { self.effort.repeats } else { 1 }
    }

    /// Searches the result's own line. `test` gives a point's label too, and the servers that it left failing.
    fn along_line(
        mut self,
        is_server: bool,
        mut test: impl FnMut(usize) -> Result<(String, Attempt, Vec<Server>), Error>,
    ) -> Result<Bisect, Error> {
        let line = Line { points: self.result.points, samples: self.effort.samples, repeats: self.repeats(is_server) };
        while let Some(point) = line.next(&self.known()) {
            let (label, attempt, left_broken) = test(point)?;
            self.result.left_broken = left_broken;
            self.add(label, Some(point), attempt, None)?;
        }
        Ok(self.finish())
    }

    fn finish(self) -> Bisect {
        Bisect { complete: true, ..self.result }
    }
}
