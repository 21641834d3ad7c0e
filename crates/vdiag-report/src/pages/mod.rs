//! What the report of a search, a hunt, a scan or a repair says, and the page that joins runs.

pub(crate) mod bisect;
pub(crate) mod hunt;
pub(crate) mod joined;
pub(crate) mod repair;
pub(crate) mod scan;

use vdiag_record::{Attempt, Origin, PredictingTower, Record, Risk};

use crate::document::{Block, Document};
use crate::table::{Cell, Table, Tone};
use crate::words;

/// A page without its origin. `rows` limits a long table. `None` for the kinds that have reports of their own.
pub(crate) fn page(record: &Record, rows: usize) -> Option<(Document, &Origin)> {
    Some(match record {
        Record::Bisect(result) => (bisect::page(result, rows), &result.origin),
        Record::Hunt(result) => (hunt::page(result, rows), &result.origin),
        Record::Scan(result) => (scan::page(result, rows), &result.origin),
        Record::Repair(result) => (repair::page(result), &result.origin),
        _ => return None,
    })
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> Table {
    let rows = Vec::from_iter(rows.map(Vec::from));
    let is_numeric = |column: usize| rows.first().is_some_and(|row| row[column].numeric);
    let header =
        header.iter().enumerate().map(|(column, name)| Cell { numeric: is_numeric(column), ..Cell::text(name) });
    Table { header: header.collect(), rows }
}

fn share(risk: &Risk) -> String {
    risk.share.map_or("-".into(), |share| format!("{:.3}", share.0))
}

/// The verdict, the peak and the GEMM.
fn risk_cells(risk: &Risk) -> [Cell; 3] {
    let verdict = Cell::text(words::verdict_name(risk.verdict)).toned(Tone::of_verdict(risk.verdict));
    [verdict, Cell::number(share(risk)), Cell::text(risk.gemm.as_deref().unwrap_or("none in f16"))]
}

/// Where predictions come from, and whether they are what-ifs.
fn tower_basis(tower: &PredictingTower) -> Vec<Block> {
    let engine = tower.engine.as_ref().map_or(String::new(), |engine| format!(" under the {} profile", engine.name));
    let text = format!(
        "Predicted from the tower of {}{engine}, on {}. A peak is the value most at risk, as a share of the f16 ceiling.",
        tower.model.name,
        words::hardware(&tower.device)
    );
    let what_ifs = tower.scales.iter().map(|scale| Block::Notice(words::what_if(scale)));
    [Block::Text(text)].into_iter().chain(what_ifs).collect()
}

/// The server's name, version and model.
fn server_name(attempt: &Attempt) -> Option<String> {
    let server = attempt.server.as_ref()?;
    let version = server.version.as_deref().unwrap_or("of unknown version");
    Some(format!(
        "{} {version} with {}",
        server.dialect.as_ref()?,
        server.model.as_deref().unwrap_or("an unknown model")
    ))
}

/// Each item once, in the order of first sight.
fn distinct(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}
