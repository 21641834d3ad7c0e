//! Each engine's resize filters. They are written out here because their bits must match.

mod go;
mod mtmd;
mod pillow;

use image::RgbImage;
use serde::Deserialize;

use crate::Size;

/// Pillow's filters, in the order of its numbers for them, and then those of other programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Filter {
    Nearest,
    Lanczos,
    Bilinear,
    Bicubic,
    Box,
    Hamming,
    /// llama.cpp's until August 2026. It has no antialiasing.
    MtmdBilinear,
    /// Likewise.
    MtmdBicubic,
    /// That of Go's `x/image/draw`.
    GoBilinear,
    /// Its bicubic filter.
    GoCatmullRom,
}

impl Filter {
    /// The filter that Pillow, and so a preprocessor's `resample` key, means by `number`.
    pub fn from_pillow(number: usize) -> Option<Self> {
        [Self::Nearest, Self::Lanczos, Self::Bilinear, Self::Bicubic, Self::Box, Self::Hamming].get(number).copied()
    }
}

/// Stretches `image` to `size`. Neither may be empty.
pub fn resize(image: &RgbImage, size: Size, filter: Filter) -> RgbImage {
    match filter {
        _ if size == Size::of(image) => image.clone(),
        Filter::MtmdBilinear => mtmd::bilinear(image, size),
        Filter::MtmdBicubic => mtmd::bicubic(image, size),
        Filter::GoBilinear => go::resize(image, size, go::BILINEAR),
        Filter::GoCatmullRom => go::resize(image, size, go::CATMULL_ROM),
        _ => pillow::resize(image, size, filter),
    }
}
