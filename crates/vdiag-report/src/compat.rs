//! Released items, as thin wrappers around what replaced them.

use vdiag_record::printed::ImageSizes;
use vdiag_record::{Activations, Image, Matrix, Model};

use crate::{Terminal, pages};

#[deprecated(note = "use render")]
pub fn html(result: &Activations) -> String {
    pages::activations::page(result).html()
}

#[deprecated(note = "use render")]
pub fn matrix_html(matrix: &Matrix) -> String {
    pages::matrix::page(matrix).html()
}

impl Terminal {
    #[deprecated(note = "use Terminal::page")]
    pub fn matrix(&self, matrix: &Matrix) -> String {
        self.document(&pages::matrix::page(matrix))
    }

    #[deprecated(note = "use Terminal::printed")]
    pub fn tokens(&self, model: &Model, images: &[Image]) -> String {
        let images: Vec<ImageSizes> = images.iter().map(Into::into).collect();
        self.document(&pages::printed::tokens(&model.name, &images))
    }
}
