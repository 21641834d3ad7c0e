use crate::other_formats::may_hold_a_picture;
use crate::size::{MAX_PIXELS, Size};

/// What can be wrong with an image or a preprocessor's settings. The caller names the file.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no such file")]
    Missing,
    #[error("cannot be read: {0}")]
    Unreadable(std::io::Error),
    #[error("this is {0}; vdiag reads PNG, JPEG, WebP, GIF, BMP and TIFF images, and PDF")]
    NotAnImage(&'static str),
    #[error("this {format} file is truncated or damaged ({reason})")]
    Damaged { format: &'static str, reason: String },
    #[error("this kind of {format} file is not supported ({reason}); save it as PNG")]
    Unsupported { format: &'static str, reason: String },
    #[error("too large: {0} is over the limit of {MAX_PIXELS} pixels")]
    TooLarge(Size),
    #[error("this PDF needs a password; save a copy without one, as with `qpdf --decrypt --password=...`")]
    Encrypted,
    #[error(
        "the text of this page cannot be drawn: {lost} of its {all} characters need {font}, which the file does not \
         hold whole, and no font on this system serves for them; install one that does, or embed it in the file"
    )]
    LacksAFont { font: String, lost: usize, all: usize },
    #[error("too large: {0}")]
    OverALimit(String),
    #[error("there is no page {asked}: the pages are 1 to {pages}")]
    NoSuchPage { asked: usize, pages: usize },
    #[error("too thin: the sides of {0} differ more than 200 times, which this model's preprocessing refuses")]
    TooThin(Size),
    #[error("too small: {size} has a side under {least} px, which this engine refuses")]
    SideTooShort { size: Size, least: u32 },
    #[error("{0:?} is not a size; write width and height, as in 1350x1800")]
    NotASize(String),
    #[error("the preprocessor's settings are wrong: {0}")]
    Settings(String),
    #[error("cannot be written: {0}")]
    Encode(String),
}

impl Error {
    /// Whether the file was refused for being of a format that can hold a picture, such as HEIC or JPEG XL.
    pub fn is_an_unread_picture(&self) -> bool {
        matches!(self, Self::NotAnImage(description) if may_hold_a_picture(description))
    }
}
