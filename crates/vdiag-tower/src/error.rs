use vdiag_image::Size;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Checkpoint(#[from] vdiag_checkpoint::Error),
    #[error(transparent)]
    Image(#[from] vdiag_image::Error),
    #[error("{model} is of the family {found:?}, which vdiag does not know; it knows {known}")]
    UnknownFamily { model: String, found: String, known: String },
    #[error(
        "{model} is of the family {found:?}, which vdiag cannot predict; it knows {known}. \
         `vdiag trace IMAGE -- SERVER_COMMAND` measures any model inside llama-server or Ollama"
    )]
    UnknownGgufFamily { model: String, found: String, known: String },
    #[error("the model's config is wrong: {0}")]
    Config(String),
    #[error("vdiag does not run this kind of tower: {0}")]
    Unsupported(String),
    #[error(
        "there is no engine {name:?}; give a profile file or one of {known} (with any version; without one, the newest)"
    )]
    UnknownEngine { name: String, known: String },
    #[error("the engine profile {name} is wrong: {reason}")]
    Profile { name: String, reason: String },
    #[error("{engine} cannot run this model: {reason}")]
    Refused { engine: String, reason: String },
    #[error("x86 has no f16 accumulator, which the {0} lane needs here; emulate a GPU")]
    NoF16Accumulator(crate::Compute),
    /// A backend failed. That says nothing about the model or the image.
    #[error(transparent)]
    Device(Box<dyn std::error::Error + Send + Sync>),
    #[error("the run was stopped")]
    Stopped,
    #[error("too small: {size} is less than one patch of {patch}x{patch} pixels")]
    TooSmall { size: Size, patch: usize },
    #[error(
        "too large: {size} makes {patches} patches, and the limit is {limit}; lower the pixel limit (--max-pixels)"
    )]
    TooManyPatches { size: Size, patches: u64, limit: u64 },
    #[error("too long: a side makes {patches} patches, and the model has {positions} positions; crop the image")]
    TooFewPositions { patches: usize, positions: usize },
    #[error("it needs about {} MB of memory, which is not free; --max-pixels shrinks it", .0 / 1_000_000)]
    OutOfMemory(u64),
    #[error("{model} has no GEMM named {name:?}; it has {known}")]
    UnknownGemm { model: String, name: String, known: String },
}
