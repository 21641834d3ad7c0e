//! The files below a folder, one at a time, and which of them hold a picture.

use std::io;
use std::path::{Path, PathBuf};

use vdiag_image::Document;
use vdiag_record::{Reason, Worded};
use walkdir::WalkDir;

/// A file with such a name is meant to be an image, so it is listed if it is none.
const IMAGE_ENDINGS: &str = "png apng jpg jpeg jpe jfif webp gif bmp dib tif tiff heic heif hif avif jp2 j2k jpf jpx jxl \
                             jxr ppm pgm pbm pnm pam tga pcx xbm xpm ras sgi wmf emf svg svgz psd dcm djvu pdf eps dng \
                             cr2 cr3 nef arw orf raf rw2 doc ppt icns tar tgz";

/// A name, and the file or why the folder of that name cannot be read.
pub(crate) type Found = (String, io::Result<PathBuf>);

/// Links to folders are given like files and not entered, since they can form a loop. A `root` that is a file is given alone.
pub(crate) fn walk(root: PathBuf) -> impl Iterator<Item = Found> {
    let entries = WalkDir::new(&root).min_depth(usize::from(!root.is_file()));
    let root = folder_of(&root).to_owned();
    entries.into_iter().filter_map(move |entry| match entry {
        Ok(entry) if entry.file_type().is_dir() => None,
        Ok(entry) => Some((name_below(&root, entry.path()), Ok(entry.into_path()))),
        Err(error) => {
            let name = name_below(&root, error.path().unwrap_or(&root));
            Some((name, Err(error.into_io_error().expect("only a link that is followed gives another error"))))
        }
    })
}

/// What the names below `root` are relative to.
pub(crate) fn folder_of(root: &Path) -> &Path {
    root.parent().filter(|_| root.is_file()).unwrap_or(root)
}

/// Relative to `root`, with `/`. Bytes that are not UTF-8 are escaped, so that names stay apart.
fn name_below(root: &Path, path: &Path) -> String {
    let parts = path.strip_prefix(root).unwrap_or(path).iter().map(|part| match part.to_str() {
        Some(text) => text.to_owned(),
        None => part.as_encoded_bytes().escape_ascii().to_string(),
    });
    parts.collect::<Vec<_>>().join("/")
}

/// `None` for a file that holds no picture. The error says why one that may is not read.
pub(crate) fn read_picture(root: &Path, path: &Path) -> Result<Option<Document>, Worded<Reason>> {
    match path.metadata() {
        Ok(kind) if kind.is_dir() && !path.canonicalize().is_ok_and(|target| target.starts_with(root)) => {
            return Err(Reason::LinkToAFolder.into());
        }
        // Opening a pipe would wait for ever.
        Ok(kind) if !kind.is_file() => return Ok(None),
        Err(error) if path.is_symlink() => return Err(Reason::BrokenLink.quoting(error.to_string()).into()),
        _ => {}
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let last_ending =
        name.rsplit('.').find(|ending| !["gz", "xz", "bz2", "zst"].contains(ending)).filter(|_| name.contains('.'));
    let is_named_so = last_ending.is_some_and(|own| IMAGE_ENDINGS.split(' ').any(|ending| own == ending));
    match Document::read(path) {
        Ok(file) => Ok(Some(file)),
        Err(error @ vdiag_image::Error::NotAnImage(_)) if !is_named_so && !error.is_an_unread_picture() => Ok(None),
        Err(error) => Err(why_unreadable(&error)),
    }
}

/// The error's own message, with what can be said of it in public.
pub fn why_unreadable(error: &vdiag_image::Error) -> Worded<Reason> {
    use vdiag_image::Error::{Damaged, Encrypted, NotAnImage, OverALimit, TooLarge};
    let meaning = match error {
        NotAnImage(_) => Reason::NotAnImage,
        Damaged { .. } => Reason::DamagedFile,
        Encrypted => Reason::NeedsAPassword,
        TooLarge(_) | OverALimit(_) => Reason::TooLarge,
        _ => error.to_string().into(),
    };
    Worded::with_text(meaning, error)
}
