//! Markdown in which no text of a result can become markup, a link or a mention.

use super::blocks::{code_spans, command_spans, with_its_mark};
use super::{Block, Cell, Conclusion, Document, Table, plots};
use crate::format::{printable, printable_lines};

impl Document {
    pub(crate) fn markdown(&self) -> String {
        format!("# {}\n{}", inline(&self.title), blocks(&self.blocks))
    }
}

fn blocks(all: &[Block]) -> String {
    all.iter().map(block).collect()
}

fn block(block: &Block) -> String {
    match block {
        Block::Heading(text) => format!("\n## {}\n", inline(text)),
        Block::Subheading(text) => format!("\n### {}\n", inline(text)),
        Block::Section { title, note, .. } => format!("\n## {}\n\n{}\n", inline(title), inline(note)),
        Block::Conclusion(Conclusion { label: Some(label), headline, body, .. }) => {
            format!("\n**{}.** {}\n{}", inline(label), inline(headline), blocks(body))
        }
        Block::Conclusion(Conclusion { headline, body, .. }) => {
            format!("\n**{}**\n{}", inline(headline.trim()), blocks(body))
        }
        Block::Notice(Some(title), text) => format!("\n**{title}.** {}\n", sentence(text)),
        Block::Notice(None, text) => format!("\n> {}\n", sentence(text)),
        Block::Text(text) | Block::Caption(text) => format!("\n{}\n", sentence(text)),
        Block::List(lines) => list(lines.iter().map(|line| sentence(line))),
        Block::Advice(steps) => list(steps.iter().map(|step| with_code(code_spans(step)))),
        Block::Points(points) => {
            list(points.iter().map(|(label, text)| format!("**{}.** {}", inline(label), with_code(code_spans(text)))))
        }
        Block::Facts(facts) => list(facts.iter().map(|(name, value)| format!("{name}: {}", inline(value)))),
        Block::Code(text) | Block::Quote(_, text) => fenced(text),
        Block::MarkedReply(label, parts) => format!("\n{label}:\n{}", fenced(&with_its_mark(parts))),
        Block::Lines(lines) | Block::LabelledLines(lines, _) => fenced(&lines.join("\n")),
        Block::Step { letter, name, outcome, details } => {
            let sentences: Vec<String> = [outcome].into_iter().chain(details).map(|text| inline(text)).collect();
            format!("\n**{letter} {}** {}\n", inline(name), sentences.join(". ").trim_end())
        }
        Block::Table(rows) | Block::LetterGrid(rows, _) => format!("\n{}", table(rows)),
        Block::Path(points, stops) => fenced(&plots::path(*points, stops)),
        Block::Bars(bars) => fenced(&plots::bars(bars)),
        Block::Columns(columns) => columns.iter().map(|column| blocks(column)).collect(),
        Block::Only(forms, inside) if forms.markdown => blocks(inside),
        Block::Only(..) | Block::Chart(_) | Block::HeatMap(_) | Block::Pictures(_) | Block::Details(..) => {
            String::new()
        }
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("\n{}", items.map(|item| format!("- {item}\n")).collect::<String>())
}

/// No piece holds a backtick, so none can leave its code span.
fn with_code<'a>(spans: impl IntoIterator<Item = (&'a str, bool)>) -> String {
    let piece = |(piece, is_code)| if is_code { format!("`{}`", printable(piece)) } else { inline(piece) };
    spans.into_iter().map(piece).collect()
}

fn sentence(text: &str) -> String {
    with_code(command_spans(text))
}

fn inline(text: &str) -> String {
    let escape = |c: char| match c {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        // A word joiner keeps a forge from notifying whoever has that name.
        '@' => "@&#8288;".into(),
        _ if "\\`*_[]|#~$!".contains(c) => format!("\\{c}"),
        _ => c.to_string(),
    };
    printable(text).chars().map(escape).collect()
}

/// A code block that `text` cannot close.
fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest_run + 1));
    format!("\n{fence}text\n{}\n{fence}\n", printable_lines(text))
}

fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let text = |cell: &Cell| inline(&cell.text);
    let rule = line(table.header.iter().map(|cell| if cell.numeric { "---:" } else { "---" }.into()).collect());
    let mut rows = std::iter::once(&table.header).chain(&table.rows).map(|row| line(row.iter().map(text).collect()));
    rows.next().into_iter().chain([rule]).chain(rows).collect()
}
