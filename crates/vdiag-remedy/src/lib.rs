//! What helps against each fault, by server, version and hardware. The table is `remedies.toml`.

mod fault;
mod situation;
mod table;

pub use fault::{faults_of, shown_by};
pub use situation::Situation;
pub use table::{Remedy, remedies};
