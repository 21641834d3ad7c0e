//! Reads replies as their bytes arrive or from a log, and tells healthy ones from garbage. It does no networking.

mod classify;
mod judge;
mod log;
mod other_apis;
mod parser;
mod python_json;
#[cfg(test)]
mod recorded;
mod refusal;
mod tokens;
mod watch;

pub use classify::{Doubt, Judgement, classify, could_be_on_a_page, examine_reply, repetition};
pub use judge::{TransferEnd, judge};
pub use log::{LogError, LogOptions, classify_log};
pub use parser::{MAX_TEXT_BYTES, ReplyParser};
pub use refusal::{ServerError, blames_nan, tells_of_a_crash};
pub use watch::{Alarm, Flow, Patience, ReplyWatch, Sureness};
