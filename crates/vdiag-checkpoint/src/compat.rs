//! What is kept only because it was released.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// UTF-16 with no byte order mark was accepted if it starts with an ASCII character. No new reader should guess.
pub(crate) fn encoding_without_a_mark(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [1..=0x7F, 0, ..] => UTF_16LE,
        [0, 1..=0x7F, ..] => UTF_16BE,
        _ => UTF_8,
    }
}
