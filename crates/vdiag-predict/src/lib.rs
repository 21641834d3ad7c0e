//! Runs a vision tower to predict what a server would do. It knows nothing of servers.
//!
//! Each job is a function from options to a record. A [`TowerSession`] can serve one job after another.

mod activations;
mod assumptions;
mod backend;
mod device;
mod doctor;
mod error;
mod event;
mod gate;
mod hunt;
mod inputs;
mod memory;
mod options;
pub mod original;
mod patterns;
mod prediction;
mod repair;
mod saved_request;
mod scan;
mod session;
mod tokens;
mod walk;

pub use activations::{FALLBACK_MODEL, activations};
pub use backend::AnyBackend;
pub use device::{Device, DeviceOptions};
pub use doctor::doctor;
pub use error::Error;
pub use event::{Event, Notify, Progress};
pub use gate::{GateOptions, gate};
pub use hunt::{Budget, hunt};
pub use inputs::{find_engine, preview, read_image, read_images, warning_about};
pub use options::TowerOptions;
pub use patterns::PatternSpec;
pub use prediction::predicted_step;
pub use repair::{RepairCheck, RepairOptions, repair};
pub use scan::{Examiner, ScanOptions, Shard, has_pictures, ranked_rows, scan};
pub use session::TowerSession;
pub use tokens::tokens;
pub use walk::why_unreadable;
