//! Experiments on servers and towers: matrices of settings, searches, hunts, scans and repairs.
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

mod bench;
mod bisect;
mod checks;
mod design;
mod doubts;
mod experiment;
mod file;
mod filler;
mod findings;
mod hunt;
mod machine;
mod picture;
mod plan;
mod probe;
mod repair;
mod scan;
mod sequence;
mod server_target;
mod tester;
mod tower_target;
mod visit;

use std::path::PathBuf;

use sha2::{Digest, Sha256};

pub use bench::Bench;
pub use bisect::{Effort, Follow, Search, Span};
pub use experiment::{Event, Experiment};
pub use file::{find_engine, read_text};
pub use hunt::{Budget, hunt};
pub use machine::{Choice, Device, Machine};
pub use plan::{Plan, Rehearsal};
pub use probe::Probe;
pub use repair::{built_in_patterns, repair};
pub use scan::{Scanner, Shard, ranked_rows};
pub use tester::Tester;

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
    Image(#[from] vdiag_image::Error),
    #[error("{0}")]
    Unsaved(String),
    #[error(transparent)]
    Cuda(#[from] vdiag_cuda::Error),
    #[error("interrupted")]
    Interrupted,
}

fn hash(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
