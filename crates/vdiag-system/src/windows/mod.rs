#![allow(unsafe_code, reason = "these are the calls of Windows that the standard library lacks")]

mod access;
pub(crate) mod channel;
pub(crate) mod family;
pub(crate) mod files;
mod handles;
pub(crate) mod machine;
