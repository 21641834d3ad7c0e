//! A file with one picture or several pages.

use std::path::Path;

use sha2::{Digest, Sha256};

use crate::decode::{read_if, recognise};
use crate::other_formats::PDF;
use crate::pdf::Pdf;
use crate::{Error, ImageFile, Resolution, encode};

const MAX_PAGES: usize = 10_000;

/// An image, a TIFF file with several pages, or a PDF. Its format is told by its content.
pub struct Document {
    content: Content,
    sha256: String,
}

enum Content {
    Image(ImageFile),
    /// With the directory of each page.
    Tiff(ImageFile, Vec<usize>),
    Pdf(Box<Pdf>),
    /// Those that another kind of file holds.
    Images(Vec<ImageFile>),
}

impl Document {
    /// No page is decoded yet.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let is_a_pdf = |start: &[u8]| matches!(recognise(start), Err(Error::NotAnImage(PDF)));
        let bytes = read_if(path, |start| if is_a_pdf(start) { Ok(()) } else { recognise(start).map(drop) })?;
        let sha256 = hex::encode(Sha256::digest(&bytes));
        let content = if is_a_pdf(&bytes) {
            Content::Pdf(Pdf::open(bytes)?.into())
        } else {
            let file = ImageFile::from_bytes(bytes)?;
            let pages = file.tiff_pages(MAX_PAGES + 1);
            if pages.len() > 1 { Content::Tiff(file, pages) } else { Content::Image(file) }
        };
        let document = Self { content, sha256 };
        if document.pages() > MAX_PAGES {
            return Err(Error::OverALimit(format!("it has more than {MAX_PAGES} pages; split it")));
        }
        Ok(document)
    }

    /// Each of `images` is a page, and keeps its bytes.
    pub fn of_images(images: Vec<ImageFile>) -> Self {
        let sha256 =
            hex::encode(images.iter().fold(Sha256::new(), |hash, image| hash.chain_update(image.bytes())).finalize());
        let content = match <[ImageFile; 1]>::try_from(images) {
            Ok([only]) => Content::Image(only),
            Err(several) => Content::Images(several),
        };
        Self { content, sha256 }
    }

    /// An animation has one, since servers take it so.
    pub fn pages(&self) -> usize {
        match &self.content {
            Content::Image(_) => 1,
            Content::Tiff(_, directories) => directories.len(),
            Content::Pdf(pdf) => pdf.pages(),
            Content::Images(images) => images.len(),
        }
    }

    /// Whether it is more than a plain image. A PDF is, even with one page.
    pub fn has_pages(&self) -> bool {
        !matches!(self.content, Content::Image(_))
    }

    /// Of the whole file.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// What a page of the file `name` is called: `name#3`, or `name` alone for a plain image.
    pub fn name_of(&self, name: &str, page: usize) -> String {
        if self.has_pages() { format!("{name}#{page}") } else { name.into() }
    }

    /// A page as a PNG, counted from 1. A plain image keeps its bytes.
    pub fn page(&mut self, number: usize, resolution: Resolution) -> Result<ImageFile, Error> {
        if !(1..=self.pages()).contains(&number) {
            return Err(Error::NoSuchPage { asked: number, pages: self.pages() });
        }
        let (pixels, dpi) = match &mut self.content {
            Content::Image(file) => return Ok(file.clone()),
            Content::Images(images) => return Ok(images[number - 1].clone()),
            Content::Tiff(file, directories) => (file.decode_tiff_page(directories[number - 1])?, None),
            Content::Pdf(pdf) => pdf.render(number - 1, resolution).map(|(pixels, dpi)| (pixels, Some(dpi)))?,
        };
        let mut page = ImageFile::from_bytes(encode(&pixels, Path::new("page.png"))?)?;
        page.dpi = dpi;
        Ok(page)
    }
}
