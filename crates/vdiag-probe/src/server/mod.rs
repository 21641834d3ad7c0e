//! Servers that vdiag starts, and always stops.

mod command;
mod command_line;
mod config;
mod container;
mod descendants;
mod inputs;
mod launch;
mod log;
mod mentions;
mod ollama_store;
mod one_shot;
mod process;
mod program;
mod script;
mod variable_name;
mod watchdog;
mod wrapper;

pub use self::command::run_command;
pub use self::config::ServerConfig;
pub use self::container::Container;
pub(crate) use self::inputs::Fingerprints;
pub use self::launch::Launch;
pub use self::log::LogFacts;
pub use self::mentions::Mentions;
pub(crate) use self::one_shot::run_once;
pub use self::program::{Program, Running, free_port};
pub use self::wrapper::{Wrapper, set_in_command};
