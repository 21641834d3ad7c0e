//! The filters of llama.cpp's `mtmd` library until August 2026. They sample the source and do not average it.

use image::RgbImage;

use crate::Size;

/// The level of one channel, with the edges repeated outwards.
fn level(image: &RgbImage, x: i64, y: i64, channel: usize) -> f32 {
    let inside = |at: i64, side: u32| at.clamp(0, i64::from(side) - 1) as u32;
    f32::from(image.get_pixel(inside(x, image.width()), inside(y, image.height()))[channel])
}

/// The pixel at or before a position, and how far past it the position is.
fn split(position: f32) -> (i64, f32) {
    (position as i64, position.fract())
}

/// The corners of both images are aligned, and the result is cut to a level, not rounded.
pub(super) fn bilinear(image: &RgbImage, size: Size) -> RgbImage {
    let stride = |from: u32, to: u32| if to > 1 { (from - 1) as f32 / (to - 1) as f32 } else { 0.0 };
    let (across, down) = (stride(image.width(), size.width), stride(image.height(), size.height));
    let between = |from: f32, to: f32, share: f32| from + (to - from) * share;
    RgbImage::from_fn(size.width, size.height, |x, y| {
        let ((left, right_share), (top, lower_share)) = (split(x as f32 * across), split(y as f32 * down));
        let blended = |channel: usize| {
            let row = |y| between(level(image, left, y, channel), level(image, left + 1, y, channel), right_share);
            between(row(top), row(top + 1), lower_share) as u8
        };
        [0, 1, 2].map(blended).into()
    })
}

/// Lagrange's cubic through four pixels on each axis, with the top left corners aligned.
pub(super) fn bicubic(image: &RgbImage, size: Size) -> RgbImage {
    let (across, down) = (image.width() as f32 / size.width as f32, image.height() as f32 / size.height as f32);
    RgbImage::from_fn(size.width, size.height, |x, y| {
        let ((left, past_left), (top, past_top)) = (split(x as f32 * across), split(y as f32 * down));
        let fitted = |channel: usize| {
            let row = |y| cubic([-1, 0, 1, 2].map(|step| level(image, left + step, y, channel)), past_left);
            cubic([-1, 0, 1, 2].map(|step| row(top + step)), past_top).round() as u8
        };
        [0, 1, 2].map(fitted).into()
    })
}

/// The cubic through `values` at -1, 0, 1 and 2, taken at `t`. Its coefficients are worked out in f64.
fn cubic(values: [f32; 4], t: f32) -> f32 {
    let [before, _, next, after] = values.map(|value| f64::from(value - values[1]));
    let linear = (-1.0 / 3.0 * before + next - 1.0 / 6.0 * after) as f32;
    let square = (0.5 * before + 0.5 * next) as f32;
    let cube = (-1.0 / 6.0 * before - 0.5 * next + 1.0 / 6.0 * after) as f32;
    values[1] + linear * t + square * t * t + cube * t * t * t
}
