//! Any record in any format.

use std::io::{self, Write};

use vdiag_record::{Record, Scan, Scanned};

use crate::document::Table;
use crate::format::printable_lines;
use crate::junit::junit;
use crate::pages;

/// A bug report has room for so many rows of a long table.
const MARKDOWN_ROWS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Html,
    Markdown,
    Csv,
    Junit,
}

/// `None` for a scan's CSV, which [`ScanCsv`] writes.
pub fn render(record: &Record, format: Format) -> Option<String> {
    match format {
        Format::Html => Some(pages::page(record, usize::MAX).html()),
        Format::Markdown => Some(pages::page(record, MARKDOWN_ROWS).markdown()),
        Format::Junit => Some(junit(std::slice::from_ref(record))),
        Format::Csv => Some(csv(match record {
            Record::Activations(result) if result.gate.is_some() => table_rows(pages::gate::worst_cases(result)),
            Record::Activations(result) => pages::activations::csv_rows(result),
            Record::Matrix(result) => pages::matrix::csv_rows(result),
            Record::Bisect(result) => table_rows(pages::bisect::steps(result)),
            Record::Hunt(result) => table_rows(pages::hunt::ranking(result, usize::MAX)),
            Record::Repair(result) => table_rows(pages::repair::headroom(result)),
            Record::Diagnosis(result) => table_rows(pages::diagnosis::stages::grid(result)),
            Record::Guard(result) => table_rows(pages::guard::incidents(result, usize::MAX)),
            Record::Comparison(result) => table_rows(pages::comparison::references(result)),
            Record::Scan(_) => return None,
        })),
    }
}

/// Several runs as one page of symptom, cause and fix. As CSV, their rows under one header, if they have the same.
pub fn join(records: &[Record], format: Format) -> Option<String> {
    match format {
        Format::Html => Some(pages::joined::joined(records).html()),
        Format::Markdown => Some(pages::joined::joined(records).markdown()),
        Format::Junit => Some(junit(records)),
        Format::Csv => {
            let tables = records.iter().map(|record| render(record, format)).collect::<Option<Vec<_>>>()?;
            let (header, _) = tables.first()?.split_once('\n')?;
            let header = format!("{header}\n");
            Some(header.clone() + &tables.iter().map(|table| table.strip_prefix(&header)).collect::<Option<String>>()?)
        }
    }
}

/// A scan's CSV, row by row, since its result holds only the worst images.
pub struct ScanCsv<W: Write> {
    writer: ::csv::Writer<W>,
    has_outcomes: bool,
}

impl<W: Write> ScanCsv<W> {
    pub fn new(out: W) -> io::Result<Self> {
        Self::of(&Scan::default(), out)
    }

    /// A scan on a server has more columns.
    pub fn of(scan: &Scan, out: W) -> io::Result<Self> {
        let has_outcomes = scan.server.is_some();
        let mut writer = ::csv::Writer::from_writer(out);
        let more = pages::server_scan::MORE_COLUMNS.into_iter().filter(|_| has_outcomes);
        writer.write_record(pages::scan::COLUMNS.into_iter().chain(more))?;
        Ok(Self { writer, has_outcomes })
    }

    pub fn add(&mut self, image: &Scanned) -> io::Result<()> {
        let mut cells = pages::scan::row(image);
        if self.has_outcomes {
            cells.extend(pages::server_scan::more_cells(image));
        }
        self.writer.write_record(cells.iter().map(|text| defused(text))).map_err(|error| match error.into_kind() {
            ::csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

fn table_rows(table: Table) -> Vec<Vec<String>> {
    [table.header].into_iter().chain(table.rows).map(|row| row.into_iter().map(|cell| cell.text).collect()).collect()
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn defused(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err() && text != "-";
    format!("{}{}", if is_formula { "'" } else { "" }, printable_lines(text))
}

fn csv(rows: Vec<Vec<String>>) -> String {
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    rows.iter()
        .try_for_each(|row| writer.write_record(row.iter().map(|text| defused(text))))
        .expect("the rows are equally long");
    String::from_utf8_lossy(&writer.into_inner().expect("writing into memory cannot fail")).into_owned()
}
