//! The filters of Go's `x/image/draw`, which Ollama's own engine uses.
//!
//! They average as Pillow's do, but stay in f64 between the passes and end by cutting 16 bits to 8.

use image::RgbImage;
use rayon::prelude::*;

use crate::Size;

/// How far a filter reaches, and its weight at a distance within that.
#[derive(Clone, Copy)]
pub(super) struct Kernel(f64, fn(f64) -> f64);

pub(super) const BILINEAR: Kernel = Kernel(1.0, |t| 1.0 - t);
pub(super) const CATMULL_ROM: Kernel =
    Kernel(2.0, |t| if t < 1.0 { (1.5 * t - 2.5) * t * t + 1.0 } else { ((-0.5 * t + 2.5) * t - 4.0) * t + 2.0 });

/// The source pixels that make one new pixel, each with its weight, and the inverse of the weights' total.
fn taps(from: u32, to: u32, Kernel(support, weight): Kernel) -> Vec<(Vec<(usize, f64)>, f64)> {
    let scale = f64::from(from) / f64::from(to);
    let (reach, narrowing) = (support * scale.max(1.0), 1.0 / scale.max(1.0));
    let around = |centre: f64| {
        let sources = (centre - reach).floor() as usize..((centre + reach).ceil() as usize).min(from as usize);
        let distances = sources.map(|at| (at, ((centre - at as f64) * narrowing).abs()));
        let weights: Vec<_> = distances.filter(|&(_, t)| t < support).map(|(at, t)| (at, weight(t))).collect();
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        (weights, 1.0 / total)
    };
    (0..to).map(|index| around((f64::from(index) + 0.5) * scale - 0.5)).collect()
}

pub(super) fn resize(image: &RgbImage, size: Size, kernel: Kernel) -> RgbImage {
    const FULL: f64 = 65_535.0;
    let (across, stride) = (taps(image.width(), size.width, kernel), 3 * size.width as usize);
    let mut out = RgbImage::new(size.width, size.height);
    out.par_chunks_mut(stride).zip(taps(image.height(), size.height, kernel)).for_each(|(out, (rows, row_share))| {
        for (index, out) in out.iter_mut().enumerate() {
            let (columns, column_share) = &across[index / 3];
            let wide = |x: usize, y: usize| f64::from(image.get_pixel(x as u32, y as u32)[index % 3]) * 257.0;
            let row = |y: usize| columns.iter().map(|&(x, weight)| wide(x, y) * weight).sum::<f64>();
            let sum: f64 = rows.iter().map(|&(y, weight)| row(y) * (column_share / FULL) * weight).sum();
            *out = ((FULL * (sum * row_share) + 0.5) as u16 >> 8) as u8;
        }
    });
    out
}
