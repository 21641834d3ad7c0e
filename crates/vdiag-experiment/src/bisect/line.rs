//! The search along a line of points, as a pure function from the answers so far to the next point.

use std::collections::BTreeMap;

use vdiag_record::Answer;

/// A point that gave both answers is tried this often in all.
const FLAKY_TRIES: usize = 5;
/// A gap this short is tried point by point. A longer one is given up after so many untestable points.
const PATIENCE: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub(super) points: usize,
    /// How many evenly spread points are tried besides, since a fault may come and go.
    pub(super) samples: usize,
    /// How often each side of a boundary is tried.
    pub(super) repeats: usize,
}

/// Every answer of each point that was tried.
pub(super) struct Known(BTreeMap<usize, Vec<Answer>>);

impl FromIterator<(usize, Answer)> for Known {
    fn from_iter<T: IntoIterator<Item = (usize, Answer)>>(answers: T) -> Self {
        let mut known = BTreeMap::<usize, Vec<Answer>>::new();
        answers.into_iter().for_each(|(point, answer)| known.entry(point).or_default().push(answer));
        Self(known)
    }
}

impl Known {
    /// The points that have an answer, in order. One that failed even once is bad.
    pub(super) fn answered(&self) -> Vec<(usize, Answer)> {
        let of = |all: &[Answer]| [Answer::Bad, Answer::Good].into_iter().find(|answer| all.contains(answer));
        self.0.iter().filter_map(|(&point, all)| Some((point, of(all)?))).collect()
    }

    pub(super) fn has_tried(&self, point: usize) -> bool {
        self.0.contains_key(&point)
    }

    /// Neighbours among the answered points that differ, with the later one's answer.
    pub(super) fn boundaries(&self) -> Vec<(usize, usize, Answer)> {
        let answered = self.answered();
        answered
            .windows(2)
            .filter(|pair| pair[0].1 != pair[1].1)
            .map(|pair| (pair[0].0, pair[1].0, pair[1].1))
            .collect()
    }

    /// The middle of the untried points that directly follow `point`.
    fn after(&self, point: usize) -> Option<usize> {
        let (&next, _) = self.0.range(point + 1..).next()?;
        (next > point + 1).then_some(point.midpoint(next))
    }

    fn before(&self, point: usize) -> Option<usize> {
        self.after(*self.0.range(..point).next_back()?.0)
    }

    fn within(&self, low: usize, high: usize) -> Option<usize> {
        let tried = Vec::from_iter(self.0.range(low..high).map(|(&point, _)| point));
        let is_worth_it = high - low <= 2 * PATIENCE || tried.len() <= PATIENCE;
        let widest = || tried.iter().filter_map(|&point| Some((self.after(point)? - point, self.after(point)?))).max();
        self.after(low).or_else(|| self.before(high)).or_else(|| Some(widest().filter(|_| is_worth_it)?.1))
    }
}

impl Line {
    /// `None` once the search is over.
    pub(super) fn next(self, known: &Known) -> Option<usize> {
        let last = self.points.checked_sub(1)?;
        let is_new = |&point: &usize| !known.has_tried(point);
        let (answered, boundaries) = (known.answered(), known.boundaries());
        let is_flaky = |all: &[Answer]| all.contains(&Answer::Good) && all.contains(&Answer::Bad);
        let spread = |count: usize| (1..=count.min(last)).map(move |step| step * last / (count.min(last) + 1));

        let end = || [0, last].into_iter().find(is_new);
        let flaky =
            || known.0.iter().find(|(_, all)| is_flaky(all) && all.len() < FLAKY_TRIES).map(|(&point, _)| point);
        let narrower = || boundaries.iter().find_map(|&(low, high, _)| known.within(low, high));
        let again = || {
            boundaries.iter().flat_map(|&(low, high, _)| [low, high]).find(|point| known.0[point].len() < self.repeats)
        };
        let sample =
            || spread(if answered.is_empty() { self.samples.max(PATIENCE) } else { self.samples }).find(is_new);
        // Where an end is untestable, the search moves out towards it.
        let outer = || known.before(answered.first()?.0).or_else(|| known.after(answered.last()?.0));
        end().or_else(flaky).or_else(narrower).or_else(again).or_else(sample).or_else(outer)
    }
}

#[cfg(test)]
mod tests {
    use Answer::{Bad, Good, Untestable};
    use proptest::prelude::*;

    use super::*;

