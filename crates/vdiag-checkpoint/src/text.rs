//! Text files as editors and shells leave them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];

/// A file in UTF-8, or in UTF-16 with a byte order mark. One of over `most_bytes` is refused.
pub fn read_text(path: &Path, most_bytes: u64) -> io::Result<String> {
    let too_large = || io::Error::other(format!("it is over the limit of {} MiB", most_bytes >> 20));
    let file = File::open(path)?;
    if file.metadata()?.len() > most_bytes {
        return Err(too_large());
    }
    // A pipe has no length.
    let mut bytes = Vec::new();
    file.take(most_bytes + 1).read_to_end(&mut bytes)?;
    let text = decode(&bytes)?;
    if bytes.len() as u64 > most_bytes { Err(too_large()) } else { Ok(text) }
}

/// `source` as a stream of UTF-8. It may be compressed with gzip, and in any encoding that [`read_text`] takes.
pub fn stream_text<'a>(source: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut source = BufReader::new(source);
    let is_gzip = source.fill_buf()?.starts_with(&GZIP_MAGIC);
    let unpacked: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    // Bytes that are not UTF-8 are passed on, so that the reader can name their line.
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked))
}

pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        return Err(io::Error::other(
            "this is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8",
        ));
    }
    Ok(text.into_owned())
}
