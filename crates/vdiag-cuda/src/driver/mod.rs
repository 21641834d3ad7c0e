//! One GPU through the CUDA driver. All work is on the default stream.

mod api;
mod context;
mod memory;

pub(crate) use context::{Argument, Context};
pub(crate) use memory::Buffer;
