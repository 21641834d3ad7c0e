//! Turns saved results into text for the terminal, HTML, Markdown, CSV and JUnit XML. It knows nothing of how they were made.
//!
//! Each result becomes one document, a list of blocks, which every form draws. Every string of a result is treated as
//! text from a stranger.

mod document;
mod export;
mod faults;
mod format;
mod junit;
mod pages;
mod redact;
mod shell;
mod terminal;

pub use document::Terminal;
pub use export::{Format, ScanCsv, join, render};
pub use format::printable;
pub use pages::diagnosis::trace_command;
pub use redact::Redactor;
pub use shell::command_line;
