//! Compares a server's log-probabilities with a reference's: its own under plainer settings, or another server's.

mod candidates;
mod comparer;
mod counterparts;
mod distance;
mod divergence;
mod inside;
mod itself;
mod job;
mod judge;
mod limits;
mod model_settings;
mod original;
mod others;
mod overrides;
mod parting;
mod questions;
mod sampling;
mod search;

pub use self::comparer::CompareEvent;
pub use self::job::CompareJob;
pub use self::judge::still_differs;
pub use self::others::Other;
pub use self::overrides::ways_to_leave_out;
