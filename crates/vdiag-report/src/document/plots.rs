//! Small drawings, and how they look in text.

use vdiag_record::Answer;

use super::Tone;
use crate::format::{count, printable};

/// Drawings are this many characters wide.
const WIDTH: usize = 48;

pub(crate) struct Stop {
    pub(crate) point: usize,
    pub(crate) label: String,
    pub(crate) answer: Answer,
}

pub(crate) struct Bar {
    pub(crate) label: String,
    pub(crate) count: u64,
    pub(crate) tone: Tone,
}

impl Stop {
    pub(super) fn letter(&self) -> char {
        match self.answer {
            Answer::Good => 'G',
            Answer::Bad => 'B',
            Answer::Untestable => '?',
        }
    }

    /// From 0 to 1.
    pub(super) fn along(&self, points: usize) -> f64 {
        (self.point as f64 / points.saturating_sub(1).max(1) as f64).min(1.0)
    }
}

impl Bar {
    /// From 0 to 1, against the longest of `all`.
    pub(super) fn length(&self, all: &[Self]) -> f64 {
        self.count as f64 / all.iter().map(|bar| bar.count).max().unwrap_or(0).max(1) as f64
    }
}

/// A picture with boxes on its hottest patches. Places are in percent of it.
pub(crate) struct HeatMap {
    /// A JPEG in base64.
    pub(crate) preview: Option<String>,
    pub(crate) size: [u32; 2],
    /// In the order that they are drawn.
    pub(crate) boxes: Vec<HotBox>,
    /// Where the first overflow is.
    pub(crate) ring: Option<[f32; 2]>,
}

pub(crate) struct HotBox {
    pub(crate) left: f32,
    pub(crate) top: f32,
    pub(crate) width: f32,
    pub(crate) height: f32,
    /// From 0 at the median patch to 1 at the hottest.
    pub(crate) heat: f32,
    pub(crate) rank: Option<usize>,
}

impl HeatMap {
    /// In pixels, at which it is no taller than the page can show.
    pub(super) fn shown_width(&self) -> u32 {
        (520.0 * (self.size[0] as f32 / self.size[1] as f32).min(1.0)).max(40.0) as u32
    }
}

/// All stops on one line. Where several share a character, a bad one shows.
pub(super) fn path(points: usize, stops: &[Stop]) -> String {
    let mut line = vec!['·'; WIDTH.min(points.max(2))];
    let last = line.len() - 1;
    let mut ordered: Vec<&Stop> = stops.iter().collect();
    ordered.sort_by_key(|stop| (stop.answer == Answer::Bad, stop.answer == Answer::Good));
    for stop in &ordered {
        line[(stop.along(points) * last as f64).round() as usize] = stop.letter();
    }
    ordered.sort_by_key(|stop| stop.point);
    let [first, last] = [ordered.first(), ordered.last()].map(|end| end.map_or("", |stop| &stop.label));
    printable(&format!("{first}  {}  {last}", String::from_iter(line))) + "\nG good, B bad, ? untestable, · not tried"
}

pub(super) fn bars(bars: &[Bar]) -> String {
    let line = |bar: &Bar| {
        let drawn = "█".repeat((bar.length(bars) * WIDTH as f64).ceil() as usize);
        format!("{:<11} {drawn} {}", bar.label, count(bar.count))
    };
    bars.iter().map(line).collect::<Vec<_>>().join("\n")
}
