//! JPEG decoders differ by a few levels, enough to move a peak. This one follows libjpeg-turbo, as Pillow does.

use image::RgbImage;
use image::metadata::Orientation;
use libjpeg_turbo_rs::{ColorSpace, Decoder, JpegError, PixelFormat};

use super::{Stored, damaged, from_inks};
use crate::{Error, Size};

const FORMAT: &str = "JPEG";

pub(super) fn decode(bytes: &[u8]) -> Result<Stored, Error> {
    let failed = |error: JpegError| match error {
        JpegError::Unsupported(reason) => Error::Unsupported { format: FORMAT, reason },
        other => damaged(FORMAT, other),
    };
    let mut decoder = Decoder::new(bytes).map_err(failed)?;
    let size = Size::new(decoder.output_width() as u32, decoder.output_height() as u32).within_limit()?;
    if !has_end_marker(bytes) {
        return Err(damaged(FORMAT, "its data stops early"));
    }
    let inks = matches!(decoder.jpeg_color_space(), ColorSpace::Cmyk | ColorSpace::Ycck);
    decoder.set_output_format(if inks { PixelFormat::Cmyk } else { PixelFormat::Rgb });
    let mut samples = decoder.decode_image().map_err(failed)?.into_vec();
    if inks {
        // Files store the inks inverted.
        samples = samples.as_chunks().0.iter().flat_map(|pixel| from_inks(pixel.map(|ink| 255 - ink))).collect();
    }
    let image =
        RgbImage::from_raw(size.width, size.height, samples).ok_or_else(|| damaged(FORMAT, "rows are missing"))?;
    Ok((image, decoder.exif_orientation().and_then(Orientation::from_exif)))
}

/// Without this check, a cut file could decode with a grey lower part.
fn has_end_marker(bytes: &[u8]) -> bool {
    let mut at = 2;
    while let Some(&[first, marker]) = bytes.get(at..at + 2) {
        at += match (first, marker) {
            (0xFF, 0xD9) => return true,
            // A segment is skipped whole, since it may hold a thumbnail with an end marker of its own.
            (0xFF, 0xC0..=0xCF | 0xDA..=0xFE) => match bytes.get(at + 2..at + 4) {
                Some(&[high, low]) => 2 + usize::from(u16::from_be_bytes([high, low])),
                _ => return false,
            },
            _ => 1,
        };
    }
    false
}
