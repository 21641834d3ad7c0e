//! A clean server for a while: started or reset, sent requests, and then stopped or left.

mod answer;
mod ask_again;
mod condition;
mod keeper;
mod leaving;
mod lifecycle;
mod notice;
mod once;
mod opening;
mod overwrite;
mod pool;
mod sample;
mod send;

pub use self::condition::{Condition, GoodRequest};
pub use self::keeper::{Asker, ServerKeeper};
pub use self::notice::Notice;
pub use self::pool::{Observation, ServerPool};
pub use self::send::{ServerSession, SessionEvent};
