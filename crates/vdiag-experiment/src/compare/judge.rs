//! From two sides' replies to a verdict. A difference is not yet a fault.

use vdiag_record::comparison::Agreement::{self, Differs, Same, Unsure};
use vdiag_record::comparison::{Comparison, Difference, Grounds, RequestDistances, Sample, Side};
use vdiag_record::{Number, Outcome, SettingId};

use super::distance::{self, all_of, largest, mean};
use super::limits::Limits;
use super::parting::{Parting, is_penalised, parting};

/// One side must get so many more of the built-in questions right. Garbage counts twice.
const CLEAR_LEAD: i32 = 3;

type Pair<'a> = (&'a Sample, &'a Sample);

/// `expected` says why the two need not compute the same, if they need not.
pub(super) fn difference(own: &Side, other: &Side, limits: &Limits, expected: Option<Grounds>) -> Difference {
    let pairs = pairs(own, other);
    let mut ranked: Vec<(Pair, RequestDistances)> =
        pairs.iter().map(|&pair| (pair, distance::between(pair.0, pair.1))).collect();
    ranked.sort_by(|one, other| weight(other).total_cmp(&weight(one)));
    let are_penalised = is_penalised(own) && is_penalised(other);
    let partings: Vec<Parting> =
        ranked.iter().map(|((ours, theirs), request)| parting(ours, theirs, request, are_penalised)).collect();
    let mut requests: Vec<RequestDistances> = ranked.into_iter().map(|(_, request)| request).collect();
    if let Some(place) = partings.iter().position(|&parting| parting == Parting::Unexplained)
        && limits.verdict(&requests) == Same
    {
        // It is then the one to show.
        requests[..=place].rotate_right(1);
    }

    let (mut verdict, mut grounds) = verdict(&pairs, &requests, &partings, limits, expected);
    let is_lost = |theirs: &Sample| {
        let is_answered = own.sample(&theirs.key).is_some_and(|ours| ours.is_measured() && !ours.is_an_error());
        is_answered && pairs.iter().all(|(ours, _)| ours.key != theirs.key)
    };
    if verdict == Same && (other.error.is_some() || other.samples.iter().any(is_lost)) {
        (verdict, grounds) = (Unsure, Grounds::NotMeasured);
    }
    let all = all_of(&requests);
    let if_measured = |value: f32| (!all.is_empty()).then_some(Number(value));
    Difference {
        verdict,
        grounds,
        distance: if_measured(largest(&all)),
        mean_distance: if_measured(mean(&all)),
        limit: if_measured(limits.for_a_mean(all.len())),
        tokens: all.len(),
        prompts_differ: prompts_differ(own, other),
        requests,
    }
}

/// Whether `fixed`, a server with a change, is still unlike the reference that `earlier` found it to differ from.
pub fn still_differs(fixed: &Side, earlier: &Comparison) -> bool {
    let Some(reference) = earlier.decisive_reference() else { return false };
    let limits = Limits::new(earlier.noise.as_ref(), &earlier.own);
    let expected = why_a_distance_is_expected(&earlier.own, &reference.side);
    difference(fixed, &reference.side, &limits, expected).verdict == Differs
}

fn pairs<'a>(own: &'a Side, other: &'a Side) -> Vec<Pair<'a>> {
    let pairs = other.samples.iter().filter_map(|theirs| Some((own.sample(&theirs.key)?, theirs)));
    // Another server's error says nothing of the user's answer.
    let has_a_reply = |sample: &Sample| sample.is_measured() && !sample.is_an_error();
    pairs.filter(|(ours, theirs)| ours.is_measured() && has_a_reply(theirs)).collect()
}

/// By which the request that shows a difference best is chosen.
fn weight(((ours, theirs), request): &(Pair, RequestDistances)) -> f32 {
    let distances = Vec::from_iter(request.measured());
    let is_healed = !ours.is_built_in && is_healed(&(ours, theirs));
    // A few tokens say less.
    let by_distance = distances.iter().sum::<f32>() / (distances.len() + 4) as f32;
    let by_failure = if is_healed || ours.is_broken() != theirs.is_broken() { 2.0 } else { 0.0 };
    let by_text = if request.texts_are_equal { 0.0 } else { 0.001 };
    // This makes NaN the largest distance.
    by_failure + by_distance.min(1.0) + by_text
}

