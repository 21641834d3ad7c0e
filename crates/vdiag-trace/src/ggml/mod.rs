//! What the facts from the C library mean, by ggml's rules.

pub(crate) mod fault;
pub(crate) mod parameters;
pub(crate) mod part;
pub(crate) mod wrong_result;
