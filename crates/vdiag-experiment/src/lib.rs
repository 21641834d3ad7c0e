//! Experiments: a matrix of settings, with a sequence of requests sent to a server or a tower in each cell.
//!
//! ```no_run
//! use vdiag_experiment::{Experiment, Plan};
//!
//! let plan = Plan::read("matrix.toml".as_ref())?;
//! let mut experiment = Experiment::new(&plan, "out".as_ref(), &Default::default());
//! for index in experiment.pending() {
//!     println!("{}", experiment.run(index, &mut |_| {})?.shown.pattern);
//! }
//! # Ok::<(), vdiag_experiment::Error>(())
//! ```

mod doubts;
mod experiment;
mod file;
mod findings;
mod machine;
mod picture;
mod plan;
mod sequence;
mod server_target;
mod tower_target;
mod visit;

use std::path::PathBuf;

pub use experiment::{Event, Experiment};
pub use file::{find_engine, read_text};
pub use machine::{Choice, Device, Machine};
pub use plan::{Plan, Probe, Rehearsal};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{path}: {reason}")]
    File { path: PathBuf, reason: String },
    #[error("{path}:{line}: {reason}")]
    Line { path: PathBuf, line: usize, reason: String },
    #[error("{0}")]
    Invalid(String),
    #[error("the saved run has a cell ({0}) that this matrix no longer has, or whose settings or images have changed")]
    Changed(String),
    #[error(transparent)]
    Tower(#[from] vdiag_tower::Error),
    #[error(transparent)]
    Cuda(#[from] vdiag_cuda::Error),
    #[error("interrupted")]
    Interrupted,
}
