//! Which distances are noise. docs/reference/evidence.md has the measurements behind these figures.

use vdiag_record::Number;
use vdiag_record::comparison::{Agreement, Noise, RequestDistances, Side};

use super::distance::{all_of, largest, mean};

/// What a KV cache of 8 bits gives. No less noise is assumed, however little was measured.
const LEAST_NOISE: f32 = 0.006;
/// The most that 8-bit activations gave, which quantized weights bring with them.
const NOISE_IF_QUANTIZED: f32 = 0.035;
/// More than this is no rounding, and must not excuse a fault.
const MOST_NOISE: f32 = 0.06;
/// A change that moved the output less has not changed the rounding.
const NO_MOVEMENT: f32 = 1e-5;
/// Up to this share of the limit, the two are the same.
const CLEARLY_WITHIN: f32 = 0.7;
/// At one token. From the second on, each side is sure of something that the other all but rules out.
const JUMPS: [f32; 2] = [0.25, 0.6];
/// From so many tokens on the largest distance is judged apart, since a flip between experts makes one.
const ENOUGH_TOKENS: usize = 8;

/// The mean distance that noise gives lies between `least` and `most`.
pub(super) struct Limits<'a> {
    least: f32,
    most: f32,
    noise: Option<&'a Noise>,
}

pub(super) fn noise_of(change: Option<String>, requests: Vec<RequestDistances>) -> Option<Noise> {
    let all = all_of(&requests);
    let is_usable = !all.is_empty() && mean(&all).is_finite() && (change.is_none() || mean(&all) > NO_MOVEMENT);
    is_usable.then(|| Noise { change, distance: Number(largest(&all)), mean_distance: Number(mean(&all)), requests })
}

impl<'a> Limits<'a> {
    pub(super) fn new(noise: Option<&'a Noise>, side: &Side) -> Self {
        let is_of_rounding = noise.is_some_and(|noise| noise.change.is_some());
        // A repeat that is further off than that is a fault which comes and goes.
        let cap = if is_of_rounding { MOST_NOISE } else { NOISE_IF_QUANTIZED };
        let least = noise.map_or(0.0, |noise| noise.mean_distance.0).clamp(LEAST_NOISE, cap);
        let most = if is_of_rounding || side.is_quantized == Some(false) { least } else { NOISE_IF_QUANTIZED };
        Self { least, most, noise }
    }

    /// The mean distance from which so many tokens count as different.
    pub(super) fn for_a_mean(&self, tokens: usize) -> f32 {
        self.most * times_the_noise(tokens)
    }

    /// The worst of all the tokens together and of each request, since a fault may need an image or a length.
    pub(super) fn verdict(&self, requests: &[RequestDistances]) -> Agreement {
        let alone = |request: &RequestDistances| {
            let distances = Vec::from_iter(request.measured());
            let verdict = self.of(&distances, self.of_a_request(request));
            // A few tokens may all be near ties.
            let is_telling = distances.len() >= ENOUGH_TOKENS / 2 || largest(&distances) >= JUMPS[1];
            if is_telling { verdict } else { verdict.min(Agreement::Unsure) }
        };
        requests.iter().map(alone).fold(self.of(&all_of(requests), 0.0), Agreement::max)
    }

    /// A reply in which the model is often undecided has more noise than the others.
    fn of_a_request(&self, request: &RequestDistances) -> f32 {
        let rounding = self.noise.filter(|noise| noise.change.is_some());
        let own = rounding.and_then(|noise| noise.requests.iter().find(|own| own.key == request.key));
        own.map_or(0.0, |own| mean(&Vec::from_iter(own.measured())).min(MOST_NOISE))
    }

    fn of(&self, distances: &[f32], own_noise: f32) -> Agreement {
        let tokens = distances.len();
        let jump = largest(distances);
        let usual = match tokens {
            ENOUGH_TOKENS.. => (distances.iter().sum::<f32>() - jump) / (tokens - 1) as f32,
            _ => mean(distances),
        };
        let [least, most] = [self.least, self.most].map(|noise| noise.max(own_noise) * times_the_noise(tokens));
        let jump_of_noise = self.noise.filter(|noise| noise.change.is_some()).map_or(0.0, |noise| noise.distance.0);
        if usual >= most || jump >= JUMPS[1].max(6.0 * jump_of_noise) {
            Agreement::Differs
        } else if usual <= (CLEARLY_WITHIN * least).min(MOST_NOISE)
            && jump <= JUMPS[0].max(4.0 * jump_of_noise).min(JUMPS[1])
        {
            Agreement::Same
        } else {
            Agreement::Unsure
        }
    }
}

/// Twice the noise, and more for a mean of few tokens, which scatters.
fn times_the_noise(tokens: usize) -> f32 {
    2.0 + 5.0 / (tokens.max(1) as f32).sqrt()
}

#[cfg(test)]
mod tests {
    use Agreement::*;

    use super::*;

    fn request(distances: &[f32]) -> RequestDistances {
        RequestDistances {
            distances: distances.iter().map(|&distance| Some(Number(distance))).collect(),
            ..Default::default()
        }
    }

    fn verdict(distances: &[f32], noise: Option<f32>, is_quantized: bool) -> Agreement {
        let noise = noise.and_then(|noise| noise_of(Some("a change".into()), vec![request(&[noise; 24])]));
        Limits::new(noise.as_ref(), &Side { is_quantized: Some(is_quantized), ..Side::default() })
            .verdict(&[request(distances)])
    }

    #[test]
    fn the_same_distance_is_a_fault_noise_or_unsure_by_the_noise_that_was_measured() {
        assert_eq!(verdict(&[0.03; 24], Some(0.002), false), Differs);
        assert_eq!(verdict(&[0.03; 24], Some(0.025), true), Same);
        assert_eq!(verdict(&[0.03; 24], Some(0.012), true), Unsure);
        assert_eq!(verdict(&[0.03; 24], None, false), Differs);
        assert_eq!(verdict(&[0.03; 24], None, true), Unsure);
        // A change that moved nothing has measured nothing.
        assert_eq!(verdict(&[0.03; 24], Some(0.0), true), Unsure);
        assert_eq!(verdict(&[0.3; 24], Some(0.4), true), Differs);
    }

    #[test]
    fn one_token_counts_only_if_it_is_far_off_and_nan_is_never_the_same() {
        let with = |jump: f32| verdict(&[&[0.001; 99][..], &[jump]].concat(), Some(0.002), false);
        assert_eq!([0.2, 0.4, 0.9, f32::NAN].map(with), [Same, Unsure, Differs, Unsure]);
    }
}
