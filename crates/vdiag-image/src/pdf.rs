//! Renders the pages of a PDF with hayro. That draws what it can of a damaged file, so this looks for damage first.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flate2::read::ZlibDecoder;
use hayro::hayro_interpret::{InterpreterSettings, InterpreterWarning};
use hayro::hayro_syntax::object::dict::keys::{CONTENTS, COUNT, HEIGHT, PAGES, WIDTH};
use hayro::hayro_syntax::object::{Array, Dict, Object, Stream};
use hayro::hayro_syntax::page::Page;
use hayro::hayro_syntax::{DecryptionError, Filter, LoadPdfError};
use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::{PixmapSettings, RenderCache, RenderSettings};
use image::RgbImage;
use memchr::memmem;

use crate::panics::guarded;
use crate::pdf_text::fonts_for;
use crate::size::MAX_PIXELS;
use crate::{Error, Size};

const POINTS_PER_INCH: f32 = 72.0;
/// A0 at 150 dpi and A4 at 600 dpi have 35 million.
const MAX_PAGE_PIXELS: u64 = 40_000_000;
const MAX_PAGE_SIDE: u32 = 32_768;
const MAX_STREAM_BYTES: u64 = 3 * MAX_PIXELS;
/// Deflate packs no better.
const BEST_RATIO: u64 = 1032;
/// Each needs a decoder's memory. Real files have one, or at most two.
const MOST_DEFLATIONS: usize = 8;

/// How large the pages of a PDF are rendered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resolution {
    Dpi(f32),
    /// In pixels.
    LongestSide(u32),
}

impl Default for Resolution {
    fn default() -> Self {
        Self::Dpi(150.0)
    }
}

impl Resolution {
    pub fn parse_dpi(text: &str) -> Result<Self, String> {
        let dpi = text.trim().parse().ok().filter(|dpi| (1.0..=10_000.0).contains(dpi));
        dpi.map(Self::Dpi).ok_or("it must be a number from 1 to 10000".into())
    }
}

pub(crate) struct Pdf(hayro::hayro_syntax::Pdf);

fn damaged(reason: impl Into<String>) -> Error {
    Error::Damaged { format: "PDF", reason: reason.into() }
}

impl Pdf {
    pub(crate) fn open(bytes: Vec<u8>) -> Result<Self, Error> {
        // Each revision ends with this mark, so an object after the last one is the start of another.
        let is_whole =
            memmem::rfind(&bytes, b"%%EOF").is_some_and(|end| memmem::find(&bytes[end..], b" obj").is_none());
        if !is_whole {
            return Err(damaged("its end is missing"));
        }
        check_structure_streams(&bytes)?;
        guarded("PDF", || {
            let pdf = hayro::hayro_syntax::Pdf::new(bytes).map_err(|error| match error {
                LoadPdfError::Decryption(DecryptionError::PasswordProtected) => Error::Encrypted,
                LoadPdfError::Decryption(_) => Error::Unsupported { format: "PDF", reason: "its encryption".into() },
                LoadPdfError::Invalid => damaged("its pages cannot be found"),
            })?;
            let catalog = pdf.xref().get::<Dict>(pdf.xref().root_id());
            let promised = catalog.and_then(|catalog| catalog.get::<Dict>(PAGES)?.get::<usize>(COUNT)).unwrap_or(0);
            match pdf.pages().len() {
                0 => return Err(damaged("it has no pages")),
                found if found < promised => {
                    return Err(damaged(format!("{found} of its {promised} pages can be found")));
                }
                _ => {}
            }
            pdf.objects().into_iter().filter_map(Object::into_stream).try_for_each(|stream| check_size(&stream))?;
            Ok(Self(pdf))
        })
    }

    pub(crate) fn pages(&self) -> usize {
        self.0.pages().len()
    }

    /// The page on white, counted from 0, and its dots per inch.
    pub(crate) fn render(&self, index: usize, resolution: Resolution) -> Result<(RgbImage, f32), Error> {
        let page = &self.0.pages()[index];
        let (width, height) = page.render_dimensions();
        let scale = match resolution {
            Resolution::Dpi(dpi) => dpi / POINTS_PER_INCH,
            Resolution::LongestSide(side) => side as f32 / width.max(height),
        };
        // Poppler and PDFium round up too.
        let [across, down] = [width, height].map(|side| (side * scale - 0.01).ceil().max(1.0));
        let size = Size::new(across as u32, down as u32);
        if size.area() > MAX_PAGE_PIXELS || size.width.max(size.height) > MAX_PAGE_SIDE {
            return Err(Error::OverALimit(format!(
                "this page would be {size}, and the limit is {MAX_PAGE_PIXELS} pixels and {MAX_PAGE_SIDE} on a side; \
                 give a lower --dpi, or --longest-side"
            )));
        }
        // hayro rounds down.
        let canvas =
            PixmapSettings { x_scale: (across + 0.01) / width, y_scale: (down + 0.01) / height, bg_color: WHITE };
        Ok((guarded("PDF", || draw(page, &canvas))?, scale * POINTS_PER_INCH))
    }
}

