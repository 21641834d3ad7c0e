//! Counts a tensor's numbers by their size, and decides from that whether it is damaged.

use vdiag_record::Damage;

use crate::Stored;

/// The usual size of a tensor's numbers is the median of the peaks of groups of this many values. It is a whole number
/// of blocks in every type.
pub(super) const GROUP: usize = 256;

/// Random bits fill the exponents evenly. Neither trained weights nor constants fill this many above the floor.
const SCATTERED: usize = 32;

/// The exponent of 1 in an f32.
const ONE: usize = 127;

/// A number is huge if it reaches both limits, which are powers of two.
#[derive(Clone, Copy)]
struct Limits {
    /// It keeps the few live rows of a nearly dead tensor from being huge.
    floor: usize,
    over_the_usual: usize,
}

impl Limits {
    fn of(stored: Stored) -> Self {
        use Stored::*;
        let (floor, over_the_usual) = match stored {
            // Whatever f16 can hold may be a weight.
            F32 | F16 | Bf16 | F8E4M3 | F8E5M2 | F8E8M0 | Mxfp4 | Nvfp4 => (16, 20),
            // These scales are as large as the weights, which leaves little of f16's range above them.
            Tq1_0 | Tq2_0 | Q1_0 | Q2_0 => (10, 10),
            _ => (2, 16),
        };
        Self { floor: ONE + floor, over_the_usual }
    }
}

/// The lists are indexed by the exponent of an f32.
#[derive(Debug, PartialEq)]
pub(super) struct Tally {
    /// The groups that are not all zero, by their peak.
    peaks: [u64; 256],
    /// The finite numbers from the floor up.
    large: [u64; 256],
    infinite: u64,
    nan: u64,
}

impl Default for Tally {
    fn default() -> Self {
        Self { peaks: [0; 256], large: [0; 256], infinite: 0, nan: 0 }
    }
}

fn exponent(number: f32) -> usize {
    (number.to_bits() >> 23 & 0xFF) as usize
}

impl Tally {
    pub(super) fn of(stored: Stored, bytes: &[u8]) -> Self {
        let (mut tally, floor) = (Self::default(), Limits::of(stored).floor);
        for group in bytes.chunks(stored.bytes(GROUP)) {
            let peak = stored.peak(group);
            tally.peaks[exponent(peak)] += u64::from(peak != 0.0);
            if exponent(peak) >= floor {
                stored.each_number(group, |number| tally.count(number, floor));
            }
        }
        tally
    }

    fn count(&mut self, number: f32, floor: usize) {
        self.nan += u64::from(number.is_nan());
        self.infinite += u64::from(number.is_infinite());
        self.large[exponent(number)] += u64::from(number.is_finite() && exponent(number) >= floor);
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.peaks.iter_mut().zip(other.peaks).for_each(|(sum, count)| *sum += count);
        self.large.iter_mut().zip(other.large).for_each(|(sum, count)| *sum += count);
        self.infinite += other.infinite;
        self.nan += other.nan;
    }

    pub(super) fn damage(&self, name: &str, stored: Stored) -> Option<Damage> {
        let (non_finite, huge) =
            if is_unbounded(name) { (self.nan, 0) } else { (self.nan + self.infinite, self.huge(Limits::of(stored))) };
        match (non_finite, huge) {
            (0, 0) => None,
            (0, count) => Some(Damage::HugeValues { tensor: name.into(), count }),
            (count, _) if stored.is_quantized() => Some(Damage::NonFiniteScales { tensor: name.into(), count }),
            (count, _) => Some(Damage::NonFinite { tensor: name.into(), count }),
        }
    }

    fn huge(&self, limits: Limits) -> u64 {
        // In a small tensor the damage may be the greater part, and so set the median.
        let is_scattered = self.large.iter().filter(|&&count| count > 0).count() >= SCATTERED;
        self.large.iter().skip(if is_scattered { 0 } else { self.usual() + limits.over_the_usual }).sum()
    }

    fn usual(&self) -> usize {
        let (groups, mut so_far) = (self.peaks.iter().sum(), 0);
        let reaches_half = |count: &u64| {
            so_far += count;
            2 * so_far >= groups
        };
        self.peaks.iter().position(reaches_half).unwrap_or_default()
    }
}

