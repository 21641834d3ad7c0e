use vdiag_record::{Attempt, Candidate, Hunt, Reading, Verdict};

use super::matrix::words::reading;
use super::requests::left_broken;
use super::shared::{risk_cells, server_name, share, table, tower_basis};
use crate::document::{Block, Cell, Document, Table, Tone};
use crate::format::count_of;
use crate::shell::command_line;

pub(super) fn page(result: &Hunt, rows: usize) -> Document {
    let mut blocks = Vec::new();
    if let Some(best) = result.best.and_then(|index| result.candidates.get(index)) {
        let place = best.risk.gemm.as_deref().unwrap_or_default();
        let (tone, found) = match best.risk.verdict {
            Some(Verdict::Overflows) => {
                (Tone::Bad, format!("This pattern overflows {place}, at {} of the ceiling.", share(&best.risk)))
            }
            None => (Tone::Warning, "The tower could not be judged on any pattern.".into()),
            Some(_) if best.risk.share.is_none() => (Tone::Good, "No GEMM of this model runs in f16.".into()),
            Some(_) => (
                Tone::Warning,
                format!("No pattern overflowed. The closest reaches {} of the ceiling in {place}.", share(&best.risk)),
            ),
        };
        blocks.push(Block::finding(tone, found));
        blocks.push(Block::Code(command_line(&best.command)));
        blocks.extend(result.file.clone().zip(result.preview.clone()).map(|picture| Block::Pictures(vec![picture])));
        blocks.push(Block::Text(
            best.observed.as_ref().map_or("It was not sent to a server; --url does that.".into(), |attempt| {
                observed(attempt, best.is_confirmed())
            }),
        ));
        blocks.extend(best.observed.iter().flat_map(|attempt| &attempt.warnings).map(Block::notice));
    }
    blocks.extend(result.left_broken.iter().map(|server| Block::notice(left_broken(server))));
    blocks.push(Block::Text(format!(
        "vdiag tried {} in {:.0} s.",
        count_of(result.tried as u64, "pattern"),
        result.seconds
    )));
    blocks.extend(tower_basis(&result.tower));
    blocks.push(Block::Table(ranking(result, rows)));
    Document::new(format!("A trigger for {}", result.tower.model.name), blocks)
}

fn observed(attempt: &Attempt, is_confirmed: bool) -> String {
    let server = server_name(attempt).unwrap_or("the server".into());
    let letters = &attempt.pattern;
    match attempt.reading {
        Reading::Healthy => format!("Not confirmed: {server} answered it well ({letters})."),
        Reading::NotMeasured | Reading::BrokenFromTheStart => {
            let reason = attempt.steps.iter().find_map(|step| step.reason.as_deref()).unwrap_or_default();
            format!("Not confirmed: {server} could not be tested ({reason}).")
        }
        _ if !is_confirmed => format!("Not confirmed: {server} fails in another way: {letters}, {}.", reading(attempt)),
        _ => format!("Confirmed on {server}: {letters}, {}.", reading(attempt)),
    }
}

pub(crate) fn ranking(result: &Hunt, rows: usize) -> Table {
    let row = |candidate: &Candidate| {
        let [verdict, peak, gemm] = risk_cells(&candidate.risk);
        let observed = candidate.observed.as_ref().map_or("not sent".into(), |attempt| attempt.pattern.to_string());
        [Cell::text(pattern(candidate)), verdict, peak, gemm, Cell::text(observed)]
    };
    table(["pattern", "verdict", "peak", "GEMM", "observed"], result.candidates.iter().take(rows).map(row))
}

/// The arguments between `vdiag pattern` and `-o`.
fn pattern(candidate: &Candidate) -> String {
    candidate.command.iter().skip(2).take_while(|word| *word != "-o").map(String::as_str).collect::<Vec<_>>().join(" ")
}

pub(crate) fn step(candidate: &Candidate) -> String {
    format!("{}  {}", share(&candidate.risk), pattern(candidate))
}
