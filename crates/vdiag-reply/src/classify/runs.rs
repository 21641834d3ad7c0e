//! Finds the stretches of a text that repeat exactly.

const LONGEST_PERIOD: usize = 1500;
pub(super) const SHORTEST_RUN: usize = 8;

/// A stretch in which each character equals the one `period` before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Run {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) period: usize,
}

impl Run {
    pub(super) fn len(&self) -> usize {
        self.end - self.start
    }

    pub(super) fn repeats(&self) -> f64 {
        self.len() as f64 / self.period as f64
    }
}

/// Each run of at least two periods that lies in no run of a shorter period. Shorter periods come first.
pub(super) fn runs(text: &[char]) -> Vec<Run> {
    let mut runs = Vec::new();
    // For each character, the furthest end of a run that holds it.
    let mut reach = vec![0; text.len()];
    for period in 1..=LONGEST_PERIOD.min(text.len() / 2) {
        let known = runs.len();
        // Two periods always hold a multiple of the period and its twin, so only those are compared.
        let mut at = 0;
        while at + period < text.len() {
            let mut matched = 0;
            if text[at] == text[at + period] {
                let twins = |place: &usize| text[*place] == text[place + period];
                let start = (0..at).rev().take_while(twins).last().unwrap_or(at);
                matched = (at..text.len() - period).take_while(twins).count();
                let run = Run { start, end: at + matched + period, period };
                if run.len() >= (2 * period).max(SHORTEST_RUN) && reach[start] < run.end {
                    runs.push(run);
                }
            }
            at = (at + matched + 1).next_multiple_of(period);
        }
        for run in &runs[known..] {
            reach[run.start..run.end].iter_mut().for_each(|end| *end = run.end.max(*end));
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// It compares every character at every period.
    fn plain_runs(text: &[char]) -> Vec<Run> {
        let mut runs = Vec::<Run>::new();
        for period in 1..=text.len() / 2 {
            let mut start = 0;
            for end in (period..=text.len()).filter(|&end| text.get(end) != Some(&text[end - period])) {
                let is_new = !runs.iter().any(|known| known.start <= start && end <= known.end);
                if is_new && end - start >= (2 * period).max(SHORTEST_RUN) {
                    runs.push(Run { start, end, period });
                }
                start = end + 1 - period;
            }
        }
        runs
    }

    proptest! {
        #[test]
        fn the_fast_search_finds_what_the_plain_one_does(parts in prop::collection::vec(("[abc]{1,9}", 1..6usize), 0..12)) {
            let text: Vec<char> = parts.iter().flat_map(|(unit, times)| unit.repeat(*times).chars().collect::<Vec<_>>()).collect();
            prop_assert_eq!(runs(&text), plain_runs(&text));
        }
    }
}
