//! What a user puts under test: an image, a page, or a captured request.

use std::path::{Path, PathBuf};

use vdiag_image::{Document, ImageFile, Resolution};
use vdiag_probe::{ChatImage, ChatRequest, RequestError};
use vdiag_record::Warning;

use crate::Error;

const MAX_REQUEST_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub enum Suspect {
    Image(ChatImage),
    Request(Box<ChatRequest>),
}

impl Suspect {
    pub fn label(&self) -> &str {
        match self {
            Self::Image(image) => &image.label,
            Self::Request(request) => &request.name,
        }
    }

    /// For what takes only an image. Of a request, that is the last one that vdiag can decode.
    pub fn image(&self) -> Option<&ChatImage> {
        match self {
            Self::Image(image) => Some(image),
            Self::Request(request) => request.images().filter(|image| image.has_pixels()).last(),
        }
    }
}

/// Reads the files that users name. Results call each as it was typed, whichever folder that is relative to.
#[derive(Default)]
pub struct SuspectReader {
    pub resolution: Resolution,
    warnings: Vec<Warning>,
}

impl SuspectReader {
    pub fn new(resolution: Resolution) -> Self {
        Self { resolution, warnings: Vec::new() }
    }

    /// Each page of a document, each image in a folder, or each request in a file.
    pub fn all(&mut self, path: &Path, typed: &str) -> Result<Vec<Suspect>, Error> {
        if let Some(requests) = read_requests(path, typed)? {
            return Ok(requests.into_iter().map(|request| Suspect::Request(request.into())).collect());
        }
        let mut suspects = Vec::new();
        for (name, file) in vdiag_predict::read_images(&[path.into()], self.resolution)? {
            let name = as_typed(&name, path, typed);
            self.warnings.extend(vdiag_predict::warning_about(&name, &file));
            suspects.push(Suspect::Image(chat_image(&name, &file)?));
        }
        Ok(suspects)
    }

    /// The same for each of `paths`, as they were typed.
    pub fn all_of(&mut self, paths: &[PathBuf]) -> Result<Vec<Suspect>, Error> {
        let each = paths.iter().map(|path| self.all(path, &path.display().to_string()));
        Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// For a place that takes one.
    pub fn one(&mut self, path: &Path, typed: &str) -> Result<Suspect, Error> {
        match read_requests(path, typed)?.as_deref() {
            Some([only]) => Ok(Suspect::Request(only.clone().into())),
            Some(several) => {
                let reason = format!("it has {} requests; name one, as in {typed}#2", several.len());
                Err(Error::File { path: path.into(), reason })
            }
            None => self.image(path, typed).map(Suspect::Image),
        }
    }

    pub fn image(&mut self, path: &Path, typed: &str) -> Result<ChatImage, Error> {
        let (name, file, warnings) = vdiag_predict::read_image(path, self.resolution)?;
        self.warnings.extend(warnings);
        chat_image(&as_typed(&name, path, typed), &file)
    }

    /// Each of those so far, once.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        let mut warnings = std::mem::take(&mut self.warnings);
        warnings.dedup();
        warnings
    }
}

fn as_typed(name: &str, path: &Path, typed: &str) -> String {
    name.strip_prefix(&path.display().to_string()).map_or_else(|| name.into(), |rest| format!("{typed}{rest}"))
}

fn chat_image(name: &str, file: &ImageFile) -> Result<ChatImage, Error> {
    ChatImage::new(name, file).map_err(|error| Error::File { path: name.into(), reason: error.to_string() })
}

/// `None` if `path` is no JSON file. `requests.jsonl#2` is the second request in it.
fn read_requests(path: &Path, typed: &str) -> Result<Option<Vec<ChatRequest>>, Error> {
    let numbered = if path.exists() { None } else { path.to_str().and_then(|path| path.rsplit_once('#')) };
    let file = numbered.map_or(path, |(file, _)| Path::new(file));
    let is_another_format = |error| matches!(error, vdiag_image::Error::NotAnImage(_));
    if !file.is_file() || !Document::read(file).is_err_and(is_another_format) {
        return Ok(None);
    }
    let refused = |reason: String| Error::File { path: path.into(), reason };
    let is_named_so =
        file.extension().is_some_and(|ending| ["json", "jsonl"].iter().any(|json| ending.eq_ignore_ascii_case(json)));
    let text = match vdiag_checkpoint::read_text(file, MAX_REQUEST_BYTES) {
        Ok(text) if is_named_so || text.trim_start().starts_with(['{', '[']) => text,
        Err(error) if is_named_so => return Err(refused(format!("cannot be read: {error}"))),
        _ => return Ok(None),
    };
    let name = numbered.and(typed.rsplit_once('#')).map_or(typed, |(name, _)| name);
    let all = ChatRequest::read_captured(name, &text);
    let count = all.len();
    let chosen = match numbered {
        Some((_, number)) => {
            let number = number.parse().ok().filter(|number| (1..=count).contains(number));
            Some(number.ok_or_else(|| refused(format!("its requests are 1 to {count}")))?)
        }
        None => None,
    };
    let unusable = |number: usize, error: RequestError| match chosen {
        None if count > 1 => refused(format!("request {number}: {error}. Name a single one, as in {name}#1")),
        _ => refused(error.to_string()),
    };
    let wanted = (1..).zip(all).filter(|&(number, _)| chosen.is_none_or(|chosen| chosen == number));
    wanted.map(|(number, request)| request.map_err(|error| unusable(number, error))).collect::<Result<_, _>>().map(Some)
}
