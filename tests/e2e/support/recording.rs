//! Holds vdiag's arithmetic to what tests/gpu/record.py saved of cuBLAS.

use std::path::Path;

use half::f16;
use ndarray::Array2;
use safetensors::SafeTensors;
use vdiag_numerics::{Bound, CoreGeneration, F16_OVERFLOW, HalfWeights, Order, Site, may_reach};

const SEGMENTS: usize = 64;
const WEIGHT_SEED: usize = 1 << 20;

/// As record.py makes it.
fn noise(row: usize, at: usize) -> f32 {
    let mix = |bits: u64| (bits ^ (bits >> 31)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(((row as u64) << 32) + at as u64 + 1)) >> 52) as f32 / 2048.0 - 1.0
}

fn in_f16(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

/// Prints how often the emulator agrees, which cuBLAS does not promise.
pub fn check(path: &Path) {
    let bytes = std::fs::read(path).unwrap();
    let about = SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
    let family = match about["compute_capability"].parse::<f32>().unwrap() {
        ..7.5 => CoreGeneration::Volta,
        7.5..9.0 => CoreGeneration::Ampere,
        _ => CoreGeneration::Hopper,
    };
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let floats = |name: String| -> Vec<f32> {
        file.tensor(&name).unwrap().data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    };
    let (mut overflows, mut count, mut same_verdict, mut same_bits) = (0, 0, 0, 0);
    for (name, recorded) in file.iter().filter(|(name, _)| name.starts_with("out.")) {
        let k: usize = name.split('x').nth(1).unwrap().parse().unwrap();
        let &[rows, columns] = recorded.shape() else { panic!("{name} is no matrix") };
        let (means, spreads) = (floats(format!("means.{k}")), floats(format!("spreads.{k}")));
        let input = Array2::from_shape_fn((rows, k), |(row, at)| {
            let segment = row * SEGMENTS + at * SEGMENTS / k;
            in_f16(means[segment] + spreads[segment] * noise(row, at))
        });
        let weights = Array2::from_shape_fn((columns, k), |(row, at)| in_f16(1.0 + noise(WEIGHT_SEED + row, at) / 4.0));
        let (emulated, _) = HalfWeights::new(weights.to_shared(), family).multiply(input.view(), F16_OVERFLOW, false);

        let bound = Bound::new(family, k);
        for (((row, channel), ours), &bytes) in emulated.indexed_iter().zip(recorded.data().as_chunks().0) {
            let own = f16::from_le_bytes(bytes).to_f32();
            let terms = &input.row(row) * &weights.row(channel);
            let one_sided =
                [1.0, -1.0].map(|sign| terms.iter().map(|&term| f64::from(sign * term).max(0.0)).sum::<f64>());
            let place = format!("{} gives {own} in row {row} and column {channel} of {name}", about["gpu"]);
            if own.is_finite() {
                let operands = [input.row(row), weights.row(channel)].map(|values| values.to_slice().unwrap());
                let explained = bound.explain(operands, Site { outputs: 1, row, channel }, Order::Unknown);
                assert!(!explained.every_order, "{place}, which was to overflow in every order");
                let error = (f64::from(own) - (one_sided[0] - one_sided[1])).abs();
                assert!(error < 0.05 * f64::from(F16_OVERFLOW), "{place}, which is far from the true sum");
            } else {
                let largest = bound.on_partial_sums(one_sided[0].max(one_sided[1]) as f32);
                assert!(may_reach(largest, F16_OVERFLOW), "{place}, although the bound is {largest}");
                overflows += 1;
            }
            count += 1;
            same_verdict += usize::from(own.is_finite() == ours.is_finite());
            same_bits += usize::from(own == *ours);
        }
    }
    println!(
        "{}: of {count} sums, the emulator has {same_verdict} verdicts and {same_bits} values alike",
        about["gpu"]
    );
    assert!(0 < overflows && overflows < count, "{overflows} of {count} sums overflow");
}
