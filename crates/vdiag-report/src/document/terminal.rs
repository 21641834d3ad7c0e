//! A document as text for the terminal.

use std::sync::LazyLock;

use comfy_table::{CellAlignment, Color, ContentArrangement, LineStyle, TableStyle};
use regex::{Captures, Regex};
use textwrap::{WordSeparator, WordSplitter};

use super::blocks::with_its_mark;
use super::folding::shown_rows;
use super::{Block, Cell, Conclusion, Document, Table, Tone, plots};
use crate::format::{count_of, printable, printable_lines};

/// Longer lines of prose are hard to read.
const WIDEST_PROSE: u16 = 100;
const WIDEST_TABLE_IN_A_FILE: u16 = 140;
static SHORT_CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"`[\w-][^`]{0,30}`").expect("it is fixed"));

/// Where the text will be shown. The default suits a file or a pipe.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terminal {
    width: Option<u16>,
    colour: bool,
    pub(crate) is_verbose: bool,
}

impl Terminal {
    pub fn new(width: Option<u16>, colour: bool) -> Self {
        Self { width, colour, is_verbose: false }
    }

    /// With every row of each table, and with the details that a page folds.
    pub fn verbose(self, is_verbose: bool) -> Self {
        Self { is_verbose, ..self }
    }

    pub(crate) fn document(&self, document: &Document) -> String {
        let title = self.bold(&document.title) + &printable(&document.title_note);
        let title = if document.title.is_empty() { String::new() } else { self.prose(&title, "") };
        title + &self.blocks(&document.blocks)
    }

    pub(crate) fn blocks(&self, blocks: &[Block]) -> String {
        blocks.iter().map(|block| self.block(block)).collect()
    }

    fn block(&self, block: &Block) -> String {
        let prose = |text: &str| self.prose(&printable(text), "");
        let item = |text: &str| self.prose(&format!("- {}", printable(text)), "  ");
        match block {
            Block::Heading(text) | Block::Subheading(text) => format!("\n{}\n", self.bold(text)),
            Block::Section { title, note, .. } => {
                format!("\n{}", self.prose(&format!("{}  {}", self.bold(title), printable(note)), ""))
            }
            Block::Conclusion(finding) => self.finding(finding),
            Block::Notice(Some(title), text) => self.labelled(title, Tone::Warning, text),
            Block::Notice(None, text) => format!("\n{}", prose(&format!("NOTE: {text}"))),
            Block::Text(text) => format!("\n{}", prose(text)),
            Block::Caption(text) => prose(text),
            Block::List(lines) | Block::Advice(lines) => lines.iter().map(|line| item(line)).collect(),
            Block::Points(points) => points
                .iter()
                .map(|(label, text)| self.prose(&format!("- {}: {}", self.bold(label), printable(text)), "  "))
                .collect(),
            Block::Facts(facts) => facts.iter().map(|(name, value)| item(&format!("{name}: {value}"))).collect(),
            Block::Code(text) | Block::Quote(_, text) => {
                format!("\n  {}\n", printable_lines(text).replace('\n', "\n  "))
            }
            Block::MarkedReply(label, parts) => {
                self.prose(&format!("{label}: {}", printable(&with_its_mark(parts))), "  ")
            }
            Block::Lines(lines) => lines.iter().map(|line| printable(line) + "\n").collect(),
            Block::LabelledLines(lines, indent) => self.labelled_lines(lines, *indent),
            Block::Step { letter, name, outcome, details } => {
                prose(&format!("{letter} {name} {outcome}. {}", details.join(". ")))
            }
            Block::LetterGrid(table, details) if self.is_verbose => {
                format!("\n{}", self.table(table)) + &details.iter().map(|row| self.blocks(row)).collect::<String>()
            }
            Block::Table(table) | Block::LetterGrid(table, _) => format!("\n{}", self.table(table)),
            Block::Details(summary, inside) if self.is_verbose => {
                format!("\n{}\n{}", self.bold(summary), self.blocks(inside))
            }
            Block::Path(points, stops) => format!("\n{}\n", plots::path(*points, stops)),
            Block::Bars(bars) => format!("\n{}\n", plots::bars(bars)),
            Block::Columns(columns) => columns.iter().map(|column| self.blocks(column)).collect(),
            Block::Only(forms, inside) if forms.terminal => self.blocks(inside),
            Block::Only(..) | Block::Chart(_) | Block::HeatMap(_) | Block::Pictures(_) | Block::Details(..) => {
                String::new()
            }
        }
    }

