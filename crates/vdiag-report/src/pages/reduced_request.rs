//! What a search has left of a captured request.

use vdiag_record::{ReducedRequest, RequestSize};

use crate::document::Block;
use crate::format::{count_of, listed};

fn in_words(size: &RequestSize) -> String {
    let fields = if size.fields.is_empty() { "no option".into() } else { size.fields.join(", ") };
    let counts = [(size.messages, "message"), (size.images, "image"), (size.words, "word")];
    let [messages, images, words] = counts.map(|(number, noun)| count_of(number as u64, noun));
    listed(&[&messages, &images, &words, &fields])
}

/// `fails` says how, and is `None` if it never did.
pub(super) fn headline(reduced: &ReducedRequest, fails: Option<&String>) -> String {
    match fails {
        Some(fails) => format!("The request still {fails} with {}.", in_words(&reduced.after)),
        None => "The whole request passes, so there is nothing to reduce.".into(),
    }
}

pub(super) fn what_is_left(ReducedRequest { file, curl, before, after }: &ReducedRequest) -> Vec<Block> {
    let Some(file) = file else { return Vec::new() };
    let images = match (after.images, after.own_images) {
        (0, _) => "",
        (_, 0) => " It fails with a good image too, so none of yours is left in it.",
        _ => " It still holds an image of yours, so look at it before you share it.",
    };
    let text =
        format!("It had {}.{images} It is saved as {file}, and this sends it from the run's folder:", in_words(before));
    [Block::Text(text)].into_iter().chain(curl.clone().map(Block::Code)).collect()
}
