use askama::Template;

use super::{Bar, Block, Document, Stop};
use crate::format::{count, printable, printable_lines};
use crate::table::Tone;

#[derive(Template)]
#[template(path = "document.html")]
struct Page<'a> {
    document: &'a Document,
}

impl Document {
    pub(crate) fn html(&self) -> String {
        Page { document: self }.render().expect("writing into a string cannot fail")
    }
}

impl Page<'_> {
    /// Percentages: where a stop lies, and the start and length of the way to it from the stop before.
    fn way(&self, points: &usize, stops: &[Stop], index: &usize) -> [String; 3] {
        let [from, to] = [index.saturating_sub(1), *index].map(|index| stops[index].along(*points));
        [to, from.min(to), (from - to).abs()].map(|share| format!("{:.2}", 100.0 * share))
    }

    fn width(&self, bar: &Bar, bars: &[Bar]) -> String {
        format!("{:.2}", 100.0 * bar.length(bars))
    }
}
