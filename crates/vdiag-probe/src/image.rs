//! The images that are sent.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use vdiag_image::{Error, Filter, ImageFile, RgbImage, Size, encode, lettering, resize};

/// An image file in a request. Clones share its bytes.
#[derive(Clone)]
pub struct ChatImage {
    /// Its path, or how it is drawn.
    pub label: String,
    pub sha256: String,
    pub size: Size,
    /// Sent in place of the bytes, to a server that takes URLs.
    pub url: Option<String>,
    /// Whether vdiag made its pixels, which then may show no text.
    pub is_drawn: bool,
    pub(crate) bytes: Arc<[u8]>,
}

impl ChatImage {
    /// The label of the usual good image.
    pub const RED_CIRCLE: &str = "a red circle";

    /// A file that does not decode is refused: bytes that are no image crash some servers, and prove nothing.
    pub fn new(label: &str, file: &ImageFile) -> Result<Self, Error> {
        Ok(Self::with_size(label, file, Size::of(&file.decode()?)))
    }

    /// `pixels` as a PNG.
    pub fn drawn(label: &str, pixels: &RgbImage) -> Result<Self, Error> {
        let file = ImageFile::from_bytes(encode(pixels, Path::new("image.png"))?)?;
        Ok(Self { is_drawn: true, ..Self::with_size(label, &file, Size::of(pixels)) })
    }

    /// An image that vdiag passes on as it is spelt, and never fetches or decodes. It has no bytes and no size.
    pub(crate) fn passed_on(label: &str, spelling: &str) -> Self {
        Self {
            label: label.into(),
            sha256: hex::encode(Sha256::digest(spelling)),
            size: Size::new(0, 0),
            url: Some(spelling.into()),
            is_drawn: false,
            bytes: [].into(),
        }
    }

    /// False for an image that a captured request has only as a URL, or in a format that vdiag does not read.
    pub fn has_pixels(&self) -> bool {
        !self.bytes.is_empty()
    }

    pub(crate) fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }

    /// As OpenAI's API takes it.
    pub(crate) fn as_url(&self) -> String {
        // What was captured for Ollama is bare base64.
        self.url
            .clone()
            .filter(|url| url.contains(':'))
            .unwrap_or_else(|| format!("data:{};base64,{}", media_type(&self.bytes), self.base64()))
    }

    fn with_size(label: &str, file: &ImageFile, size: Size) -> Self {
        Self {
            label: label.into(),
            sha256: file.sha256(),
            size,
            url: None,
            is_drawn: false,
            bytes: file.bytes().into(),
        }
    }

    /// The good image where none is given.
    pub fn red_circle() -> Result<Self, Error> {
        let is_inside = |x: u32, y: u32| x.abs_diff(224).pow(2) + y.abs_diff(224).pow(2) < 128 * 128;
        let pixels = RgbImage::from_fn(448, 448, |x, y| if is_inside(x, y) { [220, 30, 30] } else { [255; 3] }.into());
        Self::drawn(Self::RED_CIRCLE, &pixels)
    }

    /// The good image for an OCR model, which rightly says nothing about a shape.
    pub fn line_of_text() -> Result<Self, Error> {
        let mut pixels = RgbImage::from_pixel(448, 448, [255; 3].into());
        lettering::write(&mut pixels, "well done", 0.5);
        // It has text, so an empty reply to it is a fault.
        Ok(Self { is_drawn: false, ..Self::drawn("a line of text", &pixels)? })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn file(&self) -> Result<ImageFile, Error> {
        ImageFile::from_bytes(self.bytes.to_vec())
    }

    /// A PNG that no cache has seen, under this one's label and hash, and shrunk if need be to `most_pixels`.
    ///
    /// Caches key on bytes or on pixels, so the lowest bits of the first pixels are made random.
    pub fn fresh_copy(&self, most_pixels: u64) -> Result<Self, Error> {
        const SMALLEST_SIDE: f64 = 32.0;
        let shrink = (most_pixels as f64 / self.size.area() as f64).sqrt().min(1.0);
        let size = self.size.map(|side| (side * shrink).max(SMALLEST_SIDE.min(side)));
        let mut copy = resize(&self.file()?.decode()?, size, Filter::Bicubic);
        let random = RandomState::new().hash_one(());
        for (bit, level) in copy.iter_mut().take(64).enumerate() {
            *level ^= (random >> bit) as u8 & 1;
        }
        Ok(Self { sha256: self.sha256.clone(), is_drawn: self.is_drawn, ..Self::drawn(&self.label, &copy)? })
    }
}

pub(crate) fn media_type(image: &[u8]) -> &'static str {
    match image {
        [0xFF, 0xD8, ..] => "image/jpeg",
        [b'R', b'I', b'F', b'F', ..] => "image/webp",
        [b'G', b'I', b'F', ..] => "image/gif",
        [b'B', b'M', ..] => "image/bmp",
        [b'I', b'I', ..] | [b'M', b'M', ..] => "image/tiff",
        _ => "image/png",
    }
}