/// Whether a sound tensor of this name may hold infinities or huge values.
fn is_unbounded(name: &str) -> bool {
    let name = name.strip_suffix(".weight").unwrap_or(name).replace('.', "_").to_lowercase();
    let endings = [
        // The limits of clamps and of observers, which are infinite where there is none.
        "min max min_val max_val",
        // What is added to attention scores.
        "mask masked_bias",
        // A state-space layer's decay is an exponential, and its terms are logarithms.
        "ssm_a a_log dt_bias",
        // A huge divisor turns the rotation of a dimension off.
        "rope_freqs",
        // Statistics of activations.
        "running_var in_sum2",
    ];
    let ends_in = |ending: &str| name.strip_suffix(ending).is_some_and(|rest| rest.is_empty() || rest.ends_with('_'));
    endings.iter().flat_map(|line| line.split(' ')).any(ends_in)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{Random, healthy, judged_types};

    fn judged(name: &str, values: &[f32]) -> Option<Damage> {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Tally::of(Stored::F32, &bytes).damage(name, Stored::F32)
    }

    fn with(usual: f32, odd: &[f32]) -> Vec<f32> {
        [&[usual; 2048][..], odd].concat()
    }

    #[test]
    fn passing_over_groups_changes_no_count() {
        let mut random = Random(3);
        for stored in judged_types() {
            let mut bytes = healthy(stored, 64 * GROUP, &mut random);
            bytes[1001..2001].copy_from_slice(&random.bytes(1000));
            let mut slow = Tally::default();
            stored.each_number(&bytes, |number| slow.count(number, Limits::of(stored).floor));
            let fast = Tally::of(stored, &bytes);
            assert_eq!(fast, Tally { peaks: fast.peaks, ..slow }, "{stored:?}");
        }
    }

    #[test]
    fn random_bytes_are_found_in_every_type() {
        let mut random = Random(4);
        for stored in judged_types() {
            let sound = healthy(stored, 1024 * GROUP, &mut random);
            assert_eq!(Tally::of(stored, &sound).damage("w", stored), None, "{stored:?}");
            for round in 0..100 {
                let mut bytes = sound.clone();
                bytes[sound.len() / 2 + round..][..4096].copy_from_slice(&random.bytes(4096));
                assert!(Tally::of(stored, &bytes).damage("w", stored).is_some(), "{stored:?} in round {round}");
            }
        }
    }

    #[test]
    fn a_huge_value_is_beyond_f16_and_far_above_the_rest() {
        let huge = |count| Some(Damage::HugeValues { tensor: "w".into(), count });
        assert_eq!(judged("w", &with(0.02, &[65_536.0, -1e30, 65_504.0])), huge(2));
        assert_eq!(judged("w", &with(1e-30, &[65_504.0])), None);
        assert_eq!(judged("w", &with(1.0, &[1_048_575.0])), None);
        assert_eq!(judged("w", &with(1.0, &[1_048_576.0])), huge(1));
        assert_eq!(judged("w", &with(0.0, &[f32::MIN; 300])), None);
        assert_eq!(judged("w", &[f32::MAX]), None);
        assert_eq!(
            judged("w", &Vec::from_iter((0..40).map(|step| 2f32.powi(100 + step / 2 - step % 2 * 30)))),
            huge(40)
        );
    }

    #[test]
    fn a_huge_scale_is_far_above_the_other_scales() {
        let judged = |usual: f32, odd: f32| {
            let block = |scale| [&half::f16::from_f32(scale).to_le_bytes()[..], &[1; 32]].concat();
            let bytes = [block(usual).repeat(64), block(odd)].concat();
            Tally::of(Stored::Q8_0, &bytes).damage("w", Stored::Q8_0)
        };
        assert_eq!(judged(2f32.powi(-10), 64.0), Some(Damage::HugeValues { tensor: "w".into(), count: 1 }));
        assert_eq!(
            judged(2f32.powi(-10), f32::INFINITY),
            Some(Damage::NonFiniteScales { tensor: "w".into(), count: 1 })
        );
        assert_eq!([judged(2f32.powi(-10), 63.0), judged(1e-7, 3.9), judged(100.0, 500.0)], [None, None, None]);
    }

    #[test]
    fn limits_and_masks_may_hold_anything_but_nan() {
        let values = with(1.0, &[f32::NEG_INFINITY, 1e30]);
        let unbounded = "v.blk.0.attn_q.input_max a.mlp.output_min h.0.attn.masked_bias causal_mask blk.3.ssm_a \
                         layers.0.mixer.A_log blk.3.ssm_dt.bias rope_freqs.weight";
        for name in unbounded.split(' ') {
            assert_eq!(judged(name, &values), None, "{name}");
            assert_eq!(judged(name, &[f32::NAN]), Some(Damage::NonFinite { tensor: name.into(), count: 1 }));
        }
        for name in ["mask_decoder.fc.weight", "mask_token", "blk.3.ssm_dt.weight", "blk.3.ssm_alpha.weight", "softmax"]
        {
            assert_eq!(judged(name, &values), Some(Damage::NonFinite { tensor: name.into(), count: 1 }));
        }
    }
}
