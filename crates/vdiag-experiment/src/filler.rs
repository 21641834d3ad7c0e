//! Words that only make a prompt longer.

/// Short words that are one token each in common vocabularies.
const SENTENCE: &str = "the old map on the wall shows a long road that runs from the sea to a small town in the north";

pub(crate) fn words(count: usize) -> String {
    Vec::from_iter(SENTENCE.split(' ').cycle().take(count)).join(" ")
}

/// What a saved prompt has in their place.
pub(crate) fn stand_in(count: usize) -> String {
    format!("[{count} words of filler]")
}
