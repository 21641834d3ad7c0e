//! What the pages of several kinds of result have in common.

use vdiag_record::{Attempt, Origin, PredictingTower, Risk, Server, Warning, Worded};

use super::words;
use crate::document::{Block, Cell, Document, Forms, Table, Tone};
use crate::shell::command_line;

pub(super) fn with_origin(mut document: Document, origin: &Origin) -> Document {
    let made_by = Block::Text(format!("vdiag {}, {}", origin.version, origin.started));
    document.blocks.push(how_to_repeat(&origin.command, vec![made_by]));
    document
}

/// A terminal has just shown the command.
pub(super) fn how_to_repeat(command: &[String], more: Vec<Block>) -> Block {
    let mut blocks = vec![Block::Heading("Repeat this run".into()), Block::Code(command_line(command))];
    blocks.extend(more);
    Block::Only(Forms::FILES, blocks)
}

pub(super) fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> Table {
    let rows: Vec<_> = rows.map(Vec::from).collect();
    let is_numeric = |column: usize| rows.first().is_some_and(|row| row[column].numeric);
    let header =
        header.iter().enumerate().map(|(column, name)| Cell { numeric: is_numeric(column), ..Cell::text(name) });
    Table { header: header.collect(), rows }
}

pub(super) fn share(risk: &Risk) -> String {
    risk.share.map_or("-".into(), |share| format!("{:.3}", share.0))
}

/// The verdict, the peak and the GEMM.
pub(super) fn risk_cells(risk: &Risk) -> [Cell; 3] {
    let verdict = Cell::text(words::verdict_name(risk.verdict)).toned(Tone::of_verdict(risk.verdict));
    [verdict, Cell::number(share(risk)), Cell::text(risk.gemm.as_deref().unwrap_or("none in f16"))]
}

/// Where predictions come from, and whether they are what-ifs.
pub(super) fn tower_basis(tower: &PredictingTower) -> Vec<Block> {
    let engine = tower.engine.as_ref().map_or(String::new(), |engine| format!(" under the {} profile", engine.name));
    let text = format!(
        "Predicted from the tower of {}{engine}, on {}. A peak is the value most at risk, as a fraction of the f16 ceiling.",
        tower.model.name,
        words::hardware(&tower.device)
    );
    let what_ifs = tower.scales.iter().map(|scale| Block::notice(words::what_if(scale)));
    [Block::Text(text)].into_iter().chain(what_ifs).collect()
}

/// The server's name, version and model.
pub(super) fn server_name(attempt: &Attempt) -> Option<String> {
    name_of(attempt.server.as_ref()?)
}

pub(super) fn name_of(server: &Server) -> Option<String> {
    let version = server.version.as_deref().unwrap_or("of unknown version");
    Some(format!("{} {version} with {}", server.kind?, server.model.as_deref().unwrap_or("an unknown model")))
}

/// Each item once, in the order of first sight.
pub(super) fn distinct(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

pub(super) fn texts(warnings: &[Worded<Warning>]) -> Vec<String> {
    warnings.iter().map(Worded::to_string).collect()
}
