//! The trials of one search, and what they add up to.

use serde_json::Value;
use vdiag_record::{Answer, Attempt, Bisect, Boundary, Outcome, Server, Subject, Trial, Verdict};

use super::follow::{self, Follow};
use super::line::{Known, Line};
use crate::Error;
use crate::job::key_of;

/// How hard to look.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    /// Without one, the failure at the failing end.
    pub follow: Option<Follow>,
    /// How many evenly spread points to try besides. `usize::MAX` sweeps.
    pub samples: usize,
    /// How often a server is asked on each side of a boundary. A tower is asked once.
    pub repeats: usize,
}

/// One search, which may go on from a saved one.
pub(crate) struct Searcher<'a> {
    pub(super) result: Bisect,
    /// Set if it can make no more trials, and is not at its end.
    pub(super) is_cut_short: bool,
    effort: Effort,
    on_trial: &'a mut dyn FnMut(&Bisect) -> Result<(), Error>,
}

impl<'a> Searcher<'a> {
    /// `earlier` is a saved result, or a blank one. `on_trial` gets the result after each new trial.
    pub(crate) fn new(
        earlier: Bisect,
        effort: Effort,
        on_trial: &'a mut dyn FnMut(&Bisect) -> Result<(), Error>,
    ) -> Self {
        Self { result: Bisect { complete: false, ..earlier }, is_cut_short: false, effort, on_trial }
    }

    /// `identity` is all that a saved trial depends on.
    pub(super) fn begin(&mut self, subject: Subject, along: &str, points: usize, identity: Value) -> Result<(), Error> {
        let key = key_of(&format!("{subject:?} {identity}"));
        let result = &mut self.result;
        result.trials.retain(|trial| trial.outcome != Outcome::NotMeasured);
        if result.key != key && !result.trials.is_empty() {
            return Err(Error::Invalid("the saved search had another image, target or range".into()));
        }
        result.subject = subject;
        result.along = along.into();
        result.points = points;
        result.key = key;
        self.conclude();
        Ok(())
    }

    pub(super) fn add(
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
    pub(super) fn tried(&self, label: &str) -> impl Iterator<Item = usize> {
        (0..self.result.trials.len()).filter(move |&index| self.result.trials[index].label == label)
    }

    fn known(&self) -> Known {
        self.result.trials.iter().filter_map(|trial| Some((trial.point?, trial.answer))).collect()
    }

    /// Works everything out anew from the trials, since a later one can change what is followed.
    fn conclude(&mut self) {
        let follow = self.effort.follow.or_else(|| Follow::usual(&self.result));
        self.result.follows = follow.map(|follow| follow.to_string());
        for trial in &mut self.result.trials {
            trial.answer = follow.unwrap_or(Follow::AnyFailure).answer(trial);
        }

        let known = self.known();
        let result = &mut self.result;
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

    pub(super) fn repeats(&self, can_be_flaky: bool) -> usize {
        if can_be_flaky { self.effort.repeats } else { 1 }
    }

    /// Searches the result's own line. `test` gives a point's label too, and the servers that it left failing.
    ///
    /// The point `suspected` is tried whatever the others show.
    pub(super) fn along_line(
        &mut self,
        can_be_flaky: bool,
        suspected: Option<usize>,
        mut test: impl FnMut(usize) -> Result<(String, Attempt, Vec<Server>), Error>,
    ) -> Result<(), Error> {
        let line =
            Line { points: self.result.points, samples: self.effort.samples, repeats: self.repeats(can_be_flaky) };
        let next = |known: Known| {
            // The ends come first, since the failure at the far one is the one to follow.
            let has_ends = known.has_tried(0) && known.has_tried(line.points - 1);
            suspected.filter(|&point| has_ends && !known.has_tried(point)).or_else(|| line.next(&known))
        };
        while let Some(point) = next(self.known()) {
            let (label, attempt, left_broken) = test(point)?;
            self.result.left_broken = left_broken;
            self.add(label, Some(point), attempt, None)?;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Bisect {
        Bisect { complete: !self.is_cut_short, ..self.result }
    }
}
