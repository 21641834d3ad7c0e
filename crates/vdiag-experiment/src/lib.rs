//! Experiments on servers and towers: matrices of settings, checks, searches, hunts and diagnoses.
//!
//! Each job is a function from options to a record.

mod bisect;
mod checks;
mod config;
mod constraint;
mod controls;
mod curl;
mod diagnose;
mod error;
mod filler;
mod fixed_sequence;
mod for_server;
mod hunt;
mod job;
mod matrix;
mod names;
mod ocr;
mod ollama_trial;
mod probe;
mod repeats;
mod script;
mod sequence;
mod server_scan;
mod suspect;
mod target;
mod tester;
mod tracing;
mod untraceable;
mod warnings;

pub use bisect::{BisectSubject, Effort, Follow, Reduction, SearchRange, Span, bisect};
pub use config::read_text;
pub use diagnose::{Case, diagnose};
pub use error::Error;
pub use for_server::predict_for_server;
pub use hunt::find_trigger;
pub use job::{Event, JobEvent, RunOptions};
pub use matrix::{Experiment, Plan, run_matrix};
pub use probe::Probe;
pub use server_scan::scan_server;
pub use tester::Tester;
pub use tracing::TraceOptions;
