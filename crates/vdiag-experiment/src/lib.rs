//! Experiments on servers and towers: matrices of settings, checks, searches and hunts.
//!
//! Each job is a function from options to a record.

mod bisect;
mod changed;
mod checks;
pub mod compare;
mod config;
mod deadline;
mod error;
mod for_server;
mod hunt;
mod job;
mod matrix;
mod ollama_trial;
mod probe;
pub mod requests;
mod runner;
mod script;
mod sending;
mod server_scan;
mod tester;
mod weights;

pub use bisect::{BisectSubject, Effort, Follow, Reduction, SearchEvent, SearchRange, bisect};
pub use changed::{command_with, without_a_free_port};
pub use checks::{Weights, takes_a_suspect};
pub use config::read_text;
pub use deadline::Deadline;
pub use error::Error;
pub use for_server::{predict_as_described, predict_for_server};
pub use hunt::{HuntEvent, find_trigger};
pub use job::{Activity, RunOptions, unless_raised};
pub use matrix::{MatrixEvent, Plan, run_matrix};
pub use probe::{Probe, RequestOptions};
pub use runner::{Runner, TraceOptions};
pub use script::{SHORT_REPLY, Script, ScriptBuilder, asks_about_the_red_circle};
pub use server_scan::scan_server;
pub use tester::Tester;
pub use vdiag_trace::Checks;
pub use weights::{checkpoint_folder, hash_of};
