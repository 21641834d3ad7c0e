//! The TIFF files that the `image` crate refuses or rounds unlike Pillow: palette, grey with alpha, premultiplied alpha, CMYK, and reversed bits.

use std::io::Cursor;
use std::ops::Range;

use image::metadata::Orientation;
use image::{Rgb, RgbImage};
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{ColorType, TiffError};

use super::tiff_directory::{has_reversed_bits, palette_mark};
use super::{Alpha, Stored, damaged, from_inks};
use crate::panics::guarded;
use crate::{Error, Size};

pub(super) const FORMAT: &str = "TIFF";
pub(super) const BLACK_IS_ZERO: u8 = 1;
const PREMULTIPLIED: u16 = 1;

/// `None` for any other kind of TIFF file.
pub(super) fn decode(bytes: &[u8], handling: Alpha) -> Result<Option<Stored>, Error> {
    match palette_mark(bytes) {
        Some(mark) => decode_palette(&mut bytes.to_vec(), mark, handling),
        None => decode_as(bytes, false, handling),
    }
}

/// For the while, the file claims to be grey, so that the decoder hands over the indices.
pub(super) fn decode_palette(bytes: &mut [u8], mark: usize, handling: Alpha) -> Result<Option<Stored>, Error> {
    let palette = std::mem::replace(&mut bytes[mark], BLACK_IS_ZERO);
    let decoded = guarded(FORMAT, || decode_as(bytes, true, handling));
    bytes[mark] = palette;
    decoded
}

/// The bytes of the first picture that need [`reverse_bits`] before a decoder can read them. Most files have none.
pub(super) fn reversed_strips(bytes: &[u8]) -> Result<Vec<Range<usize>>, Error> {
    if !has_reversed_bits(bytes) {
        return Ok(Vec::new());
    }
    let strips = Decoder::new(Cursor::new(bytes)).ok().and_then(|mut decoder| chunks(&mut decoder));
    let strips = strips.ok_or(Error::Unsupported { format: FORMAT, reason: "its reversed bit order".into() })?;
    let total: usize = strips.iter().map(Range::len).sum();
    if total > bytes.len() || strips.iter().any(|strip| strip.end > bytes.len()) {
        return Err(damaged(FORMAT, "its strips do not fit in it"));
    }
    Ok(strips)
}

/// Where each strip or tile is, as the file claims.
pub(super) fn chunks(decoder: &mut Decoder<Cursor<&[u8]>>) -> Option<Vec<Range<usize>>> {
    let mut list = |tags: [Tag; 2]| tags.into_iter().find_map(|tag| decoder.get_tag_u32_vec(tag).ok());
    let starts = list([Tag::TileOffsets, Tag::StripOffsets])?;
    let lengths = list([Tag::TileByteCounts, Tag::StripByteCounts])?;
    Some(
        starts
            .into_iter()
            .zip(lengths)
            .map(|(start, length)| start as usize..start as usize + length as usize)
            .collect(),
    )
}

pub(super) fn reverse_bits(bytes: &mut [u8], strips: &[Range<usize>]) {
    strips.iter().cloned().flatten().for_each(|at| bytes[at] = bytes[at].reverse_bits());
}

fn decode_as(bytes: &[u8], has_a_palette: bool, handling: Alpha) -> Result<Option<Stored>, Error> {
    let failed = |error: TiffError| damaged(FORMAT, error);
    let Ok(mut decoder) = Decoder::new(Cursor::new(bytes)) else { return Ok(None) };
    let is_premultiplied = decoder.get_tag_u16_vec(Tag::ExtraSamples).is_ok_and(|kinds| kinds == [PREMULTIPLIED]);
    let (bits, samples) = match decoder.colortype() {
        Ok(ColorType::RGBA(8)) if is_premultiplied => (8, 4),
        Ok(ColorType::Gray(bits @ (1 | 2 | 4 | 8))) if has_a_palette => (usize::from(bits), 1),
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
            [red, green, blue, alpha] if is_premultiplied => [red, green, blue].map(|level| {
                let straight = (u32::from(level) * 255).checked_div(alpha.into()).unwrap_or(0).min(255);
                handling.flatten(straight as u8, alpha)
            }),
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
