//! Sizes that come from users, and so can be refused.

use std::str::FromStr;

use crate::size::MAX_PIXELS;
use crate::{Error, Size};

impl Size {
    /// Refuses a size that is too large to hold in memory.
    pub fn within_limit(self) -> Result<Self, Error> {
        if self.area() > MAX_PIXELS { Err(Error::TooLarge(self)) } else { Ok(self) }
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
