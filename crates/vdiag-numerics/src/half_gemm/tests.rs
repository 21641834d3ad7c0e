use ndarray::{Array2, array};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::Cause;
use crate::testing::{FAMILIES, noise, same_bits, seeded, with_threads};

const WATCH: f32 = 0.75 * 65_504.0;

fn bits(x: f32) -> u32 {
    f16::from_f32(x).to_bits().into()
}

fn value(bits: u32) -> f32 {
    f16::from_bits(bits as u16).to_f32()
}

/// One chain on the scalar reference: its result and its largest partial sum.
fn chain(family: CoreGeneration, terms: &[(f32, f32)]) -> (f32, f32) {
    let core = TensorCore::half(family);
    let (mut sum, mut peak) = (0, 0.0);
    for block in terms.chunks(core.block) {
        let (a, b): (Vec<u32>, Vec<u32>) = block.iter().map(|&(a, b)| (bits(a), bits(b))).unzip();
        sum = core.dot(&a, &b, sum);
        peak = max_abs(peak, value(sum));
    }
    (value(sum), peak)
}

fn terms(x: &Array2<f32>, w: &Array2<f32>, (row, column): (usize, usize)) -> Vec<(f32, f32)> {
    x.row(row).iter().copied().zip(w.row(column).iter().copied()).collect()
}

fn on_each_isa(w: &Array2<f32>, family: CoreGeneration) -> impl Iterator<Item = HalfWeights> {
    Isa::available().map(move |isa| HalfWeights { isa, ..HalfWeights::new(w.to_shared(), family) })
}

/// f16 values whose exponent fields lie in `fields`, with zeros and full or empty fractions among them.
fn halves(fields: std::ops::Range<u32>) -> BoxedStrategy<f32> {
    let fraction = prop_oneof![4 => 0..1024u32, 1 => Just(0), 1 => Just(1023)];
    let number = (0..2u32, fields, fraction).prop_map(|(sign, field, rest)| value(sign << 15 | field << 10 | rest));
    prop_oneof![9 => number, 1 => Just(0.0)].boxed()
}

fn any_kind_of_values() -> impl Strategy<Value = BoxedStrategy<f32>> + Clone {
    let special = select(vec![f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 70_000.0, -65_520.0]);
    select(vec![
        halves(0..3),
        halves(0..16),
        halves(13..17),
        halves(19..23),
        halves(0..31),
        (-300f32..300.0).boxed(),
        prop_oneof![100 => halves(12..25), 1 => special].boxed(),
    ])
}

fn operands(
    kinds: impl Strategy<Value = BoxedStrategy<f32>> + Clone,
) -> impl Strategy<Value = (Array2<f32>, Array2<f32>)> {
    let matrix =
        |values, rows, k| vec(values, rows * k).prop_map(move |v| Array2::from_shape_vec((rows, k), v).unwrap());
    (kinds.clone(), kinds, 1..9usize, 1..40usize, 1..150usize)
        .prop_flat_map(move |(xs, ws, m, n, k)| (matrix(xs, m, k), matrix(ws, n, k)))
}

