//! Every kernel and GEMM mode against the CPU backend, on odd shapes and with NaN and infinity among the values.

use std::ops::Range;
use std::path::Path;

use ndarray::Array2;
use vdiag_numerics::{Activation, HalfMeter, Narrow, NormKind, ProductMeter};
use vdiag_tower::{Arithmetic, Backend, Cpu};

use crate::{Cuda, Error};

const WATCH: f32 = 49_128.0;
const SPANS: [Range<usize>; 4] = [0..1, 1..17, 17..33, 33..70];

/// One comparison with the CPU backend.
#[derive(Clone, Debug)]
pub struct Trial {
    pub name: String,
    /// How the results differ, if they do.
    pub failure: Option<String>,
}

/// What a backend gave, and the share of the values' typical size by which another may differ.
struct Outcome {
    name: String,
    values: Vec<f32>,
    tolerance: f32,
}

type Ran<T> = Result<T, vdiag_tower::Error>;

/// Values from -1 to 1 that are the same everywhere.
pub(crate) fn noise(rows: usize, columns: usize, seed: u64) -> Array2<f32> {
    let mut state = seed;
    Array2::from_shape_simple_fn((rows, columns), || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    })
}

/// Noise with infinities in one row and NaN in another.
fn spoilt(rows: usize, columns: usize, seed: u64) -> Array2<f32> {
    let mut x = noise(rows, columns, seed) * 6.0;
    (x[[2, 1]], x[[2, 7]], x[[rows - 2, columns - 1]]) = (f32::INFINITY, f32::NEG_INFINITY, f32::NAN);
    x
}

impl Cuda {
    /// A GPU that has passed every trial of [`Cuda::self_test`].
    pub fn open_tested(index: usize, cublas: Option<&Path>) -> Result<Self, Error> {
        let cuda = Self::open(index, cublas)?;
        let trials = cuda.self_test()?.into_iter();
        let failed: Vec<String> = trials.filter(|trial| trial.failure.is_some()).map(|trial| trial.name).collect();
        if failed.is_empty() { Ok(cuda) } else { Err(Error::SelfTest(failed.join(", "))) }
    }

    pub fn self_test(&self) -> Result<Vec<Trial>, Error> {
        let cpu = Cpu::new(self.architecture, true);
        let compare = || {
            let (mut ours, mut truths) = (outcomes(self)?, outcomes(&cpu)?);
            // A tower's tiles are too large to try here, so they are made small.
            let [q, k, v] = &attention_inputs(self)?;
            let values = flat(self, &self.attend([q, k, v], 3, &SPANS, 600)?)?;
            ours.push(Outcome { name: "attention in tiles".into(), values, tolerance: 1e-4 });
            truths.push(attention(&cpu)?);
            Ok(ours.iter().zip(&truths).map(|(ours, truth)| ours.against(truth)).collect())
        };
        compare().map_err(Error::of_backend)
    }
}

impl Outcome {
    fn against(&self, truth: &Self) -> Trial {
        let finite = || truth.values.iter().filter(|value| value.is_finite()).map(|&value| f64::from(value));
        let typical = (finite().map(|value| value * value).sum::<f64>() / finite().count().max(1) as f64).sqrt() as f32;
        let agree = |ours: f32, truth: f32| match truth.is_finite() {
            true => (ours - truth).abs() <= self.tolerance * typical.max(truth.abs()),
            false => ours == truth || (ours.is_nan() && truth.is_nan()),
        };
        let mut pairs = self.values.iter().zip(&truth.values).enumerate();
        let failure = match pairs.find(|(_, (ours, truth))| !agree(**ours, **truth)) {
            _ if self.values.len() != truth.values.len() => {
                Some("it has another number of values than the CPU's".into())
            }
            first => first.map(|(index, (ours, truth))| format!("value {index} is {ours:e}, and {truth:e} on the CPU")),
        };
        Trial { name: self.name.clone(), failure }
    }
}

fn flat<B: Backend>(backend: &B, x: &B::Tensor) -> Ran<Vec<f32>> {
    Ok(backend.download(x)?.into_iter().collect())
}

fn outcomes<B: Backend>(backend: &B) -> Ran<Vec<Outcome>> {
    Ok([kernels(backend)?, products(backend)?, overflows(backend)?].into_iter().flatten().collect())
}

