//! The bilinear filter of Go's `x/image/draw`, which Ollama's own engine uses.
//!
//! It averages as Pillow's does, but stays in f64 between the passes and ends by cutting 16 bits to 8.

use image::RgbImage;
use rayon::prelude::*;

use crate::Size;

/// The source pixels that make one new pixel, each with its weight, and the inverse of the weights' total.
fn taps(from: u32, to: u32) -> Vec<(Vec<(usize, f64)>, f64)> {
    let scale = f64::from(from) / f64::from(to);
    let reach = scale.max(1.0);
    let around = |centre: f64| {
        let sources = (centre - reach).floor() as usize..((centre + reach).ceil() as usize).min(from as usize);
        let weighted = sources.map(|at| (at, 1.0 - ((centre - at as f64) * (1.0 / reach)).abs()));
        let weights: Vec<(usize, f64)> = weighted.filter(|&(_, weight)| weight > 0.0).collect();
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        (weights, 1.0 / total)
    };
    (0..to).map(|index| around((f64::from(index) + 0.5) * scale - 0.5)).collect()
}

pub(super) fn bilinear(image: &RgbImage, size: Size) -> RgbImage {
    const FULL: f64 = 65_535.0;
    let (across, stride) = (taps(image.width(), size.width), 3 * size.width as usize);
    let mut out = RgbImage::new(size.width, size.height);
    out.par_chunks_mut(stride).zip(taps(image.height(), size.height)).for_each(|(out, (rows, row_share))| {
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
