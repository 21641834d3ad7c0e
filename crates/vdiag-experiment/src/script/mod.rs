//! What is sent in one session: a fixed list of requests, or those that a check chooses.

mod builder;
pub(crate) mod sequence;

pub(crate) use self::builder::defaults;
pub use self::builder::{SHORT_REPLY, Script, ScriptBuilder, asks_about_the_red_circle};
