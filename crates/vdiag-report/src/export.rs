//! Any record in any format.

use vdiag_record::{Activations, Record};

use crate::format::printable_lines;
use crate::{markdown, matrix};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Html,
    Markdown,
    Csv,
}

/// `None` for a kind of record that this release cannot show.
pub fn render(record: &Record, format: Format) -> Option<String> {
    Some(match (record, format) {
        (Record::Activations(result), Format::Html) => crate::html(result),
        (Record::Activations(result), Format::Markdown) => markdown::activations(result),
        (Record::Activations(result), Format::Csv) => csv(stage_rows(result)),
        (Record::Matrix(result), Format::Html) => matrix::matrix_html(result),
        (Record::Matrix(result), Format::Markdown) => matrix::markdown(result),
        (Record::Matrix(result), Format::Csv) => csv(matrix::csv_rows(result)),
        _ => return None,
    })
}

fn stage_rows(result: &Activations) -> Vec<Vec<String>> {
    let mut rows =
        vec![["image", "verdict", "lane", "stage", "max_abs", "non_finite", "error", "engine"].map(Into::into).into()];
    for image in &result.images {
        let verdict = crate::words::finding(result, image).label;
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

fn csv(rows: Vec<Vec<String>>) -> String {
    // A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    let defuse = |text: &String| {
        let is_formula =
            text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err() && text != "-";
        format!("{}{}", if is_formula { "'" } else { "" }, printable_lines(text))
    };
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.write_record(row.iter().map(defuse))).expect("the rows are equally long");
    String::from_utf8_lossy(&writer.into_inner().expect("writing into memory cannot fail")).into_owned()
}
