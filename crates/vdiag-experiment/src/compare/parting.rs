//! Whether rounding explains why two replies have different texts. It does only where they part at a near tie.

use vdiag_record::comparison::{RequestDistances, Sample, Side};
use vdiag_record::{Reply, Token};

/// A token that is likelier than this cannot have lost to the end of the reply by rounding.
const SURE: f32 = 0.65;
/// On top of what the distance allows, since that is only a lower bound.
const SLACK: f32 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Parting {
    /// They do not part, or rounding explains it.
    Harmless,
    /// There are too few log-probabilities to tell.
    Unknown,
    /// The sampler, a stop string or the decoding of tokens differs.
    Unexplained,
}

/// `are_penalised` if both servers may choose another token than the likeliest.
pub(super) fn parting(one: &Sample, other: &Sample, request: &RequestDistances, are_penalised: bool) -> Parting {
    if request.texts_are_equal {
        return Parting::Harmless;
    } else if 2 * request.measured().count() <= request.distances.len() {
        return Parting::Unknown;
    }
    let is_harmless = match request.first_different_token {
        Some(place) => {
            let [ours, theirs] = [one, other].map(|sample| &sample.step.tokens[place]);
            let gap = probability(ours, &ours.token) - probability(ours, &theirs.token);
            let other_gap = probability(theirs, &theirs.token) - probability(theirs, &ours.token);
            let is_a_tie = |distance: f32| gap.abs().max(other_gap.abs()) <= 2.0 * distance + SLACK;
            are_penalised || request.distances[place].is_none_or(|distance| is_a_tie(distance.0))
        }
        None => {
            let [shorter, longer] =
                if one.step.tokens.len() < other.step.tokens.len() { [one, other] } else { [other, one] };
            let was_cut = shorter.step.reply.as_ref().is_some_and(Reply::was_cut);
            let next = longer.step.tokens.get(shorter.step.tokens.len());
            let is_its_start = longer
                .text()
                .trim_start()
                .starts_with(shorter.text().trim().trim_end_matches(char::REPLACEMENT_CHARACTER));
            is_its_start && (was_cut || next.is_some_and(|next| probability(next, &next.token) < SURE))
        }
    };
    if is_harmless { Parting::Harmless } else { Parting::Unexplained }
}

/// Ollama penalises repeats by default. Any other server shows it by a token that is not the likeliest.
pub(super) fn is_penalised(side: &Side) -> bool {
    let is_not_the_likeliest = |token: &Token| {
        token.top_logprobs.keys().any(|other| probability(token, other) > probability(token, &token.token) + SLACK)
    };
    side.server.is_ollama() || side.samples.iter().flat_map(|sample| &sample.step.tokens).any(is_not_the_likeliest)
}

fn probability(at: &Token, token: &str) -> f32 {
    at.top_logprobs.get(token).map_or(0.0, |logprob| logprob.0.exp())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::distance::between;
    use crate::compare::distance::tests::token;

    fn reply(tokens: &[&[(&str, f32)]], finish_reason: &str) -> Sample {
        let mut sample = Sample::default();
        sample.step.tokens = tokens.iter().map(|alternatives| token(alternatives)).collect();
        let text = sample.step.tokens.iter().map(|token| token.token.as_str()).collect();
        sample.step.reply = Some(Reply { text, finish_reason: Some(finish_reason.into()), ..Reply::default() });
        sample
    }

    #[test]
    fn only_a_near_tie_or_a_token_limit_explains_another_text() {
        let of = |one: &Sample, other: &Sample| parting(one, other, &between(one, other), false);
        let start: &[(&str, f32)] = &[("a", 0.9)];
        let tied = reply(&[start, &[("b", 0.41), ("c", 0.40)]], "stop");
        let sure = reply(&[start, &[("b", 0.8), ("c", 0.15)]], "stop");
        assert_eq!(of(&tied, &reply(&[start, &[("c", 0.41), ("b", 0.40)]], "stop")), Parting::Harmless);
        assert_eq!(of(&sure, &reply(&[start, &[("c", 0.15), ("b", 0.8)]], "stop")), Parting::Unexplained);
        assert_eq!(of(&tied, &reply(&[start], "stop")), Parting::Harmless);
        assert_eq!(of(&sure, &reply(&[start], "stop")), Parting::Unexplained);
        assert_eq!(of(&sure, &reply(&[start], "length")), Parting::Harmless);

        let mut misspelt = sure.clone();
        misspelt.step.reply.as_mut().unwrap().text = "ba".into();
        assert_eq!(of(&sure, &misspelt), Parting::Unexplained);
        misspelt.step.tokens.clear();
        assert_eq!(of(&sure, &misspelt), Parting::Unknown);
    }
}
