//! From pixels to the bytes of a file.

use std::io::Cursor;
use std::path::Path;

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{ImageFormat, RgbImage};

use crate::{Error, Filter, Size, resize};

const PREVIEW_SIDE: u32 = 640;
const PREVIEW_QUALITY: u8 = 80;

/// Encodes in the format that the extension of `path` names, or as PNG if it has none.
pub fn encode(image: &RgbImage, path: &Path) -> Result<Vec<u8>, Error> {
    let format = path.extension().map_or(Some(ImageFormat::Png), ImageFormat::from_extension);
    let Some(format) = format.filter(|format| format.writing_enabled()) else {
        return Err(Error::Encode("end its name in .png, .jpg, .webp, .gif, .bmp or .tiff".into()));
    };
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format).map_err(|error| Error::Encode(error.to_string().replace('\n', " ")))?;
    Ok(bytes.into_inner())
}

/// The smallest and the largest PNG of the same pixels.
pub fn small_and_large_png(image: &RgbImage) -> Result<[Vec<u8>; 2], Error> {
    let png = |compression: CompressionType, filter: FilterType| {
        let mut bytes = Vec::new();
        let written = image.write_with_encoder(PngEncoder::new_with_quality(&mut bytes, compression, filter));
        written.map(|()| bytes).map_err(|error| Error::Encode(error.to_string()))
    };
    Ok([png(CompressionType::Best, FilterType::Adaptive)?, png(CompressionType::Uncompressed, FilterType::NoFilter)?])
}

/// A JPEG that is small enough to embed in a report.
pub fn preview(image: &RgbImage) -> Result<Vec<u8>, Error> {
    let shrink = (f64::from(PREVIEW_SIDE) / f64::from(image.width().max(image.height()))).min(1.0);
    let small = resize(image, Size::of(image).map(|side| (side * shrink).round()), Filter::Bicubic);
    let mut bytes = Vec::new();
    let written = JpegEncoder::new_with_quality(&mut bytes, PREVIEW_QUALITY).encode_image(&small);
    written.map_err(|error| Error::Encode(error.to_string()))?;
    Ok(bytes)
}
