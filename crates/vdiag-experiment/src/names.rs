//! The names of steps that every sequence and check shares.

pub(crate) const GOOD: &str = "good";
pub(crate) const SUSPECT: &str = "suspect";
/// A step without an image.
pub(crate) const TEXT: &str = "text";
