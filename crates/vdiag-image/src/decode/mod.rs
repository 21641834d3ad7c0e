//! From a file to 8-bit RGB.

mod jpeg;
mod orientation;
mod tiff;

use std::fs::File;
use std::io::{Cursor, ErrorKind, Read};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, RgbImage};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::size::MAX_PIXELS;
use crate::{Error, Size};

/// The most that an image within the pixel limit needs: four channels of 16 bits.
const MAX_BYTES: u64 = 8 * MAX_PIXELS;

/// The bytes of an image file. Its format is told by its content, never by its name.
#[derive(Clone)]
pub struct ImageFile {
    bytes: Vec<u8>,
    format: ImageFormat,
    format_name: &'static str,
}

/// What becomes of transparency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Alpha {
    OverWhite,
    OverBlack,
    /// Whatever colour a transparent pixel hides is shown.
    Dropped,
}

/// Where engines differ in reading a file. The default is what transformers does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decoding {
    pub(crate) alpha: Alpha,
    /// Whether the image is turned as its EXIF data says.
    pub(crate) upright: bool,
}

impl Default for Decoding {
    fn default() -> Self {
        Self { alpha: Alpha::OverWhite, upright: true }
    }
}

impl Alpha {
    fn flatten(self, level: u8, alpha: u8) -> u8 {
        match self {
            Self::OverWhite => blend(level, 255, alpha),
            Self::OverBlack => blend(level, 0, alpha),
            Self::Dropped => level,
        }
    }
}

/// Pixels as they are stored, and how to turn them.
type Stored = (RgbImage, Option<Orientation>);

impl ImageFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        if path.is_dir() {
            return Err(Error::NotAnImage("a folder"));
        }
        let mut file = File::open(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::Missing,
            _ => Error::Unreadable(error),
        })?;
        // The start is enough to refuse a huge file of another kind.
        let mut bytes = Vec::new();
        file.by_ref().take(512).read_to_end(&mut bytes).map_err(Error::Unreadable)?;
        let (format, format_name) = recognise(&bytes)?;
        if file.metadata().is_ok_and(|about| about.len() > MAX_BYTES) {
            return Err(Error::Unreadable(std::io::Error::other(format!("it is over the limit of {MAX_BYTES} bytes"))));
        }
        file.take(MAX_BYTES).read_to_end(&mut bytes).map_err(Error::Unreadable)?;
        Ok(Self { bytes, format, format_name })
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        let (format, format_name) = recognise(&bytes[..bytes.len().min(512)])?;
        Ok(Self { bytes, format, format_name })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn sha256(&self) -> String {
        hex::encode(Sha256::digest(&self.bytes))
    }

    /// The first frame, turned as its EXIF data says and laid over white where it is transparent.
    pub fn decode(&self) -> Result<RgbImage, Error> {
        self.decode_with(Decoding::default())
    }

    /// The first frame.
    pub fn decode_with(&self, Decoding { alpha, upright }: Decoding) -> Result<RgbImage, Error> {
        let special = match self.format {
            ImageFormat::Jpeg => Some(jpeg::decode(&self.bytes)?),
            ImageFormat::Tiff => tiff::decode(&self.bytes, alpha)?,
            _ => None,
        };
        let (image, orientation) = special.map_or_else(|| self.decode_common(alpha), Ok)?;
        if image.is_empty() {
            return Err(damaged(self.format_name, "it has no pixels"));
        }
        let mut image = DynamicImage::from(image);
        let orientation = orientation.or_else(|| orientation::elsewhere(&self.bytes)).filter(|_| upright);
        image.apply_orientation(orientation.unwrap_or(Orientation::NoTransforms));
        Ok(image.into_rgb8())
    }

    fn decode_common(&self, alpha: Alpha) -> Result<Stored, Error> {
        let failed = |error: ImageError| match error {
            ImageError::Unsupported(error) => {
                Error::Unsupported { format: self.format_name, reason: error.to_string() }
            }
            other => damaged(self.format_name, other),
        };
        let mut reader = ImageReader::with_format(Cursor::new(&self.bytes), self.format);
        let mut limits = Limits::default();
        limits.max_alloc = Some(2 * MAX_BYTES);
        reader.limits(limits);
        let mut decoder = reader.into_decoder().map_err(failed)?;
        let (width, height) = decoder.dimensions();
        Size::new(width, height).within_limit()?;
        // Broken EXIF data is no reason to refuse good pixels.
        let has_exif = self.format == ImageFormat::Tiff || decoder.exif_metadata().is_ok_and(|exif| exif.is_some());
        let orientation = decoder.orientation().ok().filter(|_| has_exif);
        Ok((to_rgb(DynamicImage::from_decoder(decoder).map_err(failed)?, alpha), orientation))
    }
}

