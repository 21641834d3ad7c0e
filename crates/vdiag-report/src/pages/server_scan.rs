//! What a scan's page says where the images were sent to a server.

use vdiag_record::{Counts, Scan, Scanned, Server};

use super::requests::left_broken;
use super::shared::{name_of, risk_cells, table};
use crate::document::{Block, Cell, Table, Tone};
use crate::format::{count, count_of, listed};
use crate::pages::shared::texts;

/// They follow those of a scan with a tower.
pub(crate) const MORE_COLUMNS: [&str; 3] = ["outcome", "poisons", "reason"];
/// So few failures are named in the headline.
const NAMED: u64 = 3;

pub(crate) fn more_cells(image: &Scanned) -> [String; 3] {
    [
        image.outcome.unwrap_or_default().name().into(),
        image.poisons.map(|poisons| poisons.to_string()).unwrap_or_default(),
        image.reason.as_deref().unwrap_or_default().into(),
    ]
}

fn failures(result: &Scan) -> impl Iterator<Item = &Scanned> {
    result.worst.iter().filter(|image| image.has_failed())
}

pub(super) fn headline(result: &Scan) -> String {
    let Counts { marginal, overflows, not_measured, failed, .. } = result.counts;
    let all = count_of(result.counts.images(), "image");
    let names: Vec<&str> = failures(result).map(|image| image.path.as_str()).collect();
    let mut headline = match failed {
        0 => format!("The server answers {} of {all} well.", count(result.counts.images() - not_measured)),
        1..=NAMED => format!("The server fails on {failed} of {all}: {}.", listed(&names)),
        _ => format!("The server fails on {} of {all}.", count(failed)),
    };
    for (number, words) in
        [(overflows, "Answered well, with an overflow inside"), (marginal, "Marginal"), (not_measured, "Not measured")]
    {
        headline.extend((number > 0).then(|| format!(" {words}: {}.", count(number))));
    }
    headline
}

pub(super) fn basis(result: &Scan, server: &Server) -> Vec<Block> {
    let name = name_of(server).unwrap_or("an unknown server".into());
    let peaks = match &result.tracing {
        Some(tracing) => {
            let emulated = tracing
                .emulate
                .as_ref()
                .map(|gpu| format!(", with its f16 products emulated as on {gpu}. No GPU was run"));
            format!(
                " A peak is the largest absolute value in a matrix product, as a fraction of the f16 maximum. It was measured inside the server{}.",
                emulated.unwrap_or_default()
            )
        }
        None => String::new(),
    };
    let notices = result.left_broken.iter().map(left_broken).chain(texts(&result.warnings)).map(Block::notice);
    notices.chain([Block::Text(format!("Observed on {name}.{peaks}"))]).collect()
}

pub(super) fn worst(result: &Scan, rows: usize) -> Table {
    let cells = |image: &Scanned| {
        let outcome = Cell::text(image.outcome.unwrap_or_default().name());
        let after = image.poisons.map_or("", |poisons| if poisons { "was poisoned" } else { "worked" });
        [
            Cell::text(&image.path),
            if image.has_failed() { outcome.toned(Tone::Bad) } else { outcome },
            Cell::text(after),
        ]
    };
    let images = result.worst.iter().take(rows);
    if result.tracing.is_some() {
        let row = |image: &Scanned| {
            let ([path, outcome, after], [verdict, peak, weight]) = (cells(image), risk_cells(&image.risk));
            let weight = if image.risk.gemm.is_some() { weight } else { Cell::text("") };
            [path, outcome, after, verdict, peak, weight]
        };
        table(["image", "reply", "then the server", "verdict", "peak", "weight"], images.map(row))
    } else {
        let row = |image: &Scanned| {
            let [path, outcome, after] = cells(image);
            [path, outcome, after, Cell::text(image.reason.as_deref().unwrap_or_default())]
        };
        table(["image", "reply", "then the server", "why"], images.map(row))
    }
}