fn draw<'a>(page: &'a Page<'a>, canvas: &PixmapSettings) -> Result<RgbImage, Error> {
    if !has_its_content(page) {
        return Err(damaged("the content of this page cannot be read"));
    }
    let lacks_an_image = Arc::new(AtomicBool::new(false));
    let flag = lacks_an_image.clone();
    let warning_sink = Arc::new(move |warning| {
        flag.fetch_or(matches!(warning, InterpreterWarning::ImageDecodeFailure), Ordering::Relaxed);
    });
    let settings =
        InterpreterSettings { warning_sink, font_resolver: fonts_for(page)?, ..InterpreterSettings::default() };
    let pixmap = hayro::render(page, &RenderCache::new(), &settings, &RenderSettings::default(), canvas);
    if lacks_an_image.load(Ordering::Relaxed) {
        return Err(damaged("an image on this page cannot be decoded"));
    }
    let samples = pixmap.data().iter().flat_map(|pixel| [pixel.r, pixel.g, pixel.b]).collect();
    RgbImage::from_raw(pixmap.width().into(), pixmap.height().into(), samples)
        .ok_or_else(|| damaged("it has no pixels"))
}

/// Whether each stream that the page names is there and unpacks. A blank page may name none.
fn has_its_content(page: &Page) -> bool {
    let unpacks = |stream: Stream| {
        let is_sound = stream.filters().first() != Some(&Filter::FlateDecode)
            || stream.raw_data().is_empty()
            || unpacked_bytes(&stream.raw_data(), deflations(&stream)).is_ok();
        is_sound && stream.decoded().is_ok()
    };
    match page.raw().get::<Array>(CONTENTS) {
        Some(streams) => {
            streams.iter::<Stream>().map_while(|stream| unpacks(stream).then_some(())).count()
                == streams.raw_iter().count()
        }
        None => page.raw().get_ref(CONTENTS).is_none() || page.raw().get::<Stream>(CONTENTS).is_some_and(unpacks),
    }
}

/// A few kilobytes can claim or unpack to more than any memory holds.
fn check_size(stream: &Stream) -> Result<(), Error> {
    if let Some((width, height)) = stream.dict().get::<u32>(WIDTH).zip(stream.dict().get::<u32>(HEIGHT)) {
        Size::new(width, height).within_limit()?;
    }
    check_unpacked_size(&stream.raw_data(), deflations(stream))
}

/// hayro unpacks the streams that hold objects and their places as it opens a file, so those are found by their bytes.
fn check_structure_streams(bytes: &[u8]) -> Result<(), Error> {
    let mut searched = 0;
    for keyword in memmem::find_iter(bytes, b"stream") {
        let before = &bytes[searched..keyword];
        let dictionary = &before[memmem::rfind(before, b" obj").unwrap_or(before.len())..];
        let count = |name: &str| memmem::find_iter(dictionary, name).count();
        searched = keyword + b"stream".len();
        if count("/ObjStm") + count("/XRef") > 0 {
            check_unpacked_size(bytes[searched..].trim_ascii_start(), count("/Fl"))?;
        }
    }
    Ok(())
}

fn check_unpacked_size(packed: &[u8], deflations: usize) -> Result<(), Error> {
    if deflations > MOST_DEFLATIONS {
        return Err(Error::OverALimit(format!("a part of it is compressed more than {MOST_DEFLATIONS} times over")));
    }
    let most = (packed.len() as u64).saturating_mul(BEST_RATIO.saturating_pow(deflations as u32));
    let is_over = || unpacked_bytes(packed, deflations).is_ok_and(|bytes| bytes > MAX_STREAM_BYTES);
    if deflations > 0 && most > MAX_STREAM_BYTES && is_over() {
        return Err(Error::OverALimit(format!("a part of it unpacks to more than {MAX_STREAM_BYTES} bytes")));
    }
    Ok(())
}

fn deflations(stream: &Stream) -> usize {
    stream.filters().iter().take_while(|&&filter| filter == Filter::FlateDecode).count()
}

/// It counts no further than just past the limit. A stream that only lacks its checksum is sound.
fn unpacked_bytes(packed: &[u8], deflations: usize) -> io::Result<u64> {
    let whole: Box<dyn Read> = Box::new(packed);
    let unpacked = (0..deflations).fold(whole, |inner, _| Box::new(ZlibDecoder::new(inner)));
    match io::copy(&mut unpacked.take(MAX_STREAM_BYTES + 1), &mut io::sink()) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
        counted => counted,
    }
}
