use askama::Template;
use vdiag_record::Matrix;

use super::{grid, passes, words};
use crate::format::{command_line, printable, printable_lines};
use crate::table::{Table, Tone};

#[derive(Template)]
#[template(path = "matrix.html")]
struct Page<'a> {
    matrix: &'a Matrix,
    grid: Table,
    tone: Tone,
}

/// The whole report. Each row of its grid opens to that cell's requests, replies and log.
pub fn matrix_html(matrix: &Matrix) -> String {
    Page { matrix, grid: grid(matrix), tone: Tone::of_matrix(matrix) }
        .render()
        .expect("writing into a string cannot fail")
}

impl Page<'_> {
    fn command(&self) -> String {
        command_line(&self.matrix.command)
    }

    fn line(&self, text: impl AsRef<str>) -> String {
        printable(text.as_ref())
    }

    fn lines(&self, text: impl AsRef<str>) -> String {
        printable_lines(text.as_ref())
    }

    fn tone_of(&self, letter: impl std::borrow::Borrow<char>) -> &'static str {
        Tone::of_letter(*letter.borrow()).class()
    }
}
