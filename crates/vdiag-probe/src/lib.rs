//! Talks to vision-language servers: starts and stops them, streams their replies, and judges those.
//!
//! ```
//! use vdiag_record::Outcome;
//!
//! assert_eq!(vdiag_probe::classify("A red circle.", Some("stop")).outcome, Outcome::Healthy);
//! assert_eq!(vdiag_probe::classify(&"?".repeat(31), None).outcome, Outcome::GlyphRun);
//! ```

mod classify;
mod client;
mod dialect;
mod http;
mod image_host;
mod interrupt;
mod judge;
mod recognise;
#[cfg(test)]
mod recorded;
mod refusal;
mod secrets;
mod server;
mod wire;

pub use classify::{Judgement, classify, classify_with_thinking};
pub use client::{Client, Exchange, Manner, Question, Residency, Timeouts};
pub use dialect::Dialect;
pub use http::BaseUrl;
pub use image_host::{HostAddress, ImageHost, Route};
pub use interrupt::Interrupt;
pub use refusal::Refusal;
pub use secrets::Secrets;
pub use server::{Container, Launch, LogFacts, Mentions, Program, Running, free_port, run_command};

/// Why a server could not be tested. None of these says anything about an image.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Address(String),
    #[error("cannot run {program}: {reason}")]
    Spawn { program: String, reason: std::io::Error },
    #[error("{0}")]
    Command(String),
    #[error("{0}")]
    NotReady(String),
    #[error("{0}")]
    Model(String),
    #[error("interrupted")]
    Interrupted,
}
