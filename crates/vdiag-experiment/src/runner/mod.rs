//! Takes a script to a server, which is observed, or to a tower, which predicts.

mod attempt;
mod prediction;
mod tracing;
mod untraceable;

pub use self::attempt::Runner;
pub(crate) use self::prediction::{not_sent, predict};
pub use self::tracing::TraceOptions;
pub(crate) use self::tracing::has_run_an_encoder;
