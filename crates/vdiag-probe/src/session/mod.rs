//! A clean server for a while: started or reset, sent requests, and then stopped or left.

mod ask_again;
mod lifecycle;
mod pool;
mod send;

pub use self::pool::{Observation, ServerPool};
pub use self::send::{ServerSession, SessionEvent};
