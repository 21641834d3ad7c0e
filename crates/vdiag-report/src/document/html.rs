//! A document as one HTML file that needs no script and no network.

use askama::Template;

use super::blocks::{code_spans, command_spans};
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

#[derive(Template)]
#[template(path = "spans.html")]
struct Spans<'a> {
    /// Each with whether it is code.
    spans: Vec<(&'a str, bool)>,
}

fn sentence(text: &str) -> Spans<'_> {
    Spans { spans: command_spans(text) }
}

fn advice(text: &str) -> Spans<'_> {
    Spans { spans: code_spans(text).collect() }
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

    /// The labels of the first and the last point that was tried.
    fn ends<'a>(&self, stops: &'a [Stop]) -> [&'a str; 2] {
        let by_place = |stop: &&Stop| stop.point;
        [stops.iter().min_by_key(by_place), stops.iter().max_by_key(by_place)]
            .map(|end| end.map_or("", |stop| &stop.label))
    }

    fn width(&self, bar: &Bar, bars: &[Bar]) -> String {
        format!("{:.2}", 100.0 * bar.length(bars))
    }

    fn tone_of(&self, letter: impl std::borrow::Borrow<char>) -> &'static str {
        Tone::of_letter(*letter.borrow()).class()
    }
}
