//! The files that users name: images and engine profiles.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use vdiag_image::{Document, ImageFile, Resolution, RgbImage};
use vdiag_record::Warning;
use vdiag_tower::Engine;

use crate::event::tell;
use crate::walk::{read_picture, walk};
use crate::{Error, Event, Notify, saved_request};

const MAX_PROFILE_BYTES: u64 = 16 << 20;
/// For the images of folders and documents, which are all held in memory.
const MAX_UNNAMED: usize = 1000;
const MAX_UNNAMED_BYTES: usize = 1 << 30;

/// The images that `paths` stand for, with their names. Each is a file, a page as in `file.pdf#3`, a saved request,
/// or a folder.
///
/// All are known to decode. Only their files are kept, so that many images take little memory.
pub fn read_images(paths: &[PathBuf], resolution: Resolution) -> Result<Vec<(String, ImageFile)>, Error> {
    let mut images = Images { resolution, all: Vec::new(), unnamed: 0, bytes: 0 };
    for path in paths {
        if path.is_dir() {
            images.add_folder(path)?;
        } else {
            let (file, mut document, page) = open(path)?;
            let pages = page.map_or(1..=document.pages(), |page| page..=page);
            if pages.end() > pages.start() {
                images.count(path, document.pages())?;
            }
            images.add_pages(file, &mut document, pages)?;
        }
    }
    Ok(images.all)
}

/// For a job that takes one image. Of several pages it gives the first.
pub fn read_image(path: &Path, resolution: Resolution) -> Result<(String, ImageFile, Vec<Warning>), Error> {
    let (file, mut document, page) = open(path)?;
    let (name, image) = read_page(file, &mut document, page.unwrap_or(1), resolution)?;
    let mut warnings = Vec::new();
    if page.is_none() && document.pages() > 1 {
        warnings.push(Warning::FirstPageOnly { file: file.display().to_string(), pages: document.pages() });
    }
    warnings.extend(warning_about(&name, &image));
    Ok((name, image, warnings))
}

/// If what is decoded may not be all that a user's pipeline makes of the file.
pub fn warning_about(name: &str, image: &ImageFile) -> Option<Warning> {
    if image.dpi().is_some() {
        return Some(Warning::RenderedPdf);
    }
    image.is_an_animation().then(|| Warning::Animation { file: name.into() })
}

/// The file of `path`, and the page that it names. A file whose own name ends in `#3` keeps it.
fn open(path: &Path) -> Result<(&Path, Document, Option<usize>), Error> {
    let named_page = path.to_str().filter(|_| !path.exists()).and_then(|path| {
        let (file, page) = path.rsplit_once('#')?;
        Some((Path::new(file), page.trim_start_matches("page="))).filter(|(file, _)| file.is_file())
    });
    let (file, page) = named_page.map_or((path, None), |(file, page)| (file, Some(page)));
    let page = page.map(str::parse).transpose();
    let page = page.map_err(|_| Error::file(path, "a page is named by its number, as in file.pdf#3"))?;
    let document = match Document::read(file) {
        Err(error @ vdiag_image::Error::NotAnImage(_)) => {
            saved_request::read(file)?.ok_or_else(|| Error::file(path, error))?
        }
        read => read.map_err(|error| Error::file(path, error))?,
    };
    Ok((file, document, page))
}

fn read_page(
    file: &Path,
    document: &mut Document,
    page: usize,
    resolution: Resolution,
) -> Result<(String, ImageFile), Error> {
    let name = document.name_of(&file.display().to_string(), page);
    let image = document.page(page, resolution).and_then(|image| image.decode().map(|_| image));
    let image = image.map_err(|error| Error::file(&name, error))?;
    Ok((name, image))
}

struct Images {
    resolution: Resolution,
    all: Vec<(String, ImageFile)>,
    /// How many of them were not named one by one, and the bytes of those.
    unnamed: usize,
    bytes: usize,
}

impl Images {
    fn count(&mut self, path: &Path, more: usize) -> Result<(), Error> {
        self.unnamed += more;
        if self.unnamed > MAX_UNNAMED || self.bytes > MAX_UNNAMED_BYTES {
            let limit = format!("the limit is {MAX_UNNAMED} pages and {} MiB of them", MAX_UNNAMED_BYTES >> 20);
            return Err(Error::file(
                path,
                format!("{limit}; `vdiag scan` takes any number, and file.pdf#3 is one page"),
            ));
        }
        Ok(())
    }

    fn add_pages(&mut self, file: &Path, document: &mut Document, pages: RangeInclusive<usize>) -> Result<(), Error> {
        for page in pages {
            let (name, image) = read_page(file, document, page, self.resolution)?;
            self.bytes += if self.unnamed > 0 { image.bytes().len() } else { 0 };
            self.count(file, 0)?;
            self.all.push((name, image));
        }
        Ok(())
    }

    /// It counts the pages before it decodes any, so that too many are refused at once.
    fn add_folder(&mut self, folder: &Path) -> Result<(), Error> {
        let root = folder.canonicalize().map_err(|error| Error::file(folder, error))?;
        let mut files = Vec::new();
        for (name, path) in walk(folder.into()) {
            let path = path.map_err(|error| Error::file(folder.join(name), error))?;
            if let Some(document) = read_picture(&root, &path).map_err(|reason| Error::file(&path, reason))? {
                self.count(folder, document.pages())?;
                files.push(path);
            }
        }
        if files.is_empty() {
            return Err(Error::file(folder, "this is a folder with no image in it"));
        }
        files.sort();
        for path in files {
            let (file, mut document, _) = open(&path)?;
            let pages = 1..=document.pages();
            self.add_pages(file, &mut document, pages)?;
        }
        Ok(())
    }
}

/// Each warning about `images` once.
pub(crate) fn warn_about(images: &[(String, ImageFile)], notify: &mut Notify) -> Result<(), Error> {
    let warnings: BTreeSet<String> =
        images.iter().filter_map(|(name, file)| Some(warning_about(name, file)?.to_string())).collect();
    warnings.iter().try_for_each(|warning| tell(notify, Event::Warning(warning)))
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
