//! Turns saved results into text for the terminal, HTML, Markdown and CSV. It knows nothing of how they were made.
//!
//! Every string of a result is treated as text from a stranger.
//!
//! ```
//! let result = vdiag_record::Activations::default();
//! assert!(vdiag_report::html(&result).starts_with("<!doctype html>"));
//! ```

mod advice;
mod chart;
mod document;
mod engines;
mod export;
mod finding;
mod format;
mod html;
mod markdown;
mod matrix;
mod pages;
mod redact;
mod table;
mod tables;
mod terminal;
mod words;

pub use export::{Format, ScanCsv, join, render};
pub use format::{command_line, printable};
pub use html::html;
pub use matrix::matrix_html;
pub use redact::Redactor;
pub use terminal::Terminal;
