//! The TIFF files that the `image` crate refuses or rounds unlike Pillow: palette, grey with alpha, and CMYK.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{Rgb, RgbImage};
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{ColorType, TiffError};

use super::{Alpha, Stored, damaged, from_inks};
use crate::{Error, Size};

const FORMAT: &str = "TIFF";

/// `None` for any other kind of TIFF file.
pub(super) fn decode(bytes: &[u8], handling: Alpha) -> Result<Option<Stored>, Error> {
    let failed = |error: TiffError| damaged(FORMAT, error);
    let relabelled = palette_as_grey(bytes);
    let Ok(mut decoder) = Decoder::new(Cursor::new(relabelled.as_deref().unwrap_or(bytes))) else { return Ok(None) };
    let (bits, samples) = match decoder.colortype() {
        Ok(ColorType::Gray(bits @ (1 | 2 | 4 | 8))) if relabelled.is_some() => (usize::from(bits), 1),
        Ok(ColorType::Multiband { bit_depth: 8, num_samples: 2 }) => (8, 2),
        Ok(ColorType::CMYK(8)) => (8, 4),
        _ => return Ok(None),
    };
    let (width, height) = decoder.dimensions().map_err(failed)?;
    Size::new(width, height).within_limit()?;
    let orientation = decoder.get_tag_unsigned(Tag::Orientation).ok().and_then(Orientation::from_exif);
    let palette = if samples == 1 { decoder.get_tag_u16_vec(Tag::ColorMap).map_err(failed)? } else { Vec::new() };
    let DecodingResult::U8(data) = decoder.with_limits(Limits::unlimited()).read_image().map_err(failed)? else {
        return Ok(None);
    };
    let stride = (width as usize * samples * bits).div_ceil(8);
    if data.len() != stride * height as usize || (samples == 1 && palette.len() != 3 << bits) {
        return Ok(None);
    }

    let pixel = |x: u32, y: u32| {
        let bit = x as usize * samples * bits;
        Rgb(match data[y as usize * stride + bit / 8..][..samples] {
            [cyan, magenta, yellow, black] => from_inks([cyan, magenta, yellow, black]),
            [grey, alpha] => [handling.flatten(grey, alpha); 3],
            ref packed => {
                let index = usize::from(packed[0] << (bit % 8) >> (8 - bits));
                [0, 1, 2].map(|channel| (palette[(channel << bits) + index] >> 8) as u8)
            }
        })
    };
    Ok(Some((RgbImage::from_fn(width, height, pixel), orientation)))
}

/// A copy of a palette file that claims to be grey, so that the decoder hands over the indices.
fn palette_as_grey(bytes: &[u8]) -> Option<Vec<u8>> {
    const PHOTOMETRIC_TAG: usize = 262;
    const PALETTE: usize = 3;
    const BLACK_IS_ZERO: u8 = 1;
    let little_endian = bytes.starts_with(b"II");
    let number = |at: usize, length: usize| {
        let digits = bytes.get(at..at.checked_add(length)?)?.iter().map(|&byte| usize::from(byte));
        let append = |number: usize, digit: usize| number << 8 | digit;
        Some(if little_endian { digits.rev().fold(0, append) } else { digits.fold(0, append) })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|index| directory + 2 + 12 * index);
    let value = entries.find(|&entry| number(entry, 2) == Some(PHOTOMETRIC_TAG))? + 8;
    (number(value, 2)? == PALETTE).then(|| {
        let mut copy = bytes.to_vec();
        copy[value + usize::from(!little_endian)] = BLACK_IS_ZERO;
        copy
    })
}
