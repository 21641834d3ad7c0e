use std::fmt;

use image::RgbImage;

/// Where Pillow, and so transformers, refuses to open an image.
pub(crate) const MAX_PIXELS: u64 = 178_956_970;

/// A width and a height, written `1350x1800`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    pub fn new(width: u32, height: u32) -> Self {
        Self { width, height }
    }

    pub fn of(image: &RgbImage) -> Self {
        Self::new(image.width(), image.height())
    }

    pub fn area(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    /// Each side passed through `f` and cut to a whole number, at least 1.
    pub fn map(self, f: impl Fn(f64) -> f64) -> Self {
        let side = |side: u32| (f(side.into()) as u32).max(1);
        Self::new(side(self.width), side(self.height))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}
