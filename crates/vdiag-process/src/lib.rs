//! Starts the processes of a server, reads their log, and always stops them. It knows no kind of server.

mod command;
mod container;
mod credentials;
mod error;
mod fingerprints;
mod group;
mod interrupt;
mod launch;
mod log;
mod mentions;
mod one_shot;
mod program;
mod script;
mod secrets;
mod variable_name;
mod wrapper;

pub use command::run_command;
pub use container::Container;
pub use error::Error;
pub use fingerprints::Fingerprints;
pub use interrupt::Interrupt;
pub use launch::Launch;
pub use log::{LineReader, LogEvent, LogFacts};
pub use mentions::{Mentions, is_mentioned_by};
pub use one_shot::{Finished, run_once};
pub use program::{Program, Running, free_port};
pub use script::script_at;
pub use secrets::Secrets;
pub use wrapper::{Wrapper, is_program, set_in_command};
