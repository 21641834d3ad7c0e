//! Markdown in which no text of a result can become markup, a link or a mention.

use vdiag_record::Activations;

use crate::finding::finding;
use crate::format::{command_line, printable, printable_lines};
use crate::table::{Cell, Table};
use crate::{engines, tables, words};

pub(crate) fn inline(text: &str) -> String {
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
pub(crate) fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest_run + 1));
    format!("{fence}text\n{}\n{fence}\n", printable_lines(text))
}

pub(crate) fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let text = |cell: &Cell| {
        inline(&cell.text)
            + &cell
                .share
                .iter()
                .filter(|share| !share.is_empty())
                .map(|share| format!(" ({share})"))
                .collect::<String>()
    };
    let rule = line(table.header.iter().map(|cell| if cell.numeric { "---:" } else { "---" }.into()).collect());
    let mut rows = std::iter::once(&table.header).chain(&table.rows).map(|row| line(row.iter().map(text).collect()));
    rows.next().into_iter().chain([rule]).chain(rows).collect()
}

pub(crate) fn activations(result: &Activations) -> String {
    let mut text = format!("# {}\n\n{}\n", inline(&words::model_name(result)), inline(&words::basis(result)));
    text.extend(result.engines.iter().map(|engine| format!("\n{}\n", inline(&engines::described(engine)))));
    text.extend(words::notices(result).iter().map(|(title, notice)| format!("\n**{title}.** {}\n", inline(notice))));
    text.extend(
        engines::verdicts(result).map(|verdicts| format!("\n{}\n\n{}", engines::VERDICTS_CAPTION, table(&verdicts))),
    );
    for image in &result.images {
        let finding = finding(result, image);
        text +=
            &format!("\n## {}\n\n**{}.** {}\n", inline(&result.title(image)), finding.label, inline(&finding.headline));
        text.extend(finding.details.iter().map(|detail| format!("\n{}\n", inline(detail))));
        text += &format!("\n{}\n\n{}", words::shape(image), table(&tables::by_block(result, image)));
    }
    let (command, version) = (fenced(&command_line(&result.command)), inline(&result.version));
    text + &format!("\n## Repeat this run\n\n{command}\nvdiag {version}, {}\n", inline(&result.device.platform))
}
