//! Resizing that equals Pillow's bit for bit: the same taps, fixed-point weights and order of passes.

use std::f64::consts::PI;

use image::RgbImage;
use rayon::prelude::*;
use vdiag_numerics::vectorised;

use crate::{Filter, Size};

const FRACTION_BITS: u32 = 22;
/// So many rows are resized across at once. They share their taps, so their pixels can fill a vector.
const BAND: usize = 16;

impl Filter {
    fn support(self) -> f64 {
        match self {
            Self::Nearest | Self::Box => 0.5,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
            _ => 1.0,
        }
    }

    fn weight(self, offset: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        let x = offset.abs();
        match self {
            Self::Nearest | Self::Box if offset > -0.5 && offset <= 0.5 => 1.0,
            Self::Bilinear if x < 1.0 => 1.0 - x,
            Self::Hamming if x == 0.0 => 1.0,
            // Pillow's two constants are single precision.
            Self::Hamming if x < 1.0 => sinc(x) * (f64::from(0.54f32) + f64::from(0.46f32) * (x * PI).cos()),
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Lanczos if (-3.0..3.0).contains(&offset) => sinc(offset) * sinc(offset / 3.0),
            _ => 0.0,
        }
    }
}

/// The source pixels that make one new pixel: the first of them, and a weight for each.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

fn taps(from: u32, to: u32, filter: Filter) -> Vec<Taps> {
    let scale = f64::from(from as f32) / f64::from(to);
    if filter == Filter::Nearest {
        // The position is a running sum, whose rounding decides ties.
        let positions = std::iter::successors(Some(scale * 0.5), |position| Some(position + scale));
        let copy = |at: f64| Taps { first: (at as usize).min(from as usize - 1), weights: vec![1 << FRACTION_BITS] };
        return positions.take(to as usize).map(copy).collect();
    }
    // When shrinking, the filter widens to cover every source pixel.
    let (reach, squeeze) = (filter.support() * scale.max(1.0), 1.0 / scale.max(1.0));
    let around = |centre: f64| {
        let (first, end) = ((centre - reach + 0.5) as usize, ((centre + reach + 0.5) as usize).min(from as usize));
        let weights: Vec<f64> = (first..end).map(|at| filter.weight((at as f64 - centre + 0.5) * squeeze)).collect();
        let total: f64 = weights.iter().sum();
        let fixed = |weight: &f64| (weight / total * f64::from(1 << FRACTION_BITS) + 0.5f64.copysign(*weight)) as i32;
        Taps { first, weights: weights.iter().map(fixed).collect() }
    };
    (0..to).map(|index| around((f64::from(index) + 0.5) * scale)).collect()
}

#[inline(always)]
fn to_level(sum: i32) -> u8 {
    ((sum + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS).clamp(0, 255) as u8
}

pub(super) fn resize(image: &RgbImage, size: Size, filter: Filter) -> RgbImage {
    // Each pass rounds to 8 bits, so the order shows. Pillow turns it round for very tall images.
    if u64::from(image.height()) > 100 * u64::from(image.width()) && size.height < image.height() {
        resize_across(&resize_down(image, size.height, filter), size.width, filter)
    } else {
        resize_down(&resize_across(image, size.width, filter), size.height, filter)
    }
}

fn resize_across(image: &RgbImage, width: u32, filter: Filter) -> RgbImage {
    if width == image.width() {
        return image.clone();
    }
    let (taps, from, to) = (taps(image.width(), width, filter), image.width() as usize, width as usize);
    let mut out = RgbImage::new(width, image.height());
    out.par_chunks_mut(BAND * 3 * to).zip(image.par_chunks(BAND * 3 * from)).for_each(|(out, rows)| {
        let mut columns = vec![[[0; 3]; BAND]; from];
        for (row, pixels) in rows.as_chunks().0.chunks(from).enumerate() {
            columns.iter_mut().zip(pixels).for_each(|(column, &pixel)| column[row] = pixel);
        }
        let mut resized = vec![[[0; 3]; BAND]; to];
        vectorised(
            #[inline(always)]
            || {
                for (out, taps) in resized.iter_mut().zip(&taps) {
                    let lines = columns[taps.first..].iter().map(|column| column.as_flattened());
                    mix(lines, &taps.weights, &mut [0; 3 * BAND], out.as_flattened_mut());
                }
            },
        );
        for (row, pixels) in out.as_chunks_mut().0.chunks_mut(to).enumerate() {
            pixels.iter_mut().zip(&resized).for_each(|(pixel, column)| *pixel = column[row]);
        }
    });
    out
}

fn resize_down(image: &RgbImage, height: u32, filter: Filter) -> RgbImage {
    if height == image.height() {
        return image.clone();
    }
    let stride = 3 * image.width() as usize;
    let mut out = RgbImage::new(image.width(), height);
    out.par_chunks_mut(stride).zip(taps(image.height(), height, filter)).for_each(|(out, taps)| {
        vectorised(
            #[inline(always)]
            || mix(image.chunks(stride).skip(taps.first), &taps.weights, &mut vec![0; stride], out),
        );
    });
    out
}

/// The weighted sum of `lines`. `sums` are zeros, one for each level of `out`.
#[inline(always)]
fn mix<'a>(lines: impl Iterator<Item = &'a [u8]>, weights: &[i32], sums: &mut [i32], out: &mut [u8]) {
    for (line, weight) in lines.zip(weights) {
        for (sum, &level) in sums.iter_mut().zip(line) {
            *sum += i32::from(level) * weight;
        }
    }
    for (out, &sum) in out.iter_mut().zip(&*sums) {
        *out = to_level(sum);
    }
}
