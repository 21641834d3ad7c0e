//! What helps against each fault, by server, version and hardware. The table is `remedies.toml`.
//!
//! ```
//! use vdiag_remedy::{Situation, remedies};
//!
//! let mut situation = Situation::default();
//! situation.server = Some("sglang".into());
//! assert_eq!(remedies("stale-image", &situation)[0].arguments, ["--disable-radix-cache"]);
//! ```

mod fault;
mod situation;
mod table;

pub use fault::{fault_in, faults_of};
pub use situation::{Hardware, Situation};
pub use table::{Remedy, remedies};
