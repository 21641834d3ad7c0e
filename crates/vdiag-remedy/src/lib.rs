//! What helps against each fault, by server, version and hardware. The table is `remedies.toml`.

mod fault;
mod situation;
mod table;

pub use fault::{fault_in, faults_of};
pub use situation::{Hardware, Situation};
pub use table::{Remedy, remedies};
