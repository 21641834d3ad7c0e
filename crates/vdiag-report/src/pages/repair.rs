use vdiag_record::{Image, Repair, Risk};

use super::activations::{advice, verdict_in_words};
use super::shared::{risk_cells, table};
use super::words;
use crate::document::{Block, Cell, Document, Table, Tone};
use crate::format::{command_line, count, listed};

pub(super) fn page(result: &Repair) -> Document {
    let names = |names: &[String]| listed(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let promoted = names(&result.promote);
    let stored = &result.stored_as;
    let added = count(result.bytes_added);
    let headline = match (&result.output, result.clean) {
        (Some(file), true) => format!("Wrote {file}, with {promoted} stored as {stored}. Every image is safe with it."),
        (Some(file), false) => format!("Wrote {file}, with {promoted} stored as {stored}. It is not enough."),
        (None, true) => "Every image is safe already, so no file was written.".into(),
        (None, false) => "No stored type helps, so no file was written.".into(),
    };
    let mut blocks = vec![Block::finding(if result.clean { Tone::Good } else { Tone::Bad }, headline)];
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
        let why = if result.beyond_repair.iter().any(|place| place == "patch_embed") {
            "the engine copies the patches into an f16 buffer for the convolution"
        } else {
            "the engine rounds to f16 there whatever the file stores"
        };
        blocks.push(Block::notice(format!(
            "A stored type of {stored} cannot help {}: {why}.",
            names(&result.beyond_repair)
        )));
        blocks.extend([Block::Subheading("What to do".into()), Block::Advice(advice(&result.after, false))]);
    } else if !result.clean {
        let unjudged = result.after.images.iter().filter(|image| image.verdict.is_none());
        blocks.extend(unjudged.take(1).map(|image| Block::notice(verdict_in_words(&result.after, image).headline)));
    }
    blocks.extend(result.warnings.iter().cloned().map(Block::notice));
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
    Document::new(format!("Repair of {}", result.before.model.name), blocks)
}

pub(crate) fn headroom(result: &Repair) -> Table {
    let row = |(before, after): (&Image, &Image)| {
        let ([a, b, c], [d, e, f]) = (risk_cells(&Risk::of(before)), risk_cells(&Risk::of(after)));
        [Cell::text(&before.path), a, b, c, d, e, f]
    };
    let header = ["image", "before", "peak before", "GEMM before", "after", "peak after", "GEMM after"];
    table(header, result.before.images.iter().zip(&result.after.images).map(row))
}
