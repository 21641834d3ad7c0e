//! Any record in any format.

use std::io::{self, Write};

use vdiag_record::{Activations, Record, Scanned};

use crate::format::printable_lines;
use crate::table::Table;
use crate::{markdown, matrix, pages};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Html,
    Markdown,
    Csv,
}

/// `None` for a scan's CSV, which [`ScanCsv`] writes.
pub fn render(record: &Record, format: Format) -> Option<String> {
    Some(match (record, format) {
        (Record::Activations(result), Format::Html) => crate::html(result),
        (Record::Activations(result), Format::Markdown) => markdown::activations(result),
        (Record::Activations(result), Format::Csv) => csv(stage_rows(result)),
        (Record::Matrix(result), Format::Html) => matrix::matrix_html(result),
        (Record::Matrix(result), Format::Markdown) => matrix::markdown(result),
        (Record::Matrix(result), Format::Csv) => csv(matrix::csv_rows(result)),
        (Record::Bisect(result), Format::Csv) => csv(table_rows(pages::bisect::steps(result))),
        (Record::Hunt(result), Format::Csv) => csv(table_rows(pages::hunt::ranking(result, usize::MAX))),
        (Record::Repair(result), Format::Csv) => csv(table_rows(pages::repair::headroom(result))),
        (_, Format::Csv) => return None,
        _ => {
            let (page, origin) = pages::page(record, if format == Format::Html { usize::MAX } else { 40 })?;
            let page = page.with_origin(origin);
            if format == Format::Html { page.html() } else { page.markdown() }
        }
    })
}

/// Several runs as one page of symptom, cause and fix. As CSV, their rows under one header, if they have the same.
pub fn join(records: &[Record], format: Format) -> Option<String> {
    match format {
        Format::Html => Some(pages::joined::joined(records).html()),
        Format::Markdown => Some(pages::joined::joined(records).markdown()),
        Format::Csv => {
            let tables = records.iter().map(|record| render(record, format)).collect::<Option<Vec<_>>>()?;
            let (header, _) = tables.first()?.split_once('\n')?;
            let header = format!("{header}\n");
            Some(header.clone() + &tables.iter().map(|table| table.strip_prefix(&header)).collect::<Option<String>>()?)
        }
    }
}

/// A scan's CSV, row by row, since its result holds only the worst images.
pub struct ScanCsv<W: Write>(::csv::Writer<W>);

impl<W: Write> ScanCsv<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut writer = ::csv::Writer::from_writer(out);
        writer.write_record(pages::scan::COLUMNS)?;
        Ok(Self(writer))
    }

    pub fn add(&mut self, image: &Scanned) -> io::Result<()> {
        self.0.write_record(pages::scan::row(image).iter().map(|text| defused(text))).map_err(|error| {
            match error.into_kind() {
                ::csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            }
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn table_rows(table: Table) -> Vec<Vec<String>> {
    [table.header].into_iter().chain(table.rows).map(|row| row.into_iter().map(|cell| cell.text).collect()).collect()
}

fn stage_rows(result: &Activations) -> Vec<Vec<String>> {
    let mut rows =
        vec![["image", "verdict", "lane", "stage", "max_abs", "non_finite", "error", "engine"].map(Into::into).into()];
    for image in &result.images {
        let verdict = crate::finding::finding(result, image).label;
        for (name, lane) in &image.lanes {
            rows.extend(lane.stages.iter().map(|stage| {
                let (peak, error) =
                    (stage.max_abs.0.to_string(), stage.error.map_or(String::new(), |error| error.0.to_string()));
                vec![
                    image.path.clone(),
                    verdict.clone(),
                    name.clone(),
                    stage.name.clone(),
                    peak,
                    stage.non_finite.to_string(),
                    error,
                    if image.engine.is_empty() { &result.engine } else { &image.engine }.clone(),
                ]
            }));
        }
    }
    rows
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
