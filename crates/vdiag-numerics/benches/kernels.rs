//! Times the kernels and the `gemm` crate's f32 product in turn: `cargo bench -p vdiag-numerics --features bench`.

use std::hint::black_box;
use std::time::Instant;

use ndarray::{ArcArray2, Array2};
use vdiag_numerics::{CoreGeneration, F16_MAX, HalfWeights, Narrow, attention, kernel_name, matmul, rounded};

const ROWS: usize = 2048;
const K: usize = 1280;
const COLUMNS: usize = 1280;
const ROUNDS: usize = 9;

/// Its name, its count of operations, and one run of it.
type Kernel<'a> = (String, usize, Box<dyn FnMut() + 'a>);

/// Bell-shaped and of mixed sign, as activations and weights are. The exact kernel's speed depends on the values.
fn noise(rows: usize, columns: usize, spread: f32) -> Array2<f32> {
    let mut state = rows as u64;
    let mut uniform = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    Array2::from_shape_simple_fn((rows, columns), || spread * (uniform() + uniform() + uniform()))
}

#[allow(unsafe_code)]
fn by_the_gemm_crate(x: &Array2<f32>, w: &ArcArray2<f32>, out: &mut Array2<f32>) {
    let (out, x, w, threads) = (out.as_mut_ptr(), x.as_ptr(), w.as_ptr(), gemm::Parallelism::Rayon(0));
    let (k, columns) = (K as isize, COLUMNS as isize);
    // SAFETY: all three are row-major, with the shapes that the constants give.
    unsafe {
        gemm::gemm(ROWS, COLUMNS, K, out, 1, columns, false, x, 1, k, w, k, 1, 1.0, 1.0, false, false, false, threads)
    }
}

fn main() {
    let (x, w) = (&noise(ROWS, K, 1.0), &rounded(noise(COLUMNS, K, 0.03).view(), Narrow::Bf16).into_shared());
    let (mut out, product) = (Array2::zeros((ROWS, COLUMNS)), 2 * ROWS * K * COLUMNS);
    let mut kernels: Vec<Kernel> = vec![
        ("f32, the gemm crate".into(), product, Box::new(move || by_the_gemm_crate(x, w, black_box(&mut out)))),
        ("f32".into(), product, Box::new(|| drop(black_box(matmul(x.view(), w.view()))))),
    ];
    for family in [CoreGeneration::Volta, CoreGeneration::Ampere, CoreGeneration::Hopper] {
        for (name, exact) in [("block-rounded", false), ("exact", true)] {
            let work = move || drop(black_box(HalfWeights::new(w.clone(), family).multiply(x.view(), F16_MAX, exact)));
            kernels.push((format!("f16 {name}, {family:?}"), product, Box::new(work)));
        }
    }
    let attend = || drop(black_box(attention(x.view(), x.view(), x.view(), 16, std::slice::from_ref(&(0..ROWS)))));
    kernels.push(("attention".into(), 4 * ROWS * ROWS * K, Box::new(attend)));

    // A word on the command line picks kernels. The first stays, since the others are set against it.
    let word = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    kernels.retain(|(name, ..)| name.contains(&word) || name.contains("gemm crate"));
    let mut rates = vec![Vec::new(); kernels.len()];
    for _ in 0..ROUNDS {
        for ((_, operations, work), rates) in kernels.iter_mut().zip(&mut rates) {
            let start = Instant::now();
            work();
            rates.push(*operations as f64 / start.elapsed().as_secs_f64() / 1e9);
        }
    }
    rates.iter_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    let threads = rayon::current_num_threads();
    println!(
        "{ROWS} x {K} x {COLUMNS}, {} kernels, {threads} threads, packing included, medians of {ROUNDS}",
        kernel_name()
    );
    for ((name, ..), own) in kernels.iter().zip(&rates) {
        let (rate, limit) = (own[ROUNDS / 2], rates[0][ROUNDS / 2]);
        println!("{name:<28} {rate:6.1} GFLOP/s  {:5.2} x the gemm crate's time", limit / rate);
    }
}
