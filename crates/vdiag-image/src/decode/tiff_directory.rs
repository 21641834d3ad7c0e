//! The directories of a TIFF file, each of which describes one picture.

use std::collections::HashSet;

const SUBFILE_TYPE: usize = 254;
const PHOTOMETRIC: usize = 262;
const FILL_ORDER: usize = 266;
const THUMBNAIL_OR_MASK: usize = 0b101;
const PALETTE: usize = 3;
const LOWEST_BIT_FIRST: usize = 2;

#[derive(Clone, Copy)]
struct Layout<'a> {
    bytes: &'a [u8],
    is_little_endian: bool,
    /// The bytes of an offset: 4, or 8 in BigTIFF. The header has the first directory's after so many bytes.
    word: usize,
}

impl<'a> Layout<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        let is_big = bytes.starts_with(b"II+") || bytes.starts_with(b"MM\0+");
        Self { bytes, is_little_endian: bytes.starts_with(b"II"), word: if is_big { 8 } else { 4 } }
    }

    fn number(self, at: usize, length: usize) -> Option<usize> {
        let digits = self.bytes.get(at..at.checked_add(length)?)?.iter().map(|&byte| usize::from(byte));
        let append = |number: usize, digit: usize| number << 8 | digit;
        Some(if self.is_little_endian { digits.rev().fold(0, append) } else { digits.fold(0, append) })
    }

    fn first(self) -> Option<usize> {
        self.number(self.word, self.word)
    }

    /// Where the entries of `directory` begin and end.
    fn entries(self, directory: usize) -> Option<(usize, usize)> {
        let length = if self.word == 8 { 8 } else { 2 };
        let count = self.number(directory, length).filter(|&count| count <= usize::from(u16::MAX))?;
        Some((directory + length, directory + length + count * (4 + 2 * self.word)))
    }

    /// Where the value of `tag` is.
    fn value_of(self, tag: usize, directory: usize) -> Option<usize> {
        let (start, end) = self.entries(directory)?;
        let entry = (start..end).step_by(4 + 2 * self.word).find(|&entry| self.number(entry, 2) == Some(tag))?;
        Some(entry + 4 + self.word)
    }

    fn next(self, directory: usize) -> Option<usize> {
        self.number(self.entries(directory)?.1, self.word).filter(|&next| next != 0)
    }
}

/// The directory of each page, among the first `most`. A thumbnail or a mask is no page, and one that cannot be read is.
pub(super) fn pages(bytes: &[u8], most: usize) -> Vec<usize> {
    let layout = Layout::of(bytes);
    let kind = |directory| layout.number(layout.value_of(SUBFILE_TYPE, directory)?, 4);
    let mut seen = HashSet::new();
    let all = std::iter::successors(layout.first(), |&directory| layout.next(directory));
    let pages = all.take_while(|&directory| seen.insert(directory));
    pages.filter(|&directory| kind(directory).is_none_or(|kind| kind & THUMBNAIL_OR_MASK == 0)).take(most).collect()
}

/// Makes `directory` the one that a decoder reads.
pub(super) fn put_first(bytes: &mut [u8], directory: usize) {
    let Layout { is_little_endian, word, .. } = Layout::of(bytes);
    let place = &mut bytes[word..2 * word];
    place.copy_from_slice(&(directory as u64).to_le_bytes()[..word]);
    if !is_little_endian {
        place.reverse();
    }
}

/// The byte which says that the first picture has a palette, if it has one.
pub(super) fn palette_mark(bytes: &[u8]) -> Option<usize> {
    let layout = Layout::of(bytes);
    let value = layout.value_of(PHOTOMETRIC, layout.first()?)?;
    (layout.number(value, 2)? == PALETTE).then_some(value + usize::from(!layout.is_little_endian))
}

/// Whether the first picture has the bits of each byte the other way round, as a fax has.
pub(super) fn has_reversed_bits(bytes: &[u8]) -> bool {
    let layout = Layout::of(bytes);
    layout.first().and_then(|first| layout.number(layout.value_of(FILL_ORDER, first)?, 2)) == Some(LOWEST_BIT_FIRST)
}
