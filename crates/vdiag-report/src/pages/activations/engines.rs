//! The table that sets engines side by side.

use vdiag_record::{Activations, Image};

use crate::document::{Cell, Table, Tone};
use crate::format::share;
use crate::pages::words::verdict_name;

pub(crate) const VERDICTS_CAPTION: &str =
    "Verdicts by engine. A peak is the value most at risk, as a fraction of the ceiling:";

/// Images by engines, if there are several engines.
pub(crate) fn verdicts(result: &Activations) -> Option<Table> {
    let mut header = vec![Cell::text("image")];
    header.extend(result.engines.iter().map(|engine| Cell::text(&engine.name)));
    let verdict = |image: &Image| {
        let place = image.tightest().filter(|place| image.verdict.is_some() && place.is_in_f16());
        let peak = place.map_or(String::new(), |place| format!(", peak {}", share(place.max_abs)));
        Cell::text(format!("{}{peak}", verdict_name(image.verdict))).toned(Tone::of_verdict(image.verdict))
    };
    let row = |images: &[Image]| {
        let mut row: Vec<Cell> = [Cell::text(&images[0].path)].into_iter().chain(images.iter().map(verdict)).collect();
        row.resize(header.len(), Cell::text("not measured"));
        row
    };
    let engines = Some(result.engines.len()).filter(|&engines| engines > 1)?;
    Some(Table { rows: result.images.chunks(engines).map(row).collect(), header })
}
