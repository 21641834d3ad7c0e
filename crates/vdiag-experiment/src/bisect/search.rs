//! The trials of one search, and what they add up to.

use vdiag_probe::ChatImage;
use vdiag_record::{Answer, Attempt, Bisect, Boundary, Outcome, Subject, Trial, Verdict};

use super::follow::{self, Follow};
use super::key::Identity;
use super::line::{Known, Line};
use crate::{Activity, Error, RunOptions, Tester};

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

pub enum SearchEvent<'a> {
    Activity(Activity<'a>),
    /// The result after each new trial.
    Trial(&'a Bisect),
}

/// One search, which may go on from a saved one.
pub(super) struct Searcher<'a> {
    pub(super) result: Bisect,
    /// Set if it can make no more trials, and is not at its end.
    pub(super) is_cut_short: bool,
    pub(super) has_new_trials: bool,
    pub(super) effort: Effort,
    pub(super) options: &'a RunOptions,
    pub(super) notify: &'a mut dyn FnMut(SearchEvent),
}

impl Searcher<'_> {
    pub(super) fn begin(&mut self, identity: Identity, along: &str, points: usize) -> Result<(), Error> {
        let key = identity.key()?;
        let result = &mut self.result;
        result.trials.retain(|trial| trial.outcome != Outcome::NotMeasured);
        if result.trials.is_empty() {
            result.key = key;
        } else if result.key != key && result.key != identity.key_of_70c6063() {
            return Err(Error::Invalid("the saved search had another image, target or range".into()));
        }
        result.subject = identity.subject;
        result.along = along.into();
        result.points = points;
        self.conclude();
        Ok(())
    }

    /// Returns the new trial's index.
    pub(super) fn add(
        &mut self,
        label: String,
        point: Option<usize>,
        attempt: Attempt,
        culprit: Option<String>,
    ) -> Result<usize, Error> {
        let outcome = follow::outcome_of(&attempt);
        self.result.trials.push(Trial { label, point, outcome, attempt, culprit, ..Trial::default() });
        self.has_new_trials = true;
        self.conclude();
        (self.notify)(SearchEvent::Trial(&self.result));
        if self.options.interrupt.is_raised() { Err(Error::Interrupted) } else { Ok(self.result.trials.len() - 1) }
    }

    /// So many `words` of filler go before the prompt.
    pub(super) fn test(&mut self, tester: &mut Tester, image: ChatImage, words: usize) -> Result<Attempt, Error> {
        let attempt = tester.test(image, words, &mut |activity| (self.notify)(SearchEvent::Activity(activity)))?;
        self.result.left_broken = tester.left_broken();
        Ok(attempt)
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
            .filter(|trial| trial.outcome.is_failure() || is_marginal(trial))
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

    /// The point to try on the result's own line. `None` once the search is over.
    ///
    /// The point `suspected` is tried whatever the others show.
    pub(super) fn next_point(&self, can_be_flaky: bool, suspected: Option<usize>) -> Option<usize> {
        let line =
            Line { points: self.result.points, samples: self.effort.samples, repeats: self.repeats(can_be_flaky) };
        let known = self.known();
        // The ends come first, since the failure at the far one is the one to follow.
        let has_ends = known.has_tried(0) && known.has_tried(line.points - 1);
        suspected.filter(|&point| has_ends && !known.has_tried(point)).or_else(|| line.next(&known))
    }
}
