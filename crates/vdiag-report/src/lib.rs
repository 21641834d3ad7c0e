//! Turns saved results into text for the terminal and into HTML. It knows nothing of how they were made.
//!
//! Every string of a result is treated as text from a stranger.
//!
//! ```
//! let result = vdiag_record::Activations::default();
//! assert!(vdiag_report::html(&result).starts_with("<!doctype html>"));
//! ```

mod chart;
mod format;
mod html;
mod table;
mod tables;
mod terminal;
mod words;

pub use format::printable;
pub use html::html;
pub use terminal::Terminal;
