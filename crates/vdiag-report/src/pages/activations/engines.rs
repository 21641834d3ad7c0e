//! The table that sets engines side by side.

use vdiag_record::{Activations, Image};

use crate::document::{Cell, Table, Tone};
use crate::format::share;
use crate::pages::words::verdict_name;

pub(crate) const VERDICTS_CAPTION: &str =
    "Verdicts by engine, each with the fraction of the ceiling that the value most at risk reaches:";

/// Images by engines, if there are several engines.
pub(crate) fn verdicts(result: &Activations) -> Option<Table> {
    let mut header = vec![Cell::text("image")];
    header.extend(result.engines.iter().map(|engine| Cell::text(&engine.name)));
    let verdict = |image: &Image| Cell {
        share: image
            .tightest()
            .filter(|place| image.verdict.is_some() && place.is_in_f16())
            .map(|place| share(place.max_abs)),
        ..Cell::text(verdict_name(image.verdict)).toned(Tone::of_verdict(image.verdict))
    };
    let row = |images: &[Image]| {
        let mut row: Vec<Cell> = [Cell::text(&images[0].path)].into_iter().chain(images.iter().map(verdict)).collect();
        row.resize(header.len(), Cell::text("not measured"));
        row
    };
    let engines = Some(result.engines.len()).filter(|&engines| engines > 1)?;
    Some(Table { rows: result.images.chunks(engines).map(row).collect(), header })
}
