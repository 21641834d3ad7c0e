//! The images that are sent.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use vdiag_image::{Error, Filter, ImageFile, RgbImage, Size, encode, resize};

pub(crate) struct Picture {
    /// Its file, or how it is drawn.
    pub(crate) label: String,
    pub(crate) file: ImageFile,
    pub(crate) sha256: String,
    pub(crate) size: Size,
    /// Kept only for good images, which are copied again and again.
    pixels: OnceLock<RgbImage>,
}

impl Picture {
    /// What does not decode is refused: bytes that are no image crash some servers, and prove nothing.
    pub(crate) fn read(label: &str, path: &Path) -> Result<Self, Error> {
        Self::of(label, ImageFile::read(path)?)
    }

    pub(crate) fn of(label: &str, file: ImageFile) -> Result<Self, Error> {
        Ok(Self::new(label, Size::of(&file.decode()?), file))
    }

    pub(crate) fn drawn(label: &str, pixels: &RgbImage) -> Result<Self, Error> {
        Ok(Self::new(label, Size::of(pixels), ImageFile::from_bytes(png(pixels)?)?))
    }

    /// The good image where none is given.
    pub(crate) fn red_circle() -> Result<Self, Error> {
        let inside = |x: u32, y: u32| x.abs_diff(224).pow(2) + y.abs_diff(224).pow(2) < 128 * 128;
        Self::drawn(
            "a red circle",
            &RgbImage::from_fn(448, 448, |x, y| if inside(x, y) { [220, 30, 30] } else { [255; 3] }.into()),
        )
    }

    fn new(label: &str, size: Size, file: ImageFile) -> Self {
        Self { label: label.into(), sha256: file.sha256(), file, size, pixels: OnceLock::new() }
    }

    /// A copy that no cache has seen, under this one's name and hash.
    pub(crate) fn fresh(&self) -> Result<Self, Error> {
        let file = ImageFile::from_bytes(self.fresh_copy(u64::MAX)?)?;
        Ok(Self { sha256: self.sha256.clone(), ..Self::new(&self.label, self.size, file) })
    }

    /// A PNG that no cache has seen, shrunk if need be to at most `most_pixels`.
    ///
    /// Caches key on bytes or on pixels, so the lowest bits of the first pixels are made random.
    pub(crate) fn fresh_copy(&self, most_pixels: u64) -> Result<Vec<u8>, Error> {
        const SMALLEST_SIDE: f64 = 32.0;
        if self.pixels.get().is_none() {
            let _ = self.pixels.set(self.file.decode()?);
        }
        let shrink = (most_pixels as f64 / self.size.area() as f64).sqrt().min(1.0);
        let size = self.size.map(|side| (side * shrink).max(SMALLEST_SIDE.min(side)));
        let mut copy = resize(self.pixels.get().expect("they were set above"), size, Filter::Bicubic);
        let random = RandomState::new().hash_one(());
        copy.iter_mut().take(64).enumerate().for_each(|(bit, level)| *level ^= (random >> bit) as u8 & 1);
        png(&copy)
    }
}

fn png(pixels: &RgbImage) -> Result<Vec<u8>, Error> {
    encode(pixels, Path::new("image.png"))
}

/// A small JPEG, in base64.
pub(crate) fn preview(pixels: &RgbImage) -> Result<String, Error> {
    Ok(BASE64_STANDARD.encode(vdiag_image::preview(pixels)?))
}