    /// `ask` gets a point and how often it was tried before.
    fn search(line: Line, ask: impl Fn(usize, usize) -> Answer) -> Vec<(usize, Answer)> {
        let mut trials: Vec<(usize, Answer)> = Vec::new();
        while let Some(point) = line.next(&trials.iter().copied().collect()) {
            assert!(point < line.points && trials.len() <= FLAKY_TRIES * line.points, "the search runs away");
            trials.push((point, ask(point, trials.iter().filter(|trial| trial.0 == point).count())));
        }
        trials
    }

    fn boundaries(trials: &[(usize, Answer)]) -> Vec<(usize, usize, Answer)> {
        Known::from_iter(trials.iter().copied()).boundaries()
    }

    fn any_answers() -> impl Strategy<Value = Vec<Answer>> {
        prop::collection::vec(prop::sample::select(vec![Good, Bad, Untestable]), 1..60)
    }

    proptest! {
        #[test]
        fn one_boundary_is_found_exactly_and_quickly(points in 2..100_000usize, at: prop::sample::Index, rises: bool) {
            let (first_changed, late) = (1 + at.index(points - 1), if rises { Bad } else { Good });
            let ask = |point, _| if (point >= first_changed) == rises { Bad } else { Good };
            let trials = search(Line { points, samples: 0, repeats: 1 }, ask);
            prop_assert_eq!(boundaries(&trials), [(first_changed - 1, first_changed, late)]);
            prop_assert_eq!([trials[0].0, trials[1].0], [0, points - 1]);
            prop_assert!(trials.len() <= 3 + points.ilog2() as usize);
        }

        #[test]
        fn every_boundary_is_true_and_as_narrow_as_can_be(truth in any_answers(), samples in 0..9usize) {
            let trials = search(Line { points: truth.len(), samples, repeats: 2 }, |point, _| truth[point]);
            for (low, high, becomes) in boundaries(&trials) {
                prop_assert!(truth[high] == becomes && truth[low] != becomes && truth[low] != Untestable);
                let between = &truth[low + 1..high];
                prop_assert!(between.len() >= 2 * PATIENCE || between.iter().all(|&answer| answer == Untestable));
                prop_assert!([low, high].iter().all(|&side| trials.iter().filter(|trial| trial.0 == side).count() == 2));
            }
        }

        #[test]
        fn a_sweep_finds_them_all(truth in any_answers()) {
            let trials = search(Line { points: truth.len(), samples: usize::MAX, repeats: 1 }, |point, _| truth[point]);
            prop_assert_eq!(trials.len(), truth.len());
            prop_assert_eq!(boundaries(&trials), boundaries(&Vec::from_iter(truth.iter().copied().enumerate())));
        }

        #[test]
        fn a_band_as_wide_as_the_samples_are_apart_is_found(start in 1..800usize, width in 126..199usize) {
            let ask = |point, _| if (start..start + width).contains(&point) { Bad } else { Good };
            let trials = search(Line { points: 1000, samples: 7, repeats: 1 }, ask);
            prop_assert_eq!(boundaries(&trials), [(start - 1, start, Bad), (start + width - 1, start + width, Good)]);
        }

        #[test]
        fn a_long_untestable_stretch_gives_its_interval_cheaply(start in 1..4000usize, width in 1..4000usize) {
            let ask = |point, _| if point < start { Good } else if point < start + width { Untestable } else { Bad };
            let trials = search(Line { points: 8192, samples: 0, repeats: 1 }, ask);
            prop_assert_eq!(boundaries(&trials), [(start - 1, start + width, Bad)]);
            prop_assert!(trials.len() < 45);
        }

        #[test]
        fn untestable_ends_hide_no_boundary(low in 0..300usize, at in 301..700usize, high in 701..1000usize) {
            let ask = |point, _| if !(low..high).contains(&point) { Untestable } else if point < at { Good } else { Bad };
            prop_assert_eq!(boundaries(&search(Line { points: 1000, samples: 0, repeats: 1 }, ask)), [(at - 1, at, Bad)]);
        }

        #[test]
        fn points_that_fail_only_on_a_second_try_are_caught(at in 1..63usize) {
            let ask = |point, earlier| if point == 63 || (point >= at && earlier == 1) { Bad } else { Good };
            let trials = search(Line { points: 64, samples: 0, repeats: 2 }, ask);
            prop_assert_eq!(boundaries(&trials), [(at - 1, at, Bad)]);
            prop_assert_eq!(trials.iter().filter(|trial| trial.0 == at).count(), FLAKY_TRIES);
        }
    }
}
