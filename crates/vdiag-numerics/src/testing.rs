//! Helpers that this crate's tests share.

use ndarray::Array2;
use proptest::test_runner::{Config, RngSeed};

use crate::CoreGeneration;

pub(crate) const FAMILIES: [CoreGeneration; 3] =
    [CoreGeneration::Volta, CoreGeneration::Ampere, CoreGeneration::Hopper];

/// Equal bits, or both NaN.
pub(crate) fn same_bits(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

/// Repeatable values between −1 and 1.
pub(crate) fn noise(rows: usize, columns: usize, seed: u64) -> Array2<f32> {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    Array2::from_shape_simple_fn((rows, columns), || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    })
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(65_504), failure_persistence: None, ..Config::default() }
}

pub(crate) fn with_threads<R: Send>(threads: usize, work: impl FnOnce() -> R + Send) -> R {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}
