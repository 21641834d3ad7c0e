//! The names of steps that every sequence and check shares.

pub use vdiag_probe::TEXT_PROMPT;

pub const GOOD: &str = "good";
pub const SUSPECT: &str = "suspect";
/// A step without an image.
pub const TEXT: &str = "text";
/// A step of a sequence file that has its own captured request.
pub(crate) const REQUEST: &str = "request";

/// What results call a prompt that is under test by itself.
pub(crate) const PROMPT: &str = "the prompt";

pub const USUAL_PROMPT: &str = "Describe the image.";
