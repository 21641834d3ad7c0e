//! All that vdiag does in one way on Unix and in another on Windows. Each file of `unix` has its pair in `windows`.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
use unix as system;
#[cfg(windows)]
use windows as system;

pub use system::channel::{Channel, connect};
pub use system::family::{Family, in_a_shell};
pub use system::files::{
    append_privately, create_like, create_private_folder, last_change, link, private_temporary_folder, read_exact_at,
};
pub use system::machine::{has_no_gpu, libraries_of, memory_limits, nvidia_gpus};

#[cfg(test)]
mod tests;