    fn finding(&self, finding: &Conclusion) -> String {
        let mut text = match &finding.label {
            Some(label) => format!("\n{}", self.labelled(label, finding.tone, &finding.headline)),
            None => {
                format!("\n{}\n", self.painted(self.prose(&printable(&finding.headline), "").trim_end(), finding.tone))
            }
        };
        for block in &finding.body {
            text += &match block {
                // It goes on from the headline, so no blank line comes first.
                Block::Text(sentence) => self.prose(&printable(sentence), ""),
                other => self.block(other),
            };
        }
        text
    }

    /// Lines that each start with a label of `indent` columns.
    pub(crate) fn labelled_lines(&self, lines: &[String], indent: usize) -> String {
        let wrapped = |line: &String| match self.width {
            Some(_) => self.prose(&printable(line), &" ".repeat(indent)),
            None => printable(line) + "\n",
        };
        lines.iter().map(wrapped).collect()
    }

    fn prose(&self, text: &str, hanging: &str) -> String {
        // Names and settings are never broken, so that they can be copied.
        let options = textwrap::Options::new(self.width.unwrap_or(WIDEST_PROSE).min(WIDEST_PROSE).into())
            .subsequent_indent(hanging)
            .break_words(false)
            .word_separator(WordSeparator::AsciiSpace)
            .word_splitter(WordSplitter::NoHyphenation);
        // A private-use character stands for a space that must not break.
        let joined = SHORT_CODE.replace_all(text, |span: &Captures| span[0].replace(' ', "\u{E000}"));
        textwrap::fill(&joined, options).replace('\u{E000}', " ") + "\n"
    }

    fn labelled(&self, label: &str, tone: Tone, text: &str) -> String {
        self.prose(&format!("{}: {}", self.painted(&label.to_uppercase(), tone), printable(text)), "")
    }

    fn letters(&self, cell: &Cell) -> comfy_table::Cell {
        let paint = |letter: char| self.painted(&letter.to_string(), Tone::of_letter(letter));
        comfy_table::Cell::new(cell.text.chars().map(paint).collect::<String>())
    }

    fn bold(&self, text: &str) -> String {
        self.painted(&printable(text), Tone::Plain)
    }

    /// Bold, and coloured by its tone.
    fn painted(&self, text: &str, tone: Tone) -> String {
        let code = match tone {
            Tone::Plain => "1",
            Tone::Good => "1;32",
            Tone::Warning => "1;33",
            Tone::Bad => "1;31",
        };
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }

    fn table(&self, table: &Table) -> String {
        let mut drawn = comfy_table::Table::new();
        drawn.load_style(TableStyle::new().header_separator(LineStyle::none().fill('─'))).force_no_tty();
        if self.colour {
            drawn.enforce_styling();
        }
        drawn
            .set_width(self.width.unwrap_or(WIDEST_TABLE_IN_A_FILE))
            .set_content_arrangement(ContentArrangement::Dynamic);
        drawn.set_header(table.header.iter().map(drawn_cell));
        let shown = if self.is_verbose { vec![true; table.rows.len()] } else { shown_rows(table) };
        for (row, _) in table.rows.iter().zip(&shown).filter(|(_, is_shown)| **is_shown) {
            drawn.add_row(row.iter().map(|cell| if cell.is_pattern { self.letters(cell) } else { drawn_cell(cell) }));
        }
        drawn.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
        match shown.iter().filter(|is_shown| !**is_shown).count() as u64 {
            0 => drawn.trim_fmt() + "\n",
            folded => {
                format!("{}\n... and {}, which --verbose shows\n", drawn.trim_fmt(), count_of(folded, "more row"))
            }
        }
    }
}

fn drawn_cell(cell: &Cell) -> comfy_table::Cell {
    let drawn = comfy_table::Cell::new(&cell.text).set_alignment(if cell.numeric {
        CellAlignment::Right
    } else {
        CellAlignment::Left
    });
    match cell.tone {
        Tone::Plain => drawn,
        Tone::Good => drawn.fg(Color::DarkGreen),
        Tone::Warning => drawn.fg(Color::DarkYellow),
        Tone::Bad => drawn.fg(Color::DarkRed),
    }
}
