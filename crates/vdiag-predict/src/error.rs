use std::io;
use std::path::{Path, PathBuf};

use vdiag_record::Record;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
    #[error("name the file to repair with --model: a GGUF file, or ollama:NAME")]
    NothingToRepair,
    #[error("--scale is a what-if, and a repair is for the file as it is")]
    ScaledRepair,
    #[error(
        "repair rewrites the GGUF file that a server loads, and this model is none; with transformers or vLLM, load \
         it in bfloat16"
    )]
    NotGguf,
    #[error("repair rewrites one GGUF file, and this model has several; join them with `llama-gguf-split --merge`")]
    SplitGguf,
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

impl Error {
    /// What a job gives when its caller stops it.
    pub(crate) const STOPPED: Self = Self::Tower(vdiag_tower::Error::Stopped);

    pub(crate) fn file(path: impl AsRef<Path>, reason: impl ToString) -> Self {
        Self::File { path: path.as_ref().into(), reason: reason.to_string() }
    }
}
