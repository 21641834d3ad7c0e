use std::io;
use std::path::{Path, PathBuf};

use vdiag_record::Record;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file that the user named cannot be used.
    #[error("{path}: {reason}")]
    File { path: PathBuf, reason: String },
    #[error("{path}:{line}: {reason}")]
    Line { path: PathBuf, line: usize, reason: String },
    #[error("cannot write {path}: {reason}")]
    Unsaved { path: PathBuf, reason: io::Error },
    #[error("--emulate and --exact run on the CPU, so they cannot go with --device cuda or --cublas")]
    EmulationOnGpu,
    #[error("--cublas runs on a GPU, so it cannot go with --device cpu")]
    CublasOnCpu,
    #[error("this command takes one --engine at a time")]
    SeveralEngines,
    #[error("name the model to repair with --model: a GGUF file, ollama:NAME, a checkpoint folder or a hub id")]
    NothingToRepair,
    #[error("--scale is a what-if, and a repair is for the file as it is")]
    ScaledRepair,
    #[error("--method promote changes the types in a GGUF file, and this model is none; --method rescale takes it")]
    NotGguf,
    #[error("repair rewrites one GGUF file, and this model has several; join them with `llama-gguf-split --merge`")]
    SplitGguf,
    #[error("repair writes whole weights, and this model is an adapter; merge it with PEFT (merge_and_unload) first")]
    AdapterRepair,
    #[error("--type is for --method promote; rescaling keeps every type as it is")]
    TypeForRescaling,
    #[error("{0}")]
    NotComparable(String),
    #[error("--from cannot use this run: {0}")]
    NothingToGoBy(&'static str),
    #[error(
        "the trace blames {tensor}, {}; name the GGUF file that holds it with --model",
        if files.is_empty() { "and names no file that is here".into() } else { format!("which is not in {}", files.join(" or ")) }
    )]
    NotHeld { tensor: String, files: Vec<String> },
    #[error("the baseline {0}, so its products cannot be compared; name the model that this one was made from")]
    OtherTower(String),
    #[error(transparent)]
    Tower(#[from] vdiag_tower::Error),
    #[error(transparent)]
    Image(#[from] vdiag_image::Error),
    #[error(transparent)]
    Cuda(#[from] vdiag_cuda::Error),
    /// A job failed or was stopped midway. `partial` holds all that it had finished.
    #[error("{cause}")]
    Unfinished { cause: Box<Error>, partial: Box<Record> },
}

impl From<vdiag_checkpoint::Error> for Error {
    fn from(error: vdiag_checkpoint::Error) -> Self {
        Self::Tower(error.into())
    }
}

impl Error {
    /// What a job gives when its caller stops it.
    pub(crate) const STOPPED: Self = Self::Tower(vdiag_tower::Error::Stopped);

    pub(crate) fn file(path: impl AsRef<Path>, reason: impl ToString) -> Self {
        Self::File { path: path.as_ref().into(), reason: reason.to_string() }
    }
}
