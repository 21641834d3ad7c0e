//! What a document is made of. Its text is not escaped yet.

use std::sync::LazyLock;

use regex::Regex;

use super::{Bar, Chart, HeatMap, Stop, Table, Tone};

#[derive(Default)]
pub(crate) struct Document {
    /// The command that made the result, if the title does not say.
    pub(crate) command: Option<&'static str>,
    /// A terminal shows no line for an empty one.
    pub(crate) title: String,
    /// It follows the title on a terminal.
    pub(crate) title_note: String,
    pub(crate) blocks: Vec<Block>,
}

pub(crate) enum Block {
    Heading(String),
    Subheading(String),
    /// A heading that a finding can link to by its `number`. Only HTML shows the `mark`, since it is far from any notice.
    Section {
        number: usize,
        title: String,
        mark: String,
        note: String,
    },
    Conclusion(Conclusion),
    /// What a reader must know before trusting the rest, with or without a title.
    Notice(Option<&'static str>, String),
    Text(String),
    /// Quieter than text, and close to what it explains.
    Caption(String),
    List(Vec<String>),
    /// A list in which commands and settings stand between backticks.
    Advice(Vec<String>),
    /// The same, each under a few words of its own.
    Points(Vec<(String, String)>),
    /// Names with their values.
    Facts(Vec<(&'static str, String)>),
    Code(String),
    /// A server's own text, with what it is.
    Quote(&'static str, String),
    /// A reply, with whose it is, in three parts of which the second is marked.
    MarkedReply(&'static str, [String; 3]),
    /// Lines that are neither wrapped nor indented.
    Lines(Vec<String>),
    /// Lines that each start with a label of so many columns.
    LabelledLines(Vec<String>, usize),
    /// One request: its letter, its name, what happened, and lesser details.
    Step {
        letter: char,
        name: String,
        outcome: String,
        details: Vec<String>,
    },
    Table(Table),
    /// A table whose rows hold patterns of letters. In HTML each row opens to its blocks.
    LetterGrid(Table, Vec<Vec<Block>>),
    /// A search along a line of so many points, step by step.
    Path(usize, Vec<Stop>),
    Bars(Vec<Bar>),
    /// Only HTML draws this and the next three.
    Chart(Chart),
    HeatMap(HeatMap),
    /// Captions, and JPEGs in base64.
    Pictures(Vec<(String, String)>),
    /// Folded under a summary.
    Details(String, Vec<Block>),
    /// Side by side where there is room.
    Columns(Vec<Vec<Block>>),
    Only(Forms, Vec<Block>),
}

/// What to take away.
#[derive(Default)]
pub(crate) struct Conclusion {
    pub(crate) tone: Tone,
    /// A verdict in a word or two.
    pub(crate) label: Option<String>,
    /// The number and the title of the section that it is about.
    pub(crate) section: Option<(usize, String)>,
    pub(crate) headline: String,
    pub(crate) body: Vec<Block>,
}

/// The forms that show a block. A terminal is read from its end and a page from its top, and a bug report must be short.
#[derive(Clone, Copy)]
pub(crate) struct Forms {
    pub(super) terminal: bool,
    pub(super) markdown: bool,
    pub(super) html: bool,
}

impl Forms {
    pub(crate) const ALL: Self = Self { terminal: true, markdown: true, html: true };
    pub(crate) const TERMINAL: Self = Self { terminal: true, markdown: false, html: false };
    pub(crate) const MARKDOWN: Self = Self { terminal: false, markdown: true, html: false };
    pub(crate) const HTML: Self = Self { terminal: false, markdown: false, html: true };
    pub(crate) const TEXT: Self = Self { terminal: true, markdown: true, html: false };
    pub(crate) const FILES: Self = Self { terminal: false, markdown: true, html: true };
}

impl Document {
    pub(crate) fn new(title: impl Into<String>, blocks: Vec<Block>) -> Self {
        Self { title: title.into(), blocks, ..Self::default() }
    }
}

impl Block {
    pub(crate) fn finding(tone: Tone, headline: String) -> Self {
        Self::Conclusion(Conclusion { tone, headline, ..Conclusion::default() })
    }

    pub(crate) fn notice(text: impl Into<String>) -> Self {
        Self::Notice(None, text.into())
    }
}

/// The pieces of a step of advice, each with whether it is code.
pub(super) fn code_spans(advice: &str) -> impl Iterator<Item = (&str, bool)> {
    advice.split('`').zip([false, true].into_iter().cycle()).filter(|(piece, _)| !piece.is_empty())
}

/// The same for any other sentence, which may quote a server. There only commands and options are code.
pub(super) fn command_spans(sentence: &str) -> Vec<(&str, bool)> {
    static COMMAND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("`((?:vdiag |--?[a-z])[^`]*)`").expect("it is fixed"));
    let (mut spans, mut end) = (Vec::new(), 0);
    for found in COMMAND.find_iter(sentence) {
        spans.extend([(&sentence[end..found.start()], false), (found.as_str().trim_matches('`'), true)]);
        end = found.end();
    }
    spans.push((&sentence[end..], false));
    spans
}

/// In text, where the marked part stands between double brackets.
pub(super) fn with_its_mark([before, marked, after]: &[String; 3]) -> String {
    if marked.is_empty() { format!("{before}{after}") } else { format!("{before}[[{marked}]]{after}") }
}
