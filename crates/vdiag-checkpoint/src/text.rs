//! Text files as editors and shells leave them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::compat::encoding_without_a_mark;

/// A file in UTF-8 or UTF-16, with or without a byte order mark. One of over `most_bytes` is refused.
pub fn read_text(path: &Path, most_bytes: u64) -> io::Result<String> {
    let too_large = || io::Error::other(format!("it is over the limit of {} MiB", most_bytes >> 20));
    let not_text = || io::Error::other("this is not text in UTF-8 or UTF-16");
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    if file.metadata()?.len() > most_bytes {
        return Err(too_large());
    }
    file.by_ref().take(2).read_to_end(&mut bytes)?;
    if bytes == [0, 0] {
        return Err(not_text());
    }
    // A pipe has no length.
    file.take(most_bytes).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most_bytes { Err(too_large()) } else { decode(&bytes).ok_or_else(not_text) }
}

pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_without_a_mark(bytes).decode(bytes);
    (!is_malformed).then(|| text.trim_start_matches('\u{FEFF}').to_owned())
}
