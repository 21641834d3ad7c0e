//! The names of steps that every sequence and check shares.

pub(crate) const GOOD: &str = "good";
pub(crate) const SUSPECT: &str = "suspect";
/// A step without an image.
pub(crate) const TEXT: &str = "text";
/// A step of a sequence file that has its own captured request.
pub(crate) const REQUEST: &str = "request";

pub(crate) const USUAL_PROMPT: &str = "Describe the image.";
/// What a control without an image asks.
pub(crate) const TEXT_PROMPT: &str = "Name a colour.";
