//! A document as one HTML file that needs no script and no network.

use askama::Template;

use super::blocks::code_spans;
use super::{Bar, Block, Document, Stop, Tone};
use crate::format::{count, printable, printable_lines};

#[derive(Template)]
#[template(path = "document.html")]
struct Page<'a> {
    document: &'a Document,
}

#[derive(Template)]
#[template(path = "blocks.html")]
struct Blocks<'a> {
    blocks: &'a [Block],
}

impl Document {
    pub(crate) fn html(&self) -> String {
        Page { document: self }.render().expect("writing into a string cannot fail")
    }
}

/// A template cannot include itself, so nested blocks come through here.
fn nested(blocks: &[Block]) -> Blocks<'_> {
    Blocks { blocks }
}

impl Blocks<'_> {
    /// Percentages: where a stop lies, and the start and length of the way to it from the stop before.
    fn way(&self, points: &usize, stops: &[Stop], index: &usize) -> [String; 3] {
        let [from, to] = [index.saturating_sub(1), *index].map(|index| stops[index].along(*points));
        [to, from.min(to), (from - to).abs()].map(|fraction| format!("{:.2}", 100.0 * fraction))
    }

    fn width(&self, bar: &Bar, bars: &[Bar]) -> String {
        format!("{:.2}", 100.0 * bar.length(bars))
    }

    fn tone_of(&self, letter: impl std::borrow::Borrow<char>) -> &'static str {
        Tone::of_letter(*letter.borrow()).class()
    }
}