fn damaged(format: &'static str, reason: impl ToString) -> Error {
    Error::Damaged { format, reason: reason.to_string() }
}

fn recognise(start: &[u8]) -> Result<(ImageFormat, &'static str), Error> {
    let name = |format| match format {
        ImageFormat::Png => Some("PNG"),
        ImageFormat::Jpeg => Some("JPEG"),
        ImageFormat::WebP => Some("WebP"),
        ImageFormat::Gif => Some("GIF"),
        ImageFormat::Bmp => Some("BMP"),
        ImageFormat::Tiff => Some("TIFF"),
        _ => None,
    };
    let big_tiff = (start.starts_with(b"II+\0") || start.starts_with(b"MM\0+")).then_some(ImageFormat::Tiff);
    let known = image::guess_format(start).ok().or(big_tiff).and_then(|format| Some((format, name(format)?)));
    known.ok_or_else(|| Error::NotAnImage(describe_other(start)))
}

fn describe_other(start: &[u8]) -> &'static str {
    let text = String::from_utf8_lossy(start).to_lowercase();
    match start.get(4..12) {
        _ if start.is_empty() => "an empty file",
        Some(b"ftypavif" | b"ftypavis") => "an AVIF image",
        Some(b"ftypheic" | b"ftypheix" | b"ftyphevc" | b"ftypmif1" | b"ftypmsf1") => "a HEIC image",
        _ if text.starts_with("%pdf") => "a PDF document",
        _ if text.starts_with("version https://git-lfs") => "a Git LFS pointer (run `git lfs pull`)",
        _ if text.contains("<html") || text.contains("<!doctype html") => "a web page",
        _ if text.contains("<svg") => "an SVG drawing",
        _ => "not an image of a known format",
    }
}

fn to_rgb(image: DynamicImage, handling: Alpha) -> RgbImage {
    let (width, height, color) = (image.width(), image.height(), image.color());
    let samples: Vec<u8> = if color.bytes_per_pixel() == 2 * color.channel_count() {
        image.into_rgba16().iter().map(|sample| (sample >> 8) as u8).collect()
    } else if color.has_alpha() {
        image.into_rgba8().into_raw()
    } else {
        return image.into_rgb8();
    };
    let pixels = samples.as_chunks::<4>().0.iter();
    let opaque = pixels.flat_map(|&[r, g, b, alpha]| [r, g, b].map(|level| handling.flatten(level, alpha)));
    RgbImage::from_raw(width, height, opaque.collect()).expect("there are three samples for each pixel")
}

/// `front` over `back` with `alpha` out of 255, to the nearest level.
fn blend(front: u8, back: u8, alpha: u8) -> u8 {
    let (front, back, alpha) = (u32::from(front), u32::from(back), u32::from(alpha));
    ((front * alpha + back * (255 - alpha) + 127) / 255) as u8
}

/// Pillow's plain conversion, which uses no colour profile.
fn from_inks([cyan, magenta, yellow, black]: [u8; 4]) -> [u8; 3] {
    [cyan, magenta, yellow].map(|ink| blend(0, 255 - ink, black))
}
