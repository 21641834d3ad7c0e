//! What a report says about engines, and the tables that set them side by side.

use vdiag_record::{Activations, Engine, Image};

use crate::format::{count, printable, share, size};
use crate::table::{Cell, Table, Tone};
use crate::words::verdict_name;

pub(crate) const VERDICTS_CAPTION: &str =
    "Verdicts by engine, each with the share of the ceiling that the value most at risk reaches:";

/// What the engine is, what it was checked against, and what it leaves out.
pub(crate) fn described(engine: &Engine) -> String {
    let mut text = format!("Engine {}: {}.", engine.name, engine.about);
    match &engine.checked {
        Some(checked) => text += &format!(" Checked: {checked}."),
        None if engine.name != "reference" => text += " Not checked against a running build.",
        None => {}
    }
    if !engine.unmodelled.is_empty() {
        text += &format!(" Not modelled: {}.", engine.unmodelled.join("; "));
    }
    printable(&text)
}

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

/// What each image is resized to, and what it costs.
pub(crate) fn sizes(images: &[Image]) -> Table {
    let has_content = images.iter().any(|image| image.content.is_some());
    let mut header = vec![Cell::text("image"), Cell::text("engine"), Cell::number("size"), Cell::number("resized")];
    header.extend(has_content.then(|| Cell::number("picture in it")));
    header.extend(["tiles", "patches", "tokens"].map(Cell::number));
    let row = |image: &Image| {
        let mut row = vec![Cell::text(&image.path), Cell::text(&image.engine)];
        row.extend([image.size, image.resized].map(|sides| Cell::number(size(sides))));
        row.extend(has_content.then(|| Cell::number(size(image.content.unwrap_or(image.resized)))));
        row.extend([image.tiles, image.patches, image.tokens].map(|number| Cell::number(count(number as u64))));
        row
    };
    Table { header, rows: images.iter().map(row).collect() }
}
