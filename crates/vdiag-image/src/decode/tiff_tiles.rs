//! Rewrites a TIFF picture that is cut into tiles, or has a plane for each colour, as one uncompressed strip.
//!
//! The `tiff` crate refuses or panics on many such files, but it reads strips well. A plane's tiles, one below the
//! other, are the strips of a narrow picture.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::ops::Range;

use tiff::decoder::{Decoder, Limits};
use tiff::tags::Tag;

use super::tiff::{BLACK_IS_ZERO, FORMAT, chunks};
use super::{MAX_BYTES, damaged};
use crate::{Error, Size};

const JPEG: u32 = 7;
const PLANAR: u32 = 2;
/// What a sample means, as opposed to how it is packed.
const MEANING: [Tag; 7] = [
    Tag::BitsPerSample,
    Tag::SamplesPerPixel,
    Tag::SampleFormat,
    Tag::PhotometricInterpretation,
    Tag::ExtraSamples,
    Tag::ColorMap,
    Tag::Orientation,
];

/// The directory of a picture in strips, by the numbers of its tags.
#[derive(Clone, Default)]
struct Directory(BTreeMap<u16, Vec<u32>>);

impl Directory {
    fn set(&mut self, tag: Tag, values: impl Into<Vec<u32>>) {
        self.0.insert(tag.to_u16(), values.into());
    }

    /// A whole file, in which each of `strips` has `rows` rows.
    fn file(mut self, size: Size, rows: u32, strips: &[&[u8]], is_little_endian: bool) -> Vec<u8> {
        let bytes_of = |number: u32, width: usize| match is_little_endian {
            true => number.to_le_bytes()[..width].to_vec(),
            false => number.to_be_bytes()[4 - width..].to_vec(),
        };
        let mut file = if is_little_endian { b"II*\0....".to_vec() } else { b"MM\0*....".to_vec() };
        let mut starts = Vec::new();
        for strip in strips {
            starts.push(file.len() as u32);
            file.extend(*strip);
        }
        self.set(Tag::StripOffsets, starts);
        self.set(Tag::StripByteCounts, Vec::from_iter(strips.iter().map(|strip| strip.len() as u32)));
        self.set(Tag::ImageWidth, [size.width]);
        self.set(Tag::ImageLength, [size.height]);
        self.set(Tag::RowsPerStrip, [rows]);

        let mut entries = bytes_of(self.0.len() as u32, 2);
        for (&tag, values) in &self.0 {
            let (kind, width) = match values.iter().all(|&value| value <= u16::MAX.into()) {
                _ if tag == Tag::JPEGTables.to_u16() => (7, 1),
                true => (3, 2),
                false => (4, 4),
            };
            let mut field = Vec::from_iter(values.iter().flat_map(|&value| bytes_of(value, width)));
            if field.len() > 4 {
                let place = bytes_of(file.len() as u32, 4);
                file.extend(std::mem::replace(&mut field, place));
            }
            field.resize(4, 0);
            entries
                .extend([bytes_of(tag.into(), 2), bytes_of(kind, 2), bytes_of(values.len() as u32, 4), field].concat());
        }
        file.splice(4..8, bytes_of(file.len() as u32, 4));
        file.extend(entries.into_iter().chain([0; 4]));
        file
    }
}

/// How the first picture of a file is cut up.
struct Layout {
    size: Size,
    /// Planes that are in strips have tiles as wide as the picture.
    tile: Size,
    is_tiled: bool,
    planes: usize,
    /// Of one pixel in one plane.
    bits: usize,
    meaning: Directory,
    /// What the decoder needs to unpack one plane and leave its samples as they are.
    packing: Directory,
    chunks: Vec<Range<usize>>,
}

impl Layout {
    /// `None` for a picture in plain strips, and for one that only the usual decoder can judge.
    fn of(bytes: &[u8]) -> Option<Self> {
        let mut decoder = Decoder::new(Cursor::new(bytes)).ok()?;
        let (width, height) = decoder.dimensions().ok()?;
        let mut list =
            |tag: Tag| decoder.find_tag_unsigned_vec::<u32>(tag).ok().flatten().filter(|list| !list.is_empty());
        let mut directory =
            |tags: &[Tag]| Directory(tags.iter().filter_map(|&tag| Some((tag.to_u16(), list(tag)?))).collect());
        let (meaning, mut packing) =
            (directory(&MEANING), directory(&[&MEANING[..3], &[Tag::Compression, Tag::Predictor]].concat()));
        let mut number = |tag: Tag| list(tag).map(|list| list[0]);
        let (samples, bits) = (number(Tag::SamplesPerPixel).unwrap_or(1), number(Tag::BitsPerSample).unwrap_or(1));
        let planes = if number(Tag::PlanarConfiguration) == Some(PLANAR) { samples } else { 1 };
        let tile = number(Tag::TileWidth).zip(number(Tag::TileLength));
        // A JPEG's colours need its own decoder, which reads such tiles well.
        if planes == 1 && (tile.is_none() || number(Tag::Compression) == Some(JPEG)) {
            return None;
        }
        // As grey, no sample is converted or dropped.
        packing.set(Tag::PhotometricInterpretation, [BLACK_IS_ZERO.into()]);
        if samples == planes {
            packing.0.values_mut().for_each(|values| values.truncate(1));
            packing.set(Tag::SamplesPerPixel, [1]);
        }
        let (across, down) = tile.unwrap_or((width, number(Tag::RowsPerStrip).unwrap_or(height).min(height)));
        if let Ok(tables) = decoder.get_tag_u8_vec(Tag::JPEGTables) {
            packing.set(Tag::JPEGTables, Vec::from_iter(tables.into_iter().map(u32::from)));
        }
        Some(Self {
            size: Size::new(width, height),
            tile: Size::new(across, down),
            is_tiled: tile.is_some(),
            planes: planes as usize,
            bits: samples.checked_div(planes)? as usize * bits as usize,
            meaning,
            packing,
            chunks: chunks(&mut decoder)?,
        })
    }

