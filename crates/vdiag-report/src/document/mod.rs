//! A report as a list of blocks, which any format can draw. Its text is not escaped yet.

mod html;
mod text;

use vdiag_record::{Answer, Origin};

use crate::format::command_line;
use crate::table::{Table, Tone};

pub(crate) struct Document {
    pub(crate) title: String,
    pub(crate) blocks: Vec<Block>,
}

pub(crate) enum Block {
    Heading(String),
    Subheading(String),
    /// What to take away.
    Finding(Tone, String),
    Notice(String),
    Text(String),
    List(Vec<String>),
    Code(String),
    Table(Table),
    /// A search along a line of so many points, step by step.
    Path(usize, Vec<Stop>),
    Bars(Vec<Bar>),
    /// Captions, and JPEGs in base64. Only HTML shows them.
    Pictures(Vec<(String, String)>),
}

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
    fn letter(&self) -> char {
        match self.answer {
            Answer::Good => 'G',
            Answer::Bad => 'B',
            Answer::Untestable => '?',
        }
    }

    /// From 0 to 1.
    fn along(&self, points: usize) -> f64 {
        (self.point as f64 / points.saturating_sub(1).max(1) as f64).min(1.0)
    }
}

impl Bar {
    /// From 0 to 1, against the longest of `all`.
    fn length(&self, all: &[Self]) -> f64 {
        self.count as f64 / all.iter().map(|bar| bar.count).max().unwrap_or(0).max(1) as f64
    }
}

impl Document {
    pub(crate) fn with_origin(mut self, origin: &Origin) -> Self {
        self.blocks.extend([
            Block::Heading("Repeat this run".into()),
            Block::Code(command_line(&origin.command)),
            Block::Text(format!("vdiag {}, {}", origin.version, origin.started)),
        ]);
        self
    }
}