fn kernels<B: Backend>(backend: &B) -> Ran<Vec<Outcome>> {
    let mut all = Vec::new();
    let mut note =
        |name: &str, tolerance: f32, values: Vec<f32>| all.push(Outcome { name: name.into(), values, tolerance });
    let (rows, width) = (37, 1100);
    let [x, y, row] = [spoilt(rows, width, 1), noise(rows, width, 2), noise(1, width, 3)].map(|x| backend.upload(x));
    let (x, y, row) = (x?, y?, row?);

    note("add", 0.0, flat(backend, &backend.add(x.clone(), &row)?)?);
    note("multiply", 0.0, flat(backend, &backend.multiply(x.clone(), &y)?)?);
    note("clamp", 0.0, flat(backend, &backend.clamp(x.clone(), 2.5)?)?);
    note("regroup", 0.0, flat(backend, &backend.regroup(&x, &[36, 2, 2, 0, 35, 17], 3)?)?);
    // Each exponent with ties, near-ties and both signs.
    let edges = Array2::from_shape_fn((512, 8), |(high, low)| {
        f32::from_bits((high as u32) << 23 | [0, 0xFFF, 0x1000, 0x3000, 0x8000, 0x1_8000, 0x7F_EFFF, 0x7F_F000][low])
    });
    for format in [Narrow::F16, Narrow::Bf16, Narrow::Tf32] {
        note(
            &format!("rounding to {format:?}"),
            0.0,
            flat(backend, &backend.round(backend.upload(edges.clone())?, format)?)?,
        );
    }
    for activation in [Activation::Gelu, Activation::GeluTanh, Activation::QuickGelu, Activation::Silu] {
        note(&format!("{activation:?}"), 1e-5, flat(backend, &backend.activate(x.clone(), activation)?)?);
    }
    for kind in [NormKind::Layer, NormKind::Rms] {
        note(&format!("{kind:?} norm"), 1e-5, flat(backend, &backend.normalise(&x, kind, &row, 1e-2)?)?);
    }
    let angles = noise(rows, 10, 4) * 3.0;
    note(
        "RoPE",
        1e-6,
        flat(backend, &backend.rotate(x.clone(), &backend.upload(angles.cos())?, &backend.upload(angles.sin())?)?)?,
    );

    for (name, x) in [("peaks", &y), ("peaks with NaN", &x)] {
        let peaks = backend.peaks(x)?;
        let counts = [peaks.non_finite as f32, peaks.at.0 as f32, peaks.at.1 as f32];
        note(name, 0.0, [&peaks.by_row[..], &peaks.by_column, &counts].concat());
    }
    let shifted = backend.add(y.clone(), &row)?;
    note("relative error", 1e-5, [&shifted, &x, &y].iter().map(|x| backend.relative_error(x, &y)).collect::<Ran<_>>()?);
    Ok(all)
}

fn attention_inputs<B: Backend>(backend: &B) -> Ran<[B::Tensor; 3]> {
    let mut k = noise(70, 60, 6) * 2.0;
    k[[20, 45]] = f32::NAN;
    Ok([backend.upload(noise(70, 60, 5) * 2.0)?, backend.upload(k)?, backend.upload(noise(70, 60, 7))?])
}

fn attention<B: Backend>(backend: &B) -> Ran<Outcome> {
    let values = flat(backend, &backend.attention(attention_inputs(backend)?.each_ref(), 3, &SPANS)?)?;
    Ok(Outcome { name: "attention".into(), values, tolerance: 1e-4 })
}

fn products<B: Backend>(backend: &B) -> Ran<Vec<Outcome>> {
    let mut x = noise(45, 172, 8);
    x[[3, 100]] = f32::NAN;
    let (x, weights) = (backend.upload(x)?, backend.upload_weights(noise(70, 172, 9))?);
    let mut all = vec![attention(backend)?];
    // TF32 would fail the f32 trial. cuBLAS may run tf32 wider than asked, and f16 in another order.
    let modes = [
        (Arithmetic::F32, 3e-5),
        (Arithmetic::Tf32, 5e-3),
        (Arithmetic::Bf16, 2e-4),
        (Arithmetic::F16Acc32, 2e-4),
        (Arithmetic::F16, 3e-2),
    ];
    for (arithmetic, tolerance) in modes {
        let values = flat(backend, &backend.matmul(&x, &weights, arithmetic, WATCH)?.0)?;
        all.push(Outcome { name: format!("{} GEMM", arithmetic.name()), values, tolerance });
    }
    let (mixed, _) = backend.attention_in_f16(attention_inputs(backend)?.each_ref(), 3, &SPANS, WATCH)?;
    all.push(Outcome { name: "f16 attention".into(), values: flat(backend, &mixed)?, tolerance: 5e-2 });
    Ok(all)
}

/// Only overflows that every summation order has.
fn overflows<B: Backend>(backend: &B) -> Ran<Vec<Outcome>> {
    let mut all = Vec::new();
    let mut note = |name: &str, meter: HalfMeter| {
        let at = meter.overflow.iter().flat_map(|at| [at.cause as usize, at.row, at.channel, at.outputs as usize]);
        let sizes = meter.overflow.iter().map(|overflow| overflow.size).chain([meter.bound]);
        all.push(Outcome {
            name: format!("{name}: place"),
            values: at.map(|number| number as f32).collect(),
            tolerance: 0.0,
        });
        all.push(Outcome { name: format!("{name}: size"), values: sizes.collect(), tolerance: 1e-3 });
    };
    for (name, input, weight) in
        [("f16 bound", 200.0, 300.0), ("f16 output", 300.0, 400.0), ("f16 input", 7e4, 1.0), ("f16 weight", 1.0, 7e4)]
    {
        let (mut x, mut weights) = (noise(45, 172, 10), noise(70, 172, 11));
        (x[[40, 9]], weights[[33, 9]]) = (input, weight);
        let (x, weights) = (backend.upload(x)?, backend.upload_weights(weights)?);
        note(&format!("{name}, judged"), backend.judge_in_f16(&x, &weights, WATCH)?);
        backend.matmul(&x, &weights, Arithmetic::F16, WATCH)?.1.into_iter().for_each(|meter| note(name, meter));
    }
    let (mut q, mut k) = (noise(70, 60, 12), noise(70, 60, 13));
    (q[[30, 25]], k[[19, 25]]) = (300.0, 400.0);
    let [q, k] = [backend.upload(q)?, backend.upload(k)?];
    let (_, [ProductMeter { half, .. }, _]) = backend.attention_in_f16([&q, &k, &k], 3, &SPANS, WATCH)?;
    note("f16 scores", half);
    Ok(all)
}
