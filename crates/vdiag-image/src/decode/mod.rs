//! From a file to 8-bit RGB.

mod jpeg;
mod orientation;
mod tiff;
mod tiff_directory;
mod tiff_tiles;

use std::fs::File;
use std::io::{Cursor, ErrorKind, Read};
use std::path::Path;

use image::codecs::gif::GifDecoder;
use image::codecs::png::PngDecoder;
use image::codecs::webp::WebPDecoder;
use image::metadata::Orientation;
use image::{AnimationDecoder, DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, RgbImage};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::panics::{guarded, survived};
use crate::size::MAX_PIXELS;
use crate::{Error, Size, other_formats};

/// The most that an image within the pixel limit needs: four channels of 16 bits.
const MAX_BYTES: u64 = 8 * MAX_PIXELS;
/// So many bytes tell a format.
const START: u64 = 1024;

/// The bytes of an image file. Its format is told by its content, never by its name.
#[derive(Clone)]
pub struct ImageFile {
    bytes: Vec<u8>,
    format: ImageFormat,
    format_name: &'static str,
    /// Set if it is a page of a PDF that vdiag rendered.
    pub(crate) dpi: Option<f32>,
}

/// What becomes of transparency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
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
        Self::from_bytes(read_if(path, |start| recognise(start).map(drop))?)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        let (format, format_name) = recognise(&bytes)?;
        Ok(Self { bytes, format, format_name, dpi: None })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn sha256(&self) -> String {
        hex::encode(Sha256::digest(&self.bytes))
    }

    /// As its header says, before any turning. `None` if only decoding can tell.
    pub fn stored_size(&self) -> Option<Size> {
        let reader = ImageReader::with_format(Cursor::new(&self.bytes), self.format);
        let (width, height) = survived(|| reader.into_dimensions())?.ok()?;
        Some(Size::new(width, height))
    }

    /// The resolution at which vdiag rendered it, if it is a page of a PDF.
    pub fn dpi(&self) -> Option<f32> {
        self.dpi
    }

    /// Whether it has more frames than the one that is decoded.
    pub fn is_an_animation(&self) -> bool {
        let bytes = Cursor::new(&self.bytes);
        let is_animated = || match self.format {
            ImageFormat::Gif => GifDecoder::new(bytes).is_ok_and(|gif| gif.into_frames().nth(1).is_some()),
            ImageFormat::Png => PngDecoder::new(bytes).and_then(|png| png.is_apng()).unwrap_or(false),
            ImageFormat::WebP => WebPDecoder::new(bytes).is_ok_and(|webp| webp.has_animation()),
            _ => false,
        };
        survived(is_animated) == Some(true)
    }

    /// Where each of the first `most` pages of a TIFF file is described. Any other file has none.
    pub(crate) fn tiff_pages(&self, most: usize) -> Vec<usize> {
        if self.format == ImageFormat::Tiff { tiff_directory::pages(&self.bytes, most) } else { Vec::new() }
    }

    /// One of [`ImageFile::tiff_pages`]. It changes the bytes, since a copy for each page would take too long.
    pub(crate) fn decode_tiff_page(&mut self, directory: usize) -> Result<RgbImage, Error> {
        tiff_directory::put_first(&mut self.bytes, directory);
        let strips = guarded(self.format_name, || tiff::reversed_strips(&self.bytes))?;
        tiff::reverse_bits(&mut self.bytes, &strips);
        let page = guarded(self.format_name, || self.decode_first_tiff_page());
        tiff::reverse_bits(&mut self.bytes, &strips);
        page
    }

    fn decode_first_tiff_page(&mut self) -> Result<RgbImage, Error> {
        if let Some(plain) = tiff_tiles::in_one_strip(&self.bytes)? {
            return Self::from_bytes(plain)?.decode_first_tiff_page();
        }
        let alpha = Decoding::default().alpha;
        let special = match tiff_directory::palette_mark(&self.bytes) {
            Some(mark) => tiff::decode_palette(&mut self.bytes, mark, alpha)?,
            None => tiff::decode(&self.bytes, alpha)?,
        };
        let (image, orientation) = special.map_or_else(|| self.decode_common(alpha), Ok)?;
        self.turned(image, orientation)
    }

    /// The first frame, turned as its EXIF data says and laid over white where it is transparent.
    pub fn decode(&self) -> Result<RgbImage, Error> {
        self.decode_with(Decoding::default())
    }

    /// The first frame.
    pub fn decode_with(&self, decoding: Decoding) -> Result<RgbImage, Error> {
        guarded(self.format_name, || {
            let strips =
                if self.format == ImageFormat::Tiff { tiff::reversed_strips(&self.bytes)? } else { Vec::new() };
            if strips.is_empty() {
                return self.decode_as_stored(decoding);
            }
            let mut copy = self.clone();
            tiff::reverse_bits(&mut copy.bytes, &strips);
            copy.decode_as_stored(decoding)
        })
    }

    fn decode_as_stored(&self, Decoding { alpha, upright }: Decoding) -> Result<RgbImage, Error> {
        let special = match self.format {
            ImageFormat::Jpeg => Some(jpeg::decode(&self.bytes)?),
            ImageFormat::Tiff => match tiff_tiles::in_one_strip(&self.bytes)? {
                Some(plain) => return Self::from_bytes(plain)?.decode_as_stored(Decoding { alpha, upright }),
                None => tiff::decode(&self.bytes, alpha)?,
            },
            _ => None,
        };
        let (image, orientation) = special.map_or_else(|| self.decode_common(alpha), Ok)?;
        self.turned(image, orientation.or_else(|| orientation::elsewhere(&self.bytes)).filter(|_| upright))
    }

    fn turned(&self, image: RgbImage, orientation: Option<Orientation>) -> Result<RgbImage, Error> {
        if image.is_empty() {
            return Err(damaged(self.format_name, "it has no pixels"));
        }
        let mut image = DynamicImage::from(image);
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

/// The whole file, if its start `is_wanted`. That is enough to refuse a huge file of another kind.
pub(crate) fn read_if(path: &Path, is_wanted: impl Fn(&[u8]) -> Result<(), Error>) -> Result<Vec<u8>, Error> {
    if path.is_dir() {
        return Err(Error::NotAnImage(other_formats::FOLDER));
    }
    let mut file = File::open(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::Missing,
        _ => Error::Unreadable(error),
    })?;
    let mut bytes = Vec::new();
    file.by_ref().take(START).read_to_end(&mut bytes).map_err(Error::Unreadable)?;
    is_wanted(&bytes)?;
    if file.metadata().is_ok_and(|about| about.len() > MAX_BYTES) {
        return Err(Error::Unreadable(std::io::Error::other(format!("it is over the limit of {MAX_BYTES} bytes"))));
    }
    file.take(MAX_BYTES).read_to_end(&mut bytes).map_err(Error::Unreadable)?;
    Ok(bytes)
}

fn damaged(format: &'static str, reason: impl ToString) -> Error {
    Error::Damaged { format, reason: reason.to_string() }
}

pub(crate) fn recognise(bytes: &[u8]) -> Result<(ImageFormat, &'static str), Error> {
    let start = &bytes[..bytes.len().min(START as usize)];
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
    known.ok_or_else(|| Error::NotAnImage(other_formats::describe(start)))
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