/// Sums that land on both sides of the ceiling.
fn operands_near_the_ceiling() -> impl Strategy<Value = (Array2<f32>, Array2<f32>)> {
    operands(select(vec![halves(17..22), halves(19..22), (0f32..60.0).boxed(), (-20f32..90.0).boxed()]))
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn the_exact_kernels_equal_the_scalar_model((x, w) in operands(any_kind_of_values()), family in select(&FAMILIES[..])) {
        let want = Array2::from_shape_fn((x.nrows(), w.nrows()), |at| chain(family, &terms(&x, &w, at)));
        for weights in on_each_isa(&w, family) {
            let (got, meter) = weights.multiply(x.view(), WATCH, true);
            for (at, &got) in got.indexed_iter() {
                prop_assert!(same_bits(got, want[at].0), "{:?} at {at:?}: {got:e} is not {:e}", weights.isa, want[at].0);
            }
            prop_assert!(same_bits(meter.partial_max.unwrap(), want.iter().map(|w| w.1).fold(0.0, max_abs)));
        }
    }

    #[test]
    fn the_block_rounding_kernels_equal_their_loop((x, w) in operands(select(vec![halves(0..16), halves(10..22)])), family in select(&FAMILIES[..])) {
        let round = |x: f32| value(bits(x));
        let obvious = |at| terms(&x, &w, at).chunks(TensorCore::half(family).block).fold((0.0, 0.0), |(sum, peak), block| {
            let sum = round(block.iter().fold(sum, |sum, &(a, b)| sum + a * b));
            (sum + 0.0, max_abs(peak, sum))
        });
        let want = Array2::from_shape_fn((x.nrows(), w.nrows()), obvious);
        for weights in on_each_isa(&w, family) {
            let mut got = Array2::zeros(want.dim());
            let peak = weights.accumulate(x.view(), |_| Rounding::PerBlock, 0.0, got.view_mut());
            prop_assert!(got.iter().zip(&want).all(|(&got, want)| same_bits(got, want.0)));
            prop_assert_eq!(peak, want.iter().map(|w| w.1).fold(0.0, max_abs));
        }
    }

    #[test]
    fn screening_misses_no_overflow((x, w) in prop_oneof![operands_near_the_ceiling(), operands(any_kind_of_values())], family in select(&FAMILIES[..])) {
        let weights = HalfWeights::new(w.to_shared(), family);
        let (exact, exact_meter) = weights.multiply(x.view(), WATCH, true);
        let (screened, screened_meter) = weights.multiply(x.view(), WATCH, false);
        prop_assert!(exact.iter().zip(&screened).all(|(&a, &b)| (a.is_finite() && b.is_finite()) || same_bits(a, b)));
        let judged = weights.judge(x.view(), WATCH);
        let summary = |meter: &HalfMeter| meter.overflow.as_ref().map(|o| (o.cause, o.outputs, o.row, o.channel));
        prop_assert_eq!(summary(&screened_meter), summary(&exact_meter));
        prop_assert_eq!(summary(&judged), summary(&exact_meter));
        let partial_max = exact_meter.partial_max.unwrap();
        prop_assert!(judged.partial_max.map_or(partial_max < WATCH, |peak| same_bits(peak, partial_max)));
    }

    #[test]
    fn the_bound_holds_in_any_order_and_split(
        (x, w) in prop_oneof![3 => operands_near_the_ceiling(), 1 => operands(select(vec![halves(0..8), halves(0..16)]))],
        family in select(&FAMILIES[..]),
        parts in 1..=32usize,
        watch in select(vec![0.0, f32::INFINITY]),
    ) {
        let bounds = HalfWeights::new(w.to_shared(), family).row_bounds(x.view(), watch);
        for (row, column) in ndarray::indices((x.nrows(), w.nrows())) {
            let given = terms(&x, &w, (row, column));
            // Sorting puts all products of one sign first, which is the worst order.
            let mut rising = given.clone();
            rising.sort_by(|a, b| (a.0 * a.1).total_cmp(&(b.0 * b.1)));
            let falling = rising.iter().rev().copied().collect();
            for order in [given, rising, falling] {
                let (mut sum, mut peak) = (0.0, 0.0);
                for part in order.chunks(order.len().div_ceil(parts)) {
                    let (result, part_peak) = chain(family, part);
                    sum = value(bits(sum + result));
                    peak = max_abs(peak, max_abs(part_peak, sum));
                }
                prop_assert!(peak <= bounds[row] || bounds[row] >= F16_OVERFLOW, "{peak} passes {}", bounds[row]);
            }
        }
    }
}

#[test]
fn the_bound_covers_roundings_that_all_go_up() {
    // Each block adds just over half a step, so the f16 sum climbs almost twice as fast as the true one.
    let mut x = Array2::zeros((1, 8 * 1025));
    x.iter_mut().step_by(8).for_each(|x| *x = 16.5);
    x[[0, 0]] = 32_768.0;
    let (out, meter) =
        HalfWeights::new(ArcArray2::ones(x.dim()), CoreGeneration::Ampere).multiply(x.view(), WATCH, false);
    assert!(x.sum() < 50_000.0 && meter.may_overflow());
    assert_eq!((out[[0, 0]], meter.overflow.unwrap().cause), (f32::INFINITY, Cause::PartialSum));
}

