//! The places for an orientation that Pillow reads and the decoders do not.

use image::metadata::Orientation;
use memchr::memmem;

/// From EXIF data behind a PNG's pixels, or else from XMP.
pub(super) fn elsewhere(bytes: &[u8]) -> Option<Orientation> {
    late_png_exif(bytes).and_then(Orientation::from_exif_chunk).or_else(|| {
        const TAG: &[u8] = b"tiff:Orientation";
        match bytes[memmem::find(bytes, TAG)? + TAG.len()..] {
            [b'=', b'"', digit, ..] | [b'>', digit, ..] => Orientation::from_exif(digit.wrapping_sub(b'0')),
            _ => None,
        }
    })
}

fn late_png_exif(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = bytes.strip_prefix(b"\x89PNG\r\n\x1a\n")?;
    loop {
        let (length, chunk) = rest.split_first_chunk()?;
        let (content, later) = chunk.get(4..)?.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        if chunk.starts_with(b"eXIf") {
            return Some(content);
        }
        rest = later.get(4..)?;
    }
}
