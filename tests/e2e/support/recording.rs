//! Holds vdiag's arithmetic to what tests/gpu/record.py saved of cuBLAS.

use std::ops::Range;
use std::path::Path;

use half::f16;
use ndarray::{Array2, Axis, concatenate, s};
use safetensors::SafeTensors;
use vdiag_numerics::{Bound, CoreGeneration, F16_OVERFLOW, HalfWeights, Order, Site, may_reach};

const SEGMENTS: usize = 64;
const WEIGHT_SEED: usize = 1 << 20;

/// The first rows and columns of one recorded product.
pub struct Recorded {
    /// Its tokens, k and outputs, such as `1024x3420x1280`.
    pub shape: String,
    pub sums: Array2<f32>,
    family: CoreGeneration,
    input: Array2<f32>,
    weights: Array2<f32>,
}

/// As record.py makes it.
fn noise(row: usize, at: usize) -> f32 {
    let mix = |bits: u64| (bits ^ (bits >> 31)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(((row as u64) << 32) + at as u64 + 1)) >> 52) as f32 / 2048.0 - 1.0
}

fn in_f16(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

pub fn read(path: &Path) -> Vec<Recorded> {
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
    let products = file.iter().filter_map(|(name, recorded)| {
        let shape = name.strip_prefix("out.")?;
        let k: usize = shape.split('x').nth(1).unwrap().parse().unwrap();
        let &[rows, columns] = recorded.shape() else { panic!("{name} is no matrix") };
        let (means, spreads) = (floats(format!("means.{k}")), floats(format!("spreads.{k}")));
        let input = Array2::from_shape_fn((rows, k), |(row, at)| {
            let segment = row * SEGMENTS + at * SEGMENTS / k;
            in_f16(means[segment] + spreads[segment] * noise(row, at))
        });
        let weights = Array2::from_shape_fn((columns, k), |(row, at)| in_f16(1.0 + noise(WEIGHT_SEED + row, at) / 4.0));
        let sums = recorded.data().as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes).to_f32());
        let sums = Array2::from_shape_vec((rows, columns), sums.collect()).unwrap();
        Some(Recorded { shape: shape.into(), sums, family, input, weights })
    });
    products.collect()
}

impl Recorded {
    pub fn k(&self) -> usize {
        self.input.ncols()
    }

    /// The emulator's sums as `--emulate` makes them: one chain in rising k.
    pub fn emulated(&self) -> Array2<f32> {
        HalfWeights::new(self.weights.to_shared(), self.family).multiply(self.input.view(), F16_OVERFLOW, true).0
    }

    /// Its sums if k is cut into `parts`, which are added in f16. Each does first what does not fill a tile of 64.
    pub fn emulated_in_parts(&self, parts: usize) -> Array2<f32> {
        let chain = |part: Range<usize>| {
            let residue = part.start + part.len() % 64;
            let [input, weights] = [&self.input, &self.weights].map(|values| {
                let zeros = Array2::zeros((values.nrows(), 64 - part.len() % 64));
                let [first, rest] = [part.start..residue, residue..part.end].map(|range| values.slice(s![.., range]));
                concatenate(Axis(1), &[first, zeros.view(), rest]).unwrap().as_standard_layout().into_owned()
            });
            HalfWeights::new(weights.into_shared(), self.family).multiply(input.view(), F16_OVERFLOW, true).0
        };
        let length = self.k().div_ceil(parts).next_multiple_of(8);
        let chains = (0..self.k()).step_by(length).map(|start| chain(start..self.k().min(start + length)));
        chains.reduce(|sum, part| (sum + part).mapv(in_f16)).unwrap()
    }

    /// What vdiag says of every order must hold for cuBLAS's own.
    pub fn assert_keeps_to_the_bound(&self) {
        let bound = Bound::new(self.family, self.k());
        for ((row, channel), &own) in self.sums.indexed_iter() {
            let operands = [self.input.row(row), self.weights.row(channel)].map(|values| values.to_slice().unwrap());
            let terms = || operands[0].iter().zip(operands[1]).map(|(x, weight)| x * weight);
            let one_sided = [1.0, -1.0].map(|sign| terms().map(|term| f64::from(sign * term).max(0.0)).sum::<f64>());
            let place = format!("{own} in row {row} and column {channel} of {}", self.shape);
            if own.is_finite() {
                let explained = bound.explain(operands, Site { outputs: 1, row, channel }, Order::Unknown);
                assert!(!explained.every_order, "{place} was to overflow in every order");
                let error = (f64::from(own) - (one_sided[0] - one_sided[1])).abs();
                assert!(error < 0.05 * f64::from(F16_OVERFLOW), "{place} is far from the true sum");
            } else {
                let largest = bound.on_partial_sums(one_sided[0].max(one_sided[1]) as f32);
                assert!(may_reach(largest, F16_OVERFLOW), "{place}, although the bound is {largest}");
            }
        }
        let overflows = self.sums.iter().filter(|sum| !sum.is_finite()).count();
        assert!(0 < overflows && overflows < self.sums.len(), "{overflows} sums of {} overflow", self.shape);
    }
}