#[test]
fn sums_at_and_beside_a_tie_are_exact() {
    // Each sum is half a step of its first term, plus scraps so small that alignment and f32 cut them differently.
    let (scraps, signs) = (noise(48, 16, 1), noise(48, 16, 2));
    let x = Array2::from_shape_fn((48, 32), |(row, k)| match k {
        0 => 1024.0 + row as f32,
        16 => 0.5,
        17.. => value(bits(scraps[[row, k - 16]] * 0.02)),
        _ => 0.0,
    });
    let w = Array2::from_shape_fn((48, 32), |(column, k)| {
        if k > 16 { value(bits(signs[[column, k - 16]] * 0.5f32.powi(column as i32 % 8 + 3))) } else { 1.0 }
    });
    for family in FAMILIES {
        for weights in on_each_isa(&w, family) {
            let (exact, rounded) =
                (weights.multiply(x.view(), WATCH, true).0, weights.multiply(x.view(), WATCH, false).0);
            assert!(exact.indexed_iter().all(|(at, &got)| same_bits(got, chain(family, &terms(&x, &w, at)).0)));
            assert_ne!(exact, rounded, "these inputs must tell the two kernels apart");
        }
    }
}

#[test]
fn a_block_that_needs_33_bits_is_exact() {
    let x = bits(2.0 - 1.0 / 1024.0);
    for family in FAMILIES {
        assert_eq!(fast_dot(family, &[x; 16], &[x; 16], bits(1.5)), 0x5417);
        assert_eq!(fast_dot(family, &[x | 0x8000; 16], &[x; 16], bits(-1.5)), 0xD417);
    }
}

#[test]
fn overflows_are_explained() {
    let explain = |first: f32, second: f32, weight: f32| {
        let mut x = Array2::zeros((3, 16));
        (x[[2, 1]], x[[2, 9]]) = (first, second);
        let w = array![[0.0], [weight]].broadcast((2, 16)).unwrap().as_standard_layout().to_shared();
        let overflow = HalfWeights::new(w, CoreGeneration::Ampere).judge(x.view(), WATCH).overflow?;
        Some((overflow.cause, overflow.row, overflow.channel, overflow.size, overflow.every_order))
    };
    assert_eq!(explain(300.0, 300.0, 100.0), None);
    assert_eq!(explain(700.0, -600.0, 100.0), Some((Cause::PartialSum, 2, 1, 70_000.0, false)));
    assert_eq!(explain(330.0, 330.0, 100.0), Some((Cause::Output, 2, 1, 66_000.0, false)));
    assert_eq!(explain(400.0, 400.0, -100.0), Some((Cause::Output, 2, 1, 80_000.0, true)));
    assert_eq!(explain(1.0, -70_000.0, 1e-3), Some((Cause::Input, 2, 9, 70_000.0, true)));
    assert_eq!(explain(1e-3, 0.0, 70_000.0), Some((Cause::Weight, 2, 1, 70_000.0, true)));
    assert_eq!(explain(f32::INFINITY, 0.0, 1.0), None, "an inherited infinity is not this GEMM's overflow");
}

#[test]
fn many_tasks_give_the_same_bits_on_any_number_of_threads() {
    let (mut x, w) = (noise(203, 300, 1), noise(70, 300, 2));
    x.slice_mut(ndarray::s![..;3, ..]).mapv_inplace(|x| x * 5000.0);
    let run = |threads| {
        with_threads(threads, || {
            HalfWeights::new(w.to_shared(), CoreGeneration::Ampere).multiply(x.view(), WATCH, false)
        })
    };
    let (out, meter) = run(1);
    assert_eq!(meter.exact_rows, 68);
    for (row, column) in ndarray::indices(out.dim()).into_iter().filter(|at| at.0 % 3 == 0) {
        assert!(same_bits(out[[row, column]], chain(CoreGeneration::Ampere, &terms(&x, &w, (row, column))).0));
    }
    assert!([5, 64].into_iter().all(|threads| run(threads) == (out.clone(), meter.clone())));
}
