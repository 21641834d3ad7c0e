use vdiag_record::{Image, Repair, Risk};

use super::{risk_cells, table};
use crate::advice::advice;
use crate::document::{Block, Document};
use crate::finding::finding;
use crate::format::{command_line, count, listed};
use crate::table::{Cell, Table, Tone};
use crate::words;

pub(super) fn page(result: &Repair) -> Document {
    let names = |names: &[String]| listed(&Vec::from_iter(names.iter().map(String::as_str)));
    let (promoted, stored, added) = (names(&result.promote), &result.stored_as, count(result.bytes_added));
    let headline = match (&result.output, result.clean) {
        (Some(file), true) => format!("Wrote {file}, with {promoted} stored as {stored}. Every image is safe with it."),
        (Some(file), false) => format!("Wrote {file}, with {promoted} stored as {stored}. It is not enough."),
        (None, true) => "Every image is safe already, so no file was written.".into(),
        (None, false) => "No stored type helps, so no file was written.".into(),
    };
    let mut blocks = vec![Block::Finding(if result.clean { Tone::Good } else { Tone::Bad }, headline)];
    if result.output.is_some() {
        blocks.push(Block::Text(format!(
            "It is {added} bytes larger. Only these tensors changed: {}.",
            names(&result.tensors)
        )));
    }
    blocks.push(Block::Table(headroom(result)));
    blocks.push(Block::Text(format!(
        "A peak is the value most at risk, as a share of the f16 ceiling, under the {} profile. {} Other images may \
         overflow elsewhere.",
        result.before.engine,
        words::basis(&result.before)
    )));
    if !result.beyond_repair.is_empty() {
        let why = match result.beyond_repair.iter().any(|place| place == "patch_embed") {
            true => "the engine copies the patches into an f16 buffer for the convolution",
            false => "the engine rounds to f16 there whatever the file stores",
        };
        blocks.push(Block::Notice(format!(
            "A stored type of {stored} cannot help {}: {why}.",
            names(&result.beyond_repair)
        )));
        blocks.extend([Block::Subheading("What to do".into()), Block::List(advice(&result.after, false))]);
    } else if !result.clean {
        let unjudged = result.after.images.iter().filter(|image| image.verdict.is_none());
        blocks.extend(unjudged.take(1).map(|image| Block::Notice(finding(&result.after, image).headline)));
    }
    blocks.extend(result.warnings.iter().cloned().map(Block::Notice));
    match (&result.ollama_create, &result.output) {
        (Some(command), _) => blocks.extend([
            Block::Text("Give it to Ollama under a new name, and confirm with vdiag probe:".into()),
            Block::Code(command_line(command)),
        ]),
        (None, Some(_)) => {
            blocks.push(Block::Text("Serve it in place of the old file, and confirm with vdiag probe.".into()))
        }
        (None, None) => {}
    }
    Document { title: format!("Repair of {}", result.before.model.name), blocks }
}

pub(crate) fn headroom(result: &Repair) -> Table {
    let row = |(before, after): (&Image, &Image)| {
        let ([a, b, c], [d, e, f]) = (risk_cells(&Risk::of(before)), risk_cells(&Risk::of(after)));
        [Cell::text(&before.path), a, b, c, d, e, f]
    };
    let header = ["image", "before", "peak before", "GEMM before", "after", "peak after", "GEMM after"];
    table(header, result.before.images.iter().zip(&result.after.images).map(row))
}
