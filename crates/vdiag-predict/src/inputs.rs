//! The files that users name: images and engine profiles.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use vdiag_image::{ImageFile, RgbImage};
use vdiag_tower::Engine;

use crate::Error;

const MAX_PROFILE_BYTES: u64 = 16 << 20;

/// An image that is known to decode, with its name. Only its file is kept, so that many images take little memory.
pub fn read_image(path: &Path) -> Result<(String, ImageFile), Error> {
    let file = ImageFile::read(path).map_err(|error| Error::file(path, error))?;
    file.decode().map_err(|error| Error::file(path, error))?;
    Ok((path.display().to_string(), file))
}

/// A built-in engine, or else the profile file at `name` as a file in `folder` means it.
pub fn find_engine(name: &str, folder: &Path) -> Result<Engine, Error> {
    let path = folder.join(vdiag_checkpoint::expand_home(name));
    match Engine::find(name) {
        Err(_) if path.is_file() || name.ends_with(".toml") => {
            let text = vdiag_checkpoint::read_text(&path, MAX_PROFILE_BYTES);
            Ok(Engine::parse(name, &text.map_err(|error| Error::file(&path, format!("cannot be read: {error}")))?)?)
        }
        found => Ok(found?),
    }
}

/// A small JPEG in base64, as records hold it.
pub fn preview(pixels: &RgbImage) -> Result<String, vdiag_image::Error> {
    Ok(BASE64_STANDARD.encode(vdiag_image::preview(pixels)?))
}
