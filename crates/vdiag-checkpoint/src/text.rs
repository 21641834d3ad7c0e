//! Text files as editors and shells leave them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A file in UTF-8 or UTF-16, with or without a byte order mark. One of over `most_bytes` is refused.
pub fn read_text(path: &Path, most_bytes: u64) -> io::Result<String> {
    let too_large = || io::Error::other(format!("it is over the limit of {} MiB", most_bytes >> 20));
    let not_text = || io::Error::other("this is not text in UTF-8 or UTF-16");
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    if file.metadata()?.len() > most_bytes {
        return Err(too_large());
    }
    file.by_ref().take(2).read_to_end(&mut bytes)?;
    if bytes == [0, 0] {
        return Err(not_text());
    }
    // A pipe has no length.
    file.take(most_bytes).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most_bytes { Err(too_large()) } else { decode(bytes).ok_or_else(not_text) }
}

pub(crate) fn decode(bytes: Vec<u8>) -> Option<String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit))).ok()
    };
    let mut text = match bytes[..] {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => wide(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    }?;
    text.drain(..text.len() - text.trim_start_matches('\u{FEFF}').len());
    Some(text)
}
