//! Sends fixed requests in an open session, with the controls that their replies call for.

pub(crate) mod constraint;
pub(crate) mod controls;
pub(crate) mod fixed_sequence;
mod good_image;
pub(crate) mod ocr;
pub(crate) mod repeats;
pub(crate) mod warnings;
