//! Names the files that vdiag does not decode.

const HEIC: &str = "a HEIC image";
const NETPBM: &str = "a Netpbm image";
const SVG: &str = "an SVG drawing";
const LFS_POINTER: &str = "a Git LFS pointer (run `git lfs pull`)";
const EMPTY: &str = "an empty file";
pub(crate) const FOLDER: &str = "a folder";
pub(crate) const PDF: &str = "a PDF document";
const WEB_PAGE: &str = "a web page";
const UNKNOWN: &str = "not an image of a known format";

/// The offset of a format's signature, the signature, and the format. Each of these can hold a picture.
const SIGNATURES: [(usize, &[u8], &str); 30] = [
    (4, b"ftypavi", "an AVIF image"),
    (4, b"ftyphei", HEIC),
    (4, b"ftyphev", HEIC),
    (4, b"ftypmif1", HEIC),
    (4, b"ftypmsf1", HEIC),
    (4, b"ftyp", "a video or a camera's raw file"),
    (0, b"\x1A\x45\xDF\xA3", "a video"),
    (8, b"AVI ", "a video"),
    (4, b"jP  \r\n", "a JPEG 2000 image"),
    (0, b"\xFF\x4F\xFF\x51", "a JPEG 2000 image"),
    (4, b"JXL \r\n", "a JPEG XL image"),
    (0, b"\xFF\x0A", "a JPEG XL image"),
    (0, b"II\xBC", "a JPEG XR image"),
    (0, b"\x97JB2", "a JBIG2 image"),
    (0, b"AT&TFORM", "a DjVu document"),
    (0, b"%!PS", "a PostScript document"),
    (128, b"DICM", "a DICOM image"),
    (0, b"8BPS", "a Photoshop image"),
    (0, b"gimp xcf", "a GIMP image"),
    (0, b"qoif", "a QOI image"),
    (0, b"v/1\x01", "an OpenEXR image"),
    (0, b"#?RADIANCE", "a Radiance image"),
    (0, b"SIMPLE  =", "a FITS image"),
    (0, b"DDS |", "a DDS image"),
    (0, b"\0\0\x01\0", "an icon"),
    (0, b"PK\x03\x04", "a ZIP archive or an office document"),
    (257, b"ustar", "a tar archive"),
    (0, b"7z\xBC\xAF", "a 7z archive"),
    (0, b"Rar!\x1A", "a RAR archive"),
    (0, b"PAR1", "a Parquet table"),
];

/// What a file that begins with `start` is.
pub(crate) fn describe(start: &[u8]) -> &'static str {
    let is_signed = |(offset, signature, _): &&(usize, &[u8], &str)| {
        start.get(*offset..).is_some_and(|rest| rest.starts_with(signature))
    };
    let text = String::from_utf8_lossy(start).to_lowercase();
    match (SIGNATURES.iter().find(is_signed), start) {
        (Some(&(.., name)), _) => name,
        (_, []) => EMPTY,
        (_, [b'P', b'1'..=b'7' | b'F' | b'f', b' ' | b'\t' | b'\r' | b'\n', rest @ ..]) if is_netpbm_header(rest) => {
            NETPBM
        }
        _ if text.starts_with("%pdf") || is_a_header_further_on(&text) => PDF,
        _ if text.starts_with("version https://git-lfs") => LFS_POINTER,
        _ if text.contains("<html") || text.contains("<!doctype html") => WEB_PAGE,
        _ if text.contains("<svg") => SVG,
        _ => UNKNOWN,
    }
}

/// Readers of PDF allow other bytes before the header, which then begins a line or follows a byte order mark.
fn is_a_header_further_on(text: &str) -> bool {
    text.split(['\n', '\r', '\0', '\u{FEFF}']).any(|line| line.trim_start().starts_with("%pdf-"))
}

fn is_netpbm_header(rest: &[u8]) -> bool {
    matches!(rest.trim_ascii_start(), [b'0'..=b'9' | b'#', ..] | [b'W', b'I', b'D', b'T', b'H', ..])
}

pub(crate) fn may_hold_a_picture(description: &str) -> bool {
    ![EMPTY, FOLDER, WEB_PAGE, LFS_POINTER, UNKNOWN].contains(&description)
}
