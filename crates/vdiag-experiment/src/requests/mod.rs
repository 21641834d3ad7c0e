//! What requests are made of, and how one is written down for someone without vdiag.

pub mod curl;
pub mod filler;
pub(crate) mod marks;
pub mod names;
pub mod suspect;
