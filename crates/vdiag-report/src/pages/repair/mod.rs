//! The page of a repair.

mod outcome;
mod promoted;
mod rescaled;

use vdiag_record::{Image, Repair, Risk};

pub(crate) use self::outcome::outcome;
use super::activations::verdict_in_words;
use super::shared::{risk_cells, table};
use super::words;
use crate::document::{Block, Cell, Document, Table};
use crate::pages::shared::texts;
use crate::shell::command_line;

pub(super) fn page(result: &Repair) -> Document {
    let mut blocks = what_was_done(result);
    let what_is_left = match &result.rescaled {
        Some(rescaled) => rescaled::what_is_left(result, rescaled),
        None => promoted::what_is_left(result),
    };
    if !result.before.images.is_empty() {
        blocks.push(Block::Table(headroom(result)));
        blocks.push(Block::Text(format!(
            "A peak is the value most at risk, as a fraction of the f16 ceiling, under {}. {} Other images may \
             overflow elsewhere.",
            if result.before.engines.len() > 1 {
                "each engine's profile".into()
            } else {
                format!("the {} profile", result.before.engine)
            },
            words::basis(&result.before)
        )));
    }
    blocks.extend(what_is_left);
    let unjudged = result.after.images.iter().find(|image| image.verdict.is_none());
    blocks.extend(unjudged.map(|image| Block::notice(verdict_in_words(&result.after, image).headline)));
    blocks.extend(texts(&result.warnings).into_iter().map(Block::notice));
    blocks.extend(next_steps(result));
    Document::new(format!("Repair of {}", result.before.model.name), blocks)
}

pub(super) fn what_was_done(result: &Repair) -> Vec<Block> {
    match &result.rescaled {
        Some(rescaled) => rescaled::what_was_done(result, rescaled),
        None => promoted::what_was_done(result),
    }
}

fn next_steps(result: &Repair) -> Vec<Block> {
    if result.traced.is_some() && result.clean {
        return match &result.ollama_create {
            Some(create) => {
                vec![Block::Text("Give it to Ollama under a new name:".into()), Block::Code(command_line(create))]
            }
            None => vec![Block::Text("Serve it in place of the old weights.".into())],
        };
    }
    let check =
        if result.before.images.is_empty() || result.trace_again.is_some() { "vdiag trace" } else { "vdiag probe" };
    let text = match (&result.ollama_create, &result.output) {
        (Some(_), _) => format!("Give it to Ollama under a new name, and confirm with {check}:"),
        (None, Some(_)) if result.traced.is_some() => "This shows what is left:".into(),
        (None, Some(_)) if result.has_fault() => return Vec::new(),
        (None, Some(_)) => {
            let end = if result.trace_again.is_some() { ':' } else { '.' };
            format!("Serve it in place of the old weights, and confirm with {check}{end}")
        }
        (None, None) => return Vec::new(),
    };
    let commands =
        result.ollama_create.iter().chain(&result.trace_again).map(|command| Block::Code(command_line(command)));
    [Block::Text(text)].into_iter().chain(commands).collect()
}

pub(crate) fn headroom(result: &Repair) -> Table {
    let row = |(before, after): (&Image, &Image)| {
        let ([a, b, c], [d, e, f]) = (risk_cells(&Risk::of(before)), risk_cells(&Risk::of(after)));
        [Cell::text(result.before.title(before)), a, b, c, d, e, f]
    };
    let header = ["image", "before", "peak before", "GEMM before", "after", "peak after", "GEMM after"];
    table(header, result.before.images.iter().zip(&result.after.images).map(row))
}