fn is_healed((ours, theirs): &Pair) -> bool {
    ours.step.outcome.is_failure() && theirs.step.outcome == Outcome::Healthy
}

fn verdict(
    pairs: &[Pair],
    requests: &[RequestDistances],
    partings: &[Parting],
    limits: &Limits,
    expected: Option<Grounds>,
) -> (Agreement, Grounds) {
    if pairs.is_empty() {
        return (Unsure, Grounds::NotMeasured);
    }
    // Where both write garbage, it is chance which of it passes for text.
    let is_garbled = |sample: &Sample| sample.is_built_in && sample.is_broken() && sample.step.outcome.is_garbage();
    let both_garble = pairs.iter().any(|(ours, theirs)| is_garbled(ours) && is_garbled(theirs));
    let breaks_alone =
        |one: &Sample, other: &Sample| !both_garble && one.is_broken() && other.step.outcome.reads_well();
    let lead = lead_in_known_answers(pairs, !both_garble);
    // Where the function differs, one healed question of vdiag's own may be luck.
    let counts = |sample: &Sample| expected.is_none() || !sample.is_built_in;
    if pairs.iter().any(|(ours, theirs)| counts(ours) && breaks_alone(ours, theirs)) {
        return (Differs, Grounds::Failure);
    } else if lead >= CLEAR_LEAD {
        return (Differs, Grounds::KnownAnswers);
    } else if lead <= -CLEAR_LEAD || pairs.iter().any(|(ours, theirs)| counts(ours) && breaks_alone(theirs, ours)) {
        return (Differs, Grounds::ReferenceFails);
    }

    let has_distances = !all_of(requests).is_empty();
    let grounds = if has_distances { Grounds::Distance } else { Grounds::Texts };
    let by_distance = limits.verdict(requests);
    let is_within_noise = by_distance == Same && partings.iter().all(|&parting| parting == Parting::Harmless);
    let heals_a_request = pairs.iter().any(|pair| !pair.0.is_built_in && is_healed(pair));
    match expected {
        // Rounding alone can end a loop or change a word, above all in a model with few bits.
        None if heals_a_request && (is_within_noise || by_distance == Unsure && has_distances) => {
            (Unsure, Grounds::Undecided)
        }
        _ if heals_a_request => (Differs, Grounds::Failure),
        _ if is_within_noise => (Same, grounds),
        Some(why) => (Unsure, why),
        None if by_distance == Same && partings.contains(&Parting::Unexplained) => (Unsure, Grounds::Sampling),
        None if by_distance == Same => (Unsure, Grounds::Texts),
        None => (by_distance, grounds),
    }
}

/// Above 0 if the reference does better.
fn lead_in_known_answers(pairs: &[Pair], counts_garbage: bool) -> i32 {
    let penalty =
        |sample: &Sample| Some(i32::from(!sample.is_right()?) + i32::from(counts_garbage && sample.is_broken()));
    pairs.iter().filter_map(|(ours, theirs)| Some(penalty(ours)? - penalty(theirs)?)).sum()
}

pub(super) fn prompts_differ(own: &Side, other: &Side) -> bool {
    let tokens = |sample: &Sample| sample.step.reply.as_ref()?.prompt_tokens;
    let counts_differ =
        |(ours, theirs): &Pair| tokens(ours).zip(tokens(theirs)).is_some_and(|(ours, theirs)| ours != theirs);
    // Engines differ in whether they show the first token.
    let texts_differ =
        |(ours, theirs): (&String, &String)| !ours.ends_with(theirs.as_str()) && !theirs.ends_with(ours.as_str());
    pairs(own, other).iter().any(counts_differ)
        || own.rendered_prompt.as_ref().zip(other.rendered_prompt.as_ref()).is_some_and(texts_differ)
}