    fn row_bytes(&self, pixels: u32) -> usize {
        (pixels as usize * self.bits).div_ceil(8)
    }

    /// The rows of each tile of one plane in turn, in this machine's byte order.
    fn unpack(&self, bytes: &[u8], chunks: &[Range<usize>]) -> Result<Vec<u8>, Error> {
        let strips: Option<Vec<&[u8]>> = chunks.iter().map(|chunk| bytes.get(chunk.clone())).collect();
        let strips = strips.ok_or_else(|| damaged(FORMAT, "its tiles do not fit in it"))?;
        let rows = if self.is_tiled { self.tile.height * chunks.len() as u32 } else { self.size.height };
        let file =
            self.packing.clone().file(Size::new(self.tile.width, rows), self.tile.height, &strips, bytes[0] == b'I');
        let mut samples = vec![0; self.row_bytes(self.tile.width) * rows as usize];
        let decoder = Decoder::new(Cursor::new(file)).map(|decoder| decoder.with_limits(Limits::unlimited()));
        decoder
            .and_then(|mut decoder| decoder.read_image_bytes(&mut samples))
            .map_err(|error| damaged(FORMAT, error))?;
        Ok(samples)
    }
}

/// `None` if the first picture is in plain strips already.
pub(super) fn in_one_strip(bytes: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let Some(layout) = Layout::of(bytes) else { return Ok(None) };
    let Layout { size, tile, planes, bits, .. } = layout;
    size.within_limit()?;
    if tile.area() == 0 || size.area() == 0 {
        return Err(damaged(FORMAT, "it has no pixels"));
    }
    let across = size.width.div_ceil(tile.width) as usize;
    let per_plane = across * size.height.div_ceil(tile.height) as usize;
    if layout.chunks.len() != per_plane * planes {
        return Err(damaged(FORMAT, "it has the wrong number of tiles"));
    }
    // Tiles may reach far past the picture, and may share their bytes.
    let unpacked = u128::from(tile.area()) * (per_plane * planes) as u128 * bits.max(8) as u128 / 8;
    if unpacked.max(layout.chunks.iter().map(|chunk| chunk.len() as u128).sum()) > (2 * MAX_BYTES).into() {
        return Err(Error::OverALimit(format!("its tiles hold more than {} bytes", 2 * MAX_BYTES)));
    }
    if (planes > 1 && bits % 8 != 0) || (across > 1 && !(tile.width as usize * bits).is_multiple_of(8)) {
        return Err(Error::Unsupported { format: FORMAT, reason: "its tiles or planes end within a byte".into() });
    }

    let (row_bytes, tile_row_bytes) = (layout.row_bytes(size.width), layout.row_bytes(tile.width));
    let sample_bytes = if planes > 1 { bits / 8 } else { 1 };
    let mut pixels = vec![0; row_bytes * planes * size.height as usize];
    for (plane, chunks) in layout.chunks.chunks(per_plane).enumerate() {
        let tiles = layout.unpack(bytes, chunks)?;
        for (y, row) in pixels.chunks_mut(row_bytes * planes).enumerate() {
            let (band, within) = (y / tile.height as usize, y % tile.height as usize);
            let piece = |column: usize| {
                &tiles[((band * across + column) * tile.height as usize + within) * tile_row_bytes..][..tile_row_bytes]
            };
            let samples = (0..across).flat_map(|column| piece(column).chunks(sample_bytes));
            let places = row.chunks_mut(sample_bytes).skip(plane).step_by(planes);
            places.zip(samples).for_each(|(place, sample)| place.copy_from_slice(sample));
        }
    }
    Ok(Some(layout.meaning.file(size, size.height, &[&pixels], cfg!(target_endian = "little"))))
}
