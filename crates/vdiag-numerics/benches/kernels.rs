//! Times the GEMM kernels against the `gemm` crate's f32 product, in one run: `cargo bench -p vdiag-numerics`.

use std::hint::black_box;
use std::time::Instant;

use ndarray::Array2;
use vdiag_numerics::{F16_MAX, Family, HalfWeights, attention, kernel_name, matmul};

const ROWS: usize = 2048;
const K: usize = 1280;
const COLUMNS: usize = 1280;

fn wave(rows: usize, columns: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns), |(i, j)| ((i * 31 + j * j) as f32).sin())
}

fn median_seconds<R>(work: impl Fn() -> R) -> f64 {
    let time = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64()
    };
    let mut times: Vec<f64> = (0..9).map(time).collect();
    times.sort_by(f64::total_cmp);
    times[4]
}

fn main() {
    let (x, w) = (wave(ROWS, K), wave(COLUMNS, K).into_shared());
    let operations = 2.0 * (ROWS * K * COLUMNS) as f64;
    let f32_seconds = median_seconds(|| matmul(x.view(), w.view()));
    let show = |name: &str, seconds: f64| {
        println!("{name:<28} {:6.1} GFLOP/s  {:5.2} x f32", operations / seconds / 1e9, seconds / f32_seconds);
    };

    println!(
        "{ROWS} x {K} x {COLUMNS}, {} kernels, {} threads, packing included",
        kernel_name(),
        rayon::current_num_threads()
    );
    show("f32", f32_seconds);
    for family in [Family::Volta, Family::Ampere, Family::Hopper] {
        for (name, exact) in [("block-rounded", false), ("exact", true)] {
            let product = || HalfWeights::new(w.clone(), family).multiply(x.view(), F16_MAX, exact);
            show(&format!("f16 {name}, {family:?}"), median_seconds(product));
        }
    }
    let seconds = median_seconds(|| attention(x.view(), x.view(), x.view(), 16, std::slice::from_ref(&(0..ROWS))));
    show("attention, per operation", seconds * operations / (4 * ROWS * ROWS * K) as f64);
}