/// Why another server need not compute what the user's does. `None` if it should.
pub(super) fn why_a_distance_is_expected(own: &Side, other: &Side) -> Option<Grounds> {
    let is_one_engine = own.server.kind == other.server.kind;
    if !own.weights_sha256.is_empty() && !other.weights_sha256.is_empty() {
        if own.weights_sha256 != other.weights_sha256 {
            return Some(Grounds::OtherWeights);
        }
    } else if contradict(own.is_quantized, other.is_quantized)
        || (is_one_engine && contradict(own.weights_bytes, other.weights_bytes))
    {
        return Some(Grounds::OtherWeights);
    } else if own.server.model != other.server.model || own.server.model.as_deref() == Some("default") {
        return Some(Grounds::UnknownWeights);
    }

    // Some templates write today's date into the prompt.
    let has_a_year = |word: &str| word.len() == 4 && word.starts_with("20");
    let has_a_date =
        own.rendered_prompt.iter().any(|prompt| prompt.split(|c: char| !c.is_ascii_digit()).any(has_a_year));
    let is_lossy = |cache: &&String| !["f32", "f16", "bf16", "auto"].contains(&cache.as_str());
    let [ours, theirs] = [own, other].map(|side| side.logged.get(&SettingId::Cache).filter(is_lossy));
    if prompts_differ(own, other) && (!is_one_engine || has_a_date) {
        Some(Grounds::OtherPrompts)
    } else if ours != theirs && [own, other].iter().all(|side| side.logged.contains_key(&SettingId::Cache)) {
        Some(Grounds::OtherFunction)
    } else {
        None
    }
}

fn contradict<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

#[cfg(test)]
mod tests {
    use vdiag_record::Reply;

    use super::super::distance::tests::token;
    use super::*;

    /// Its replies have the same log-probabilities whatever their outcomes.
    fn side(outcomes: [Outcome; 4]) -> Side {
        let sample = |(index, outcome): (usize, Outcome)| {
            let mut sample = Sample { key: index.to_string(), is_built_in: true, ..Sample::default() };
            sample.step.outcome = outcome;
            sample.step.reply = Some(Reply { text: "aaaaaaaa".into(), ..Reply::default() });
            sample.step.tokens = vec![token(&[("a", 0.9)]); 8];
            sample
        };
        Side { samples: outcomes.into_iter().enumerate().map(sample).collect(), ..Side::default() }
    }

    #[test]
    fn a_loop_that_ends_under_a_small_distance_blames_nothing() {
        let verdict = |probability: f32| {
            let [mut own, mut other] = [Outcome::Loop, Outcome::Healthy].map(|outcome| side([outcome; 4]));
            own.samples.iter_mut().chain(&mut other.samples).for_each(|sample| sample.is_built_in = false);
            for sample in &mut other.samples {
                sample.step.tokens = vec![token(&[("a", probability), ("b", 1.0 - probability)]); 8];
            }
            difference(&own, &other, &Limits::new(None, &own), None).verdict
        };
        assert_eq!([verdict(0.86), verdict(0.55)], [Unsure, Differs]);
    }

    #[test]
    fn garbage_that_passes_for_text_on_one_side_is_no_difference() {
        use Outcome::{Gibberish, Healthy, WrongAnswer};
        let found = |own: [Outcome; 4], other: [Outcome; 4]| {
            let found = difference(&side(own), &side(other), &Limits::new(None, &Side::default()), None);
            (found.verdict, found.grounds)
        };
        assert_eq!(
            found([Gibberish; 4], [Gibberish, WrongAnswer, WrongAnswer, WrongAnswer]),
            (Same, Grounds::Distance)
        );
        assert_eq!(found([Gibberish; 4], [Gibberish, Healthy, Healthy, Healthy]), (Differs, Grounds::KnownAnswers));
        assert_eq!(found([Gibberish, Healthy, Healthy, Healthy], [Healthy; 4]), (Differs, Grounds::Failure));
    }
}
