//! Measures the tensors inside a running ggml program. It knows no model family and no HTTP.
//!
//! A small C library, in `library/`, is loaded into the program. It stops after each node of a graph and sends that
//! node's peaks, and how far it is from its reference, to a [`Tracer`]. That works out what went wrong first.

mod collector;
mod connection;
mod emulate;
mod error;
mod event;
mod fault;
mod fingerprints;
mod listener;
mod part;
mod state;
mod tracer;
mod wrong_result;

pub use emulate::Emulation;
pub use error::Error;
pub use fingerprints::{Fingerprints, Parameter, Pixels, ProductPrints};
pub use tracer::{Checks, Settings, Tracer};
