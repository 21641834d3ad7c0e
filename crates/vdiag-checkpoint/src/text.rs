//! Text files as editors and shells leave them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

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

/// `source` as a stream of UTF-8. It may be compressed with gzip, and in any encoding that [`read_text`] takes.
pub fn stream_text<'a>(source: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let (start, source) = peek(source)?;
    let unpacked: Box<dyn Read> =
        if start == [0x1F, 0x8B] { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    let (start, unpacked) = peek(unpacked)?;
    // Bytes that are not UTF-8 are passed on, so that the reader can name their line.
    let wide = Some(encoding_without_a_mark(&start)).filter(|&encoding| encoding != UTF_8);
    Ok(DecodeReaderBytesBuilder::new().encoding(wide).utf8_passthru(true).strip_bom(true).build(unpacked))
}

/// The first two bytes, and the whole of `source`.
fn peek(mut source: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    source.by_ref().take(2).read_to_end(&mut start)?;
    Ok((start.clone(), io::Cursor::new(start).chain(source)))
}

pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_without_a_mark(bytes).decode(bytes);
    (!is_malformed).then(|| text.trim_start_matches('\u{FEFF}').to_owned())
}
