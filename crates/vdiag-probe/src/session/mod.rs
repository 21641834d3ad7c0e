//! A clean server for a while: started or reset, sent requests, and then stopped or left.

mod ask_again;
mod keeper;
mod lifecycle;
mod pool;
mod send;

pub use self::keeper::{Asker, Condition, ServerKeeper};
pub use self::pool::{Observation, ServerPool};
pub use self::send::{ServerSession, SessionEvent};
