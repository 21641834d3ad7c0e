//! Measures the tensors inside a running program. It knows no model family and no HTTP.
//!
//! There are two tracers: a C library for ggml, in `library/`, and a package for PyTorch and MLX, in `python/`. Both
//! are loaded into the program, and send peaks to a [`Tracer`]. That works out what went wrong first.

mod collector;
mod connection;
mod emulate;
mod error;
mod event;
mod fault;
mod fingerprints;
mod ggml;
mod listener;
mod python;
mod state;
mod tracer;

pub use emulate::Emulation;
pub use error::Error;
pub use fingerprints::{Fingerprints, Parameter, Pixels, ProductPrints};
pub use tracer::{Checks, Settings, Tracer};
pub use vdiag_numerics::Fingerprint;
