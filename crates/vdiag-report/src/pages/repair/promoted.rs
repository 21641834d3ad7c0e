//! What a wider stored type did.

use vdiag_record::Repair;

use super::outcome::{outcome, tone};
use crate::document::Block;
use crate::format::{count, listed_briefly, percent};
use crate::pages::activations::{advice, rescaling_step};

pub(super) fn what_was_done(result: &Repair) -> Vec<Block> {
    let wrote =
        |file| format!("Wrote {file}, with {} stored as {}.", listed_briefly(&result.promote), result.stored_as);
    let headline = match (&result.output, result.unexplained_error) {
        (Some(file), _) => format!("{} {}", wrote(file), outcome(result)),
        (None, _) if result.clean => "Every image is safe already, so no file was written.".into(),
        (None, Some(error)) if result.beyond_repair.is_empty() => format!(
            "Nothing overflows, so no file was written. But in f16, the tower's output is {} from the f32 one.",
            percent(error)
        ),
        (None, _) => "No stored type helps, so no file was written.".into(),
    };
    let mut blocks = vec![Block::finding(tone(result), headline)];
    if result.output.is_some() {
        let (added, tensors) = (count(result.bytes_added), listed_briefly(&result.tensors));
        blocks.push(Block::Text(format!("It is {added} bytes larger. Only these tensors changed: {tensors}.")));
    }
    blocks
}

pub(super) fn what_is_left(result: &Repair) -> Vec<Block> {
    if result.beyond_repair.is_empty() {
        return Vec::new();
    }
    let why = if result.beyond_repair.iter().any(|place| place == "patch_embed") {
        "the engine copies the patches into an f16 buffer for the convolution"
    } else {
        "the engine rounds to f16 there whatever the file stores"
    };
    vec![
        Block::notice(format!(
            "A stored type of {} cannot help {}: {why}.",
            result.stored_as,
            listed_briefly(&result.beyond_repair)
        )),
        Block::Subheading("What to do".into()),
        Block::Advice(rescaling_step(&result.before).into_iter().chain(advice(&result.after, false)).collect()),
    ]
}
