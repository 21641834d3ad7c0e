//! A result as text for the terminal.

use comfy_table::{CellAlignment, Color, ContentArrangement, LineStyle, TableStyle};
use textwrap::{WordSeparator, WordSplitter};
use vdiag_record::{Activations, Bisect, Candidate, Image, Model, Record, Scan};

use crate::finding::finding;
use crate::format::printable;
use crate::table::{Cell, Table, Tone};
use crate::{advice, engines, pages, tables, words};

/// Longer lines of prose are hard to read.
const WIDEST_PROSE: u16 = 100;

/// Where the text will be shown. The default suits a file or a pipe.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terminal {
    width: Option<u16>,
    colour: bool,
}

impl Terminal {
    pub fn new(width: Option<u16>, colour: bool) -> Self {
        Self { width, colour }
    }

    /// What was run, and what to know before reading on. It needs no finished image.
    pub fn heading(&self, result: &Activations) -> String {
        let revision = result.model.revision.as_ref().map_or(String::new(), |commit| format!(" at {commit:.12}"));
        let mut text = self.painted(&words::model_name(result), Tone::Plain)
            + &printable(&revision)
            + "\n"
            + &self.prose(&words::basis(result), "");
        text.extend(result.engines.iter().map(|engine| self.prose(&engines::described(engine), "  ")));
        for (title, notice) in words::notices(result) {
            text += &self.labelled(title, Tone::Warning, &notice);
        }
        text
    }

    /// One image's table and verdict.
    pub fn image(&self, result: &Activations, image: &Image) -> String {
        let title = format!("{}  {}", self.painted(&printable(&result.title(image)), Tone::Plain), words::shape(image));
        let mut text = format!("\n{}", self.prose(&title, ""));
        let caption = "Max abs of each block's output in each lane, then of the largest value in it that \
                       must fit in f16, each with its share of the f16 ceiling (65,504):";
        text += &(self.prose(caption, "") + "\n");
        text += &self.table(&tables::by_block(result, image));
        let finding = finding(result, image);
        text += &format!("\n{}", self.labelled(&finding.label, finding.tone, &finding.headline));
        text + &finding.details.iter().map(|detail| self.prose(detail, "")).collect::<String>()
    }

    /// The images side by side, if there are several, and what to do.
    pub fn summary(&self, result: &Activations) -> String {
        let mut text = String::new();
        if let Some(place) = tables::compared_at(result) {
            text += &format!("\n{}\n", self.prose(&words::comparison(result, place), ""));
            text += &self.table(&tables::side_by_side(result, place));
        }
        if let Some(verdicts) = engines::verdicts(result) {
            text += &format!("\n{}\n{}", self.prose(engines::VERDICTS_CAPTION, ""), self.table(&verdicts));
        }
        let advice = advice::advice(result, true);
        if !advice.is_empty() {
            text += &format!("\n{}\n", self.painted("What to do", Tone::Plain));
            text.extend(advice.iter().map(|step| self.prose(&format!("- {step}"), "  ")));
        }
        text
    }

    /// The result of a search, a hunt, a scan or a repair.
    pub fn page(&self, record: &Record) -> String {
        const ROWS: usize = 10;
        pages::page(record, ROWS).map(|(page, _)| page.terminal(self)).unwrap_or_default()
    }

    /// One line for a search's last trial.
    pub fn trial(&self, result: &Bisect) -> String {
        pages::bisect::last_step(result)
    }

    /// One line for a pattern that a hunt has tried.
    pub fn candidate(&self, candidate: &Candidate) -> String {
        pages::hunt::step(candidate)
    }

    /// A sentence on the shards that a scan lacks, and one on those that are unfinished.
    pub fn gaps(&self, result: &Scan) -> Vec<String> {
        pages::scan::gaps(result)
    }

    /// The sizes and token counts of images that no tower has run on.
    pub fn tokens(&self, model: &Model, images: &[Image]) -> String {
        let note = "A server's count adds the chat template, and markers around the image and between its tiles.";
        let name = self.painted(&printable(&model.name), Tone::Plain);
        format!("{name}\n\n{}\n{}", self.table(&engines::sizes(images)), self.prose(note, ""))
    }

    /// Lines that each start with a label of `indent` columns.
    pub fn labelled_lines(&self, lines: &[String], indent: usize) -> String {
        let wrapped = |line: &String| match self.width {
            Some(_) => self.prose(&printable(line), &" ".repeat(indent)),
            None => printable(line) + "\n",
        };
        lines.iter().map(wrapped).collect()
    }

    pub(crate) fn prose(&self, text: &str, hanging: &str) -> String {
        // Names and settings are never broken, so that they can be copied.
        let options = textwrap::Options::new(self.width.unwrap_or(WIDEST_PROSE).min(WIDEST_PROSE).into())
            .subsequent_indent(hanging)
            .break_words(false)
            .word_separator(WordSeparator::AsciiSpace)
            .word_splitter(WordSplitter::NoHyphenation);
        textwrap::fill(text, options) + "\n"
    }

    fn labelled(&self, label: &str, tone: Tone, text: &str) -> String {
        self.prose(&format!("{}: {text}", self.painted(&label.to_uppercase(), tone)), "")
    }

    fn letters(&self, cell: &Cell) -> comfy_table::Cell {
        let paint = |letter: char| self.painted(&letter.to_string(), Tone::of_letter(letter));
        comfy_table::Cell::new(cell.text.chars().map(paint).collect::<String>())
    }

    /// Bold, and coloured by its tone.
    pub(crate) fn painted(&self, text: &str, tone: Tone) -> String {
        let code = match tone {
            Tone::Plain => "1",
            Tone::Good => "1;32",
            Tone::Warning => "1;33",
            Tone::Bad => "1;31",
        };
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub(crate) fn table(&self, table: &Table) -> String {
        let mut drawn = comfy_table::Table::new();
        drawn.load_style(TableStyle::new().header_separator(LineStyle::none().fill('─'))).force_no_tty();
        if self.colour {
            drawn.enforce_styling();
        }
        if let Some(width) = self.width {
            drawn.set_width(width).set_content_arrangement(ContentArrangement::Dynamic);
        }
        drawn.set_header(table.header.iter().map(drawn_cell));
        drawn.add_rows(
            table
                .rows
                .iter()
                .map(|row| row.iter().map(|cell| if cell.is_pattern { self.letters(cell) } else { drawn_cell(cell) })),
        );
        drawn.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
        drawn.trim_fmt() + "\n"
    }
}

fn drawn_cell(cell: &Cell) -> comfy_table::Cell {
    let text = cell.share.as_ref().map_or(cell.text.clone(), |share| format!("{} {share:>5}", cell.text));
    let drawn = comfy_table::Cell::new(text).set_alignment(if cell.numeric {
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
