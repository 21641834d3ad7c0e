//! What a server's own API offers to clear it of NaN, with no restart.

mod overwrite;
mod unload;

use crate::{Client, Dialect};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cure {
    /// The model is unloaded, and loaded again.
    Unload,
    /// A long text request overwrites the stale cells of the KV cache.
    Overwrite,
}

impl Client {
    pub(crate) fn own_cure(&self) -> Option<Cure> {
        match self.dialect() {
            Dialect::Ollama => Some(Cure::Unload),
            Dialect::LlamaServer if self.is_a_router() => Some(Cure::Unload),
            Dialect::LmStudio if self.lm_studio_models().is_some() => Some(Cure::Unload),
            Dialect::LlamaServer | Dialect::Vllm => Some(Cure::Overwrite),
            _ => None,
        }
    }
}
