//! A proxy that keeps a server's garbage from its clients, heals the server, and saves the request that broke it.
//!
//! `listen` takes connections, `route` sorts their requests, `exchange` relays one reply, and `triage` decides what
//! follows a failure.

mod api;
mod caller;
mod chat;
mod compression;
mod error;
mod evidence;
mod exchange;
mod guard;
mod healer;
mod keep_alive;
mod ledger;
mod limits;
mod listen;
mod options;
mod proxy;
mod route;
mod silence;
mod traffic;

mod triage;
mod triggers;
mod upstream;

pub use error::Error;
pub use guard::Guard;
pub use ledger::Notice;
pub use options::GuardOptions;
