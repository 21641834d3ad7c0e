use std::fmt;
use std::str::FromStr;

use image::RgbImage;

use crate::Error;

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

    /// Refuses a size that is too large to hold in memory.
    pub fn within_limit(self) -> Result<Self, Error> {
        if self.area() > MAX_PIXELS { Err(Error::TooLarge(self)) } else { Ok(self) }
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

impl FromStr for Size {
    type Err = Error;

    /// Reads `1350x1800`, or one number for a square.
    fn from_str(text: &str) -> Result<Self, Error> {
        let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
        match (width.trim().parse(), height.trim().parse()) {
            (Ok(width @ 1..), Ok(height @ 1..)) => Ok(Self::new(width, height)),
            _ => Err(Error::NotASize(text.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_as_people_type_them() {
        for text in ["30x20", "30X20", "30 × 20"] {
            assert_eq!(text.parse::<Size>().unwrap(), Size::new(30, 20));
        }
        assert_eq!("512".parse::<Size>().unwrap(), Size::new(512, 512));
        for text in ["", "0x5", "5x", "-3x4", "1x2x3", "99999999999x1"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
