//! Unpacks bodies, since the guard can judge only what it can read.

use std::io::{self, Read, Write};

use flate2::{read, write};
use hyper::body::Bytes;
use hyper::header::{CONTENT_ENCODING, HeaderMap};
use ruzstd::decoding::StreamingDecoder;

use crate::limits;

/// Deflate can make a thousand times as much of this.
const STEP_BYTES: usize = 4096;

fn encoding(headers: &HeaderMap) -> String {
    let name = headers.get(CONTENT_ENCODING).and_then(|name| name.to_str().ok());
    name.unwrap_or("identity").trim().to_lowercase()
}

/// `None` if it is not packed, or cannot be unpacked within the limit.
pub(crate) fn unpacked_request(headers: &HeaderMap, body: &[u8]) -> Option<Vec<u8>> {
    let reader: Box<dyn Read> = match encoding(headers).as_str() {
        "gzip" | "x-gzip" => Box::new(read::MultiGzDecoder::new(body)),
        "deflate" => Box::new(read::ZlibDecoder::new(body)),
        "zstd" => Box::new(StreamingDecoder::new(body).ok()?),
        _ => return None,
    };
    let mut unpacked = Vec::new();
    reader.take(limits::BODY_BYTES as u64 + 1).read_to_end(&mut unpacked).ok()?;
    (unpacked.len() <= limits::BODY_BYTES).then_some(unpacked)
}

/// For a server that packs its reply although the guard has asked it not to.
pub(crate) enum Unpacker {
    Plain,
    Gzip(Box<write::MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<write::ZlibDecoder<Vec<u8>>>),
}

impl Unpacker {
    /// `None` for an encoding that it does not know.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        match encoding(headers).as_str() {
            "identity" | "" => Some(Self::Plain),
            "gzip" | "x-gzip" => Some(Self::Gzip(write::MultiGzDecoder::new(Vec::new()).into())),
            "deflate" => Some(Self::Deflate(write::ZlibDecoder::new(Vec::new()).into())),
            _ => None,
        }
    }

    /// It stops just past the limit on a reply.
    pub(crate) fn unpack(&mut self, packed: Bytes) -> io::Result<Bytes> {
        match self {
            Self::Plain => Ok(packed),
            Self::Gzip(decoder) => unpack_with(&mut **decoder, write::MultiGzDecoder::get_mut, &packed),
            Self::Deflate(decoder) => unpack_with(&mut **decoder, write::ZlibDecoder::get_mut, &packed),
        }
    }
}

fn unpack_with<D: Write>(decoder: &mut D, output: fn(&mut D) -> &mut Vec<u8>, packed: &[u8]) -> io::Result<Bytes> {
    for step in packed.chunks(STEP_BYTES) {
        decoder.write_all(step)?;
        if output(decoder).len() > limits::BODY_BYTES {
            break;
        }
    }
    decoder.flush()?;
    Ok(std::mem::take(output(decoder)).into())
}
