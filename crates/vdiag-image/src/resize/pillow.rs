//! Resizing that equals Pillow's bit for bit: the same taps, fixed-point weights and order of passes.

use std::f64::consts::PI;

use image::RgbImage;
use rayon::prelude::*;

use crate::{Filter, Size};

const FRACTION_BITS: u32 = 22;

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
    let taps = taps(image.width(), width, filter);
    let mut out = RgbImage::new(width, image.height());
    out.par_chunks_mut(3 * width as usize).zip(image.par_chunks(3 * image.width() as usize)).for_each(|(out, row)| {
        for (out, taps) in out.as_chunks_mut::<3>().0.iter_mut().zip(&taps) {
            let pixels = row.as_chunks::<3>().0[taps.first..].iter().zip(&taps.weights);
            let add = |sums: [i32; 3], (pixel, weight): (&[u8; 3], &i32)| {
                std::array::from_fn(|channel| sums[channel] + i32::from(pixel[channel]) * weight)
            };
            *out = pixels.fold([0; 3], add).map(to_level);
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
        let mut sums = vec![0; stride];
        for (row, weight) in image.chunks(stride).skip(taps.first).zip(taps.weights) {
            sums.iter_mut().zip(row).for_each(|(sum, &level)| *sum += i32::from(level) * weight);
        }
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = to_level(sum));
    });
    out
}
