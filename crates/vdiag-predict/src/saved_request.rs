//! The images that a saved request has inline, in whichever API it was written for.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde_json::Value;
use vdiag_image::{Document, ImageFile};

use crate::Error;

const MAX_BYTES: u64 = 256 << 20;
/// No image's base64 is shorter.
const SHORTEST: usize = 32;

/// `None` unless `file` is JSON, or lines of JSON.
pub(crate) fn read(file: &Path) -> Result<Option<Document>, Error> {
    let Ok(text) = vdiag_checkpoint::read_text(file, MAX_BYTES) else { return Ok(None) };
    let bodies: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    let Some(bodies) = bodies.ok().filter(|bodies| bodies.iter().any(|body| body.is_object() || body.is_array()))
    else {
        return Ok(None);
    };
    let mut images = Vec::new();
    bodies.iter().for_each(|body| collect(body, &mut images));
    if images.is_empty() {
        return Err(Error::file(file, "this JSON has no inline image, and vdiag fetches none from a URL"));
    }
    Ok(Some(Document::of_images(images)))
}

fn collect(value: &Value, images: &mut Vec<ImageFile>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, images)),
        Value::Object(fields) => fields.values().for_each(|field| collect(field, images)),
        // A log may have the body as a string.
        Value::String(text) if text.starts_with('{') => {
            serde_json::from_str(text).iter().for_each(|body| collect(body, images))
        }
        Value::String(text) if text.len() >= SHORTEST => images.extend(image_in(text)),
        _ => {}
    }
}

fn image_in(text: &str) -> Option<ImageFile> {
    let base64: String =
        text.split_once("base64,").map_or(text, |(_, base64)| base64).split_ascii_whitespace().collect();
    let bytes = BASE64_STANDARD_NO_PAD.decode(base64.trim_end_matches('=').replace('-', "+").replace('_', "/")).ok()?;
    ImageFile::from_bytes(bytes).ok()
}
