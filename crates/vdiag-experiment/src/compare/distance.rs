//! The total variation distance between two replies, token by token.

use vdiag_record::comparison::{RequestDistances, Sample};
use vdiag_record::{Number, Token};

/// Past the first token that differs, the two have different inputs. They are compared again from each start that
/// both were given.
pub(super) fn between(one: &Sample, other: &Sample) -> RequestDistances {
    let mut distances = Vec::new();
    let first_different_token = walk(&one.step.tokens, &other.step.tokens, &mut distances);
    for ours in &one.continuations {
        let theirs = other.continuations.iter().find(|theirs| theirs.given == ours.given);
        // No token is shorter than a byte, whatever a saved run claims.
        let is_ahead = (distances.len()..=ours.given.len()).contains(&ours.position);
        if let Some(theirs) = theirs
            && is_ahead
        {
            distances.resize(ours.position, None);
            walk(&ours.tokens, &theirs.tokens, &mut distances);
        }
    }
    RequestDistances {
        key: one.key.clone(),
        distances,
        first_different_token,
        texts_are_equal: one.text().trim() == other.text().trim(),
    }
}

/// Adds a distance for each place up to the first token that differs, and returns that place.
fn walk(one: &[Token], other: &[Token], distances: &mut Vec<Option<Number>>) -> Option<usize> {
    for (place, (ours, theirs)) in one.iter().zip(other).enumerate() {
        distances.push(at_a_token(ours, theirs).map(Number));
        if ours.token != theirs.token {
            return Some(place);
        }
    }
    None
}

/// The least that it can be, whatever the tokens that are not listed have. So short lists alone make no distance.
fn at_a_token(one: &Token, other: &Token) -> Option<f32> {
    if one.top_logprobs.is_empty() || other.top_logprobs.is_empty() {
        return None;
    } else if one.top_logprobs.values().chain(other.top_logprobs.values()).any(|logprob| logprob.0.is_nan()) {
        return Some(f32::NAN);
    }
    Some(surplus(one, other).max(surplus(other, one)).min(1.0))
}

/// How much more probability `one` is sure to give its tokens than `other` does.
fn surplus(one: &Token, other: &Token) -> f32 {
    let probability = |logprob: &Number| logprob.0.min(0.0).exp();
    let listed = other.top_logprobs.values().map(probability);
    let most_if_unlisted = listed.clone().fold(1.0 - listed.sum::<f32>(), f32::min).max(0.0);
    let more = |(token, logprob): (&String, &Number)| {
        (probability(logprob) - other.top_logprobs.get(token).map_or(most_if_unlisted, probability)).max(0.0)
    };
    one.top_logprobs.iter().map(more).sum()
}

/// NaN if any is.
pub(super) fn largest(distances: &[f32]) -> f32 {
    distances.iter().fold(0.0, |most, &distance| if distance.is_nan() || distance > most { distance } else { most })
}

pub(super) fn mean(distances: &[f32]) -> f32 {
    distances.iter().sum::<f32>() / distances.len().max(1) as f32
}

pub(super) fn all_of(requests: &[RequestDistances]) -> Vec<f32> {
    requests.iter().flat_map(RequestDistances::measured).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use vdiag_record::comparison::Continuation;

    use super::*;

    /// The first is the one that was chosen.
    pub(in super::super) fn token(alternatives: &[(&str, f32)]) -> Token {
        let top_logprobs =
            alternatives.iter().map(|(text, probability)| (text.to_string(), Number(probability.ln()))).collect();
        Token { token: alternatives[0].0.into(), top_logprobs }
    }

    fn sample(words: &str) -> Sample {
        let mut sample = Sample::default();
        sample.step.tokens = words.split(' ').map(|word| token(&[(word, 1.0)])).collect();
        sample
    }

    #[test]
    fn the_comparison_stops_at_a_difference_and_goes_on_from_a_start_that_both_were_given() {
        let mut pair = [sample("a b c d e f"), sample("a x y z z z")];
        let found = between(&pair[0], &pair[1]);
        assert_eq!(
            (found.distances, found.first_different_token),
            (vec![Some(Number(0.0)), Some(Number(1.0))], Some(1))
        );

        for side in &mut pair {
            side.continuations.push(Continuation {
                given: "a b c d".into(),
                position: 4,
                tokens: sample("e f").step.tokens,
            });
        }
        let distances = Vec::from_iter(
            between(&pair[0], &pair[1]).distances.iter().map(|distance| distance.map(|distance| distance.0)),
        );
        assert_eq!(distances, [Some(0.0), Some(1.0), None, None, Some(0.0), Some(0.0)]);
    }

    #[test]
    fn nan_survives() {
        let distance = at_a_token(&token(&[("a", f32::NAN)]), &token(&[("a", 1.0)])).unwrap();
        assert!(distance.is_nan() && largest(&[distance, 0.5]).is_nan() && mean(&[0.5, distance]).is_nan());
    }

    proptest! {
        #[test]
        fn short_lists_never_give_more_than_the_whole_vocabulary(
            weights in prop::collection::vec((0.001_f32..1.0, 0.001_f32..1.0), 2..30),
            listed in 1_usize..30,
        ) {
            let (one, other): (Vec<f32>, Vec<f32>) = weights.iter().map(|(one, other)| (one.powi(4), other.powi(4))).unzip();
            let [one, other] = [one, other].map(|all| Vec::from_iter(all.iter().map(|weight| weight / all.iter().sum::<f32>())));
            let exact = one.iter().zip(&other).map(|(one, other)| (one - other).abs()).sum::<f32>() / 2.0;
            let top = |all: &[f32]| {
                let names = Vec::from_iter((0..all.len()).map(|index| index.to_string()));
                let mut pairs = Vec::from_iter(names.iter().map(String::as_str).zip(all.iter().copied()));
                pairs.sort_by(|one, other| other.1.total_cmp(&one.1));
                token(&pairs[..listed.min(all.len())])
            };
            let bound = at_a_token(&top(&one), &top(&other)).unwrap();
            prop_assert!(bound <= exact + 1e-5);
            prop_assert!(listed < one.len() || (bound - exact).abs() < 1e-5);
        }
    }
}
