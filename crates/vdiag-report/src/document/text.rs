//! A document for the terminal, and as Markdown.

use vdiag_record::Answer;

use super::{Bar, Block, Document, Stop};
use crate::Terminal;
use crate::format::{count, printable, printable_lines};
use crate::markdown::{self, fenced, inline};
use crate::table::Tone;

/// Drawings are this many characters wide.
const WIDTH: usize = 48;

/// All stops on one line. Where several share a character, a bad one shows.
fn path(points: usize, stops: &[Stop]) -> String {
    let mut line = vec!['·'; WIDTH.min(points.max(2))];
    let (mut ordered, last) = (Vec::from_iter(stops), line.len() - 1);
    ordered.sort_by_key(|stop| (stop.answer == Answer::Bad, stop.answer == Answer::Good));
    ordered.iter().for_each(|stop| line[(stop.along(points) * last as f64).round() as usize] = stop.letter());
    ordered.sort_by_key(|stop| stop.point);
    let [first, last] = [ordered.first(), ordered.last()].map(|end| end.map_or("", |stop| &stop.label));
    printable(&format!("{first}  {}  {last}", String::from_iter(line))) + "\nG good, B bad, ? untestable, · not tried"
}

fn bars(bars: &[Bar]) -> String {
    let line = |bar: &Bar| {
        let drawn = "█".repeat((bar.length(bars) * WIDTH as f64).ceil() as usize);
        format!("{:<11} {drawn} {}", bar.label, count(bar.count))
    };
    Vec::from_iter(bars.iter().map(line)).join("\n")
}

impl Document {
    pub(crate) fn markdown(&self) -> String {
        let block = |block: &Block| match block {
            Block::Heading(text) => format!("\n## {}\n", inline(text)),
            Block::Subheading(text) => format!("\n### {}\n", inline(text)),
            Block::Finding(_, text) => format!("\n**{}**\n", inline(text.trim())),
            Block::Notice(text) => format!("\n> {}\n", inline(text)),
            Block::Text(text) => format!("\n{}\n", inline(text)),
            Block::List(lines) => {
                format!("\n{}", String::from_iter(lines.iter().map(|line| format!("- {}\n", inline(line)))))
            }
            Block::Code(text) => format!("\n{}", fenced(text)),
            Block::Table(table) => format!("\n{}", markdown::table(table)),
            Block::Path(points, stops) => format!("\n{}", fenced(&path(*points, stops))),
            Block::Bars(all) => format!("\n{}", fenced(&bars(all))),
            Block::Pictures(_) => String::new(),
        };
        format!("# {}\n{}", inline(&self.title), String::from_iter(self.blocks.iter().map(block)))
    }

    pub(crate) fn terminal(&self, terminal: &Terminal) -> String {
        let prose = |text: &str| terminal.prose(&printable(text), "");
        let block = |block: &Block| match block {
            Block::Heading(text) | Block::Subheading(text) => {
                format!("\n{}\n", terminal.painted(&printable(text), Tone::Plain))
            }
            Block::Finding(tone, text) => format!("\n{}\n", terminal.painted(prose(text).trim_end(), *tone)),
            Block::Notice(text) => format!("\n{}", prose(&format!("NOTE: {text}"))),
            Block::Text(text) => format!("\n{}", prose(text)),
            Block::List(lines) => {
                lines.iter().map(|line| terminal.prose(&format!("- {}", printable(line)), "  ")).collect()
            }
            Block::Code(text) => format!("\n  {}\n", printable_lines(text).replace('\n', "\n  ")),
            Block::Table(table) => format!("\n{}", terminal.table(table)),
            Block::Path(points, stops) => format!("\n{}\n", path(*points, stops)),
            Block::Bars(all) => format!("\n{}\n", bars(all)),
            Block::Pictures(_) => String::new(),
        };
        terminal.painted(&printable(&self.title), Tone::Plain)
            + "\n"
            + &String::from_iter(self.blocks.iter().map(block))
    }
}
