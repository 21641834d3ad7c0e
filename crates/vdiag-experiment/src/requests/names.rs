//! The names of steps that every sequence and check shares.

pub const GOOD: &str = "good";
pub const SUSPECT: &str = "suspect";
/// A step without an image.
pub const TEXT: &str = "text";
/// A step of a sequence file that has its own captured request.
pub(crate) const REQUEST: &str = "request";

pub const USUAL_PROMPT: &str = "Describe the image.";
/// What a control without an image asks.
pub const TEXT_PROMPT: &str = "Name a colour.";
