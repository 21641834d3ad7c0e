use std::path::PathBuf;

use vdiag_record::Record;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {reason}")]
    File { path: PathBuf, reason: String },
    #[error("{path}:{line}: {reason}")]
    Line { path: PathBuf, line: usize, reason: String },
    #[error("{0}")]
    Invalid(String),
    #[error("the saved run has a cell ({0}) that this matrix no longer has, or whose settings or images have changed")]
    Changed(String),
    #[error("{0} has changed since the saved run, whose results therefore no longer hold; run again without --resume")]
    Stale(String),
    #[error(transparent)]
    Tower(#[from] vdiag_tower::Error),
    #[error(transparent)]
    Image(#[from] vdiag_image::Error),
    #[error("{0}")]
    Unsaved(String),
    /// The server cannot be asked, which says nothing about the input.
    #[error("{0}")]
    Untestable(String),
    #[error(transparent)]
    Cuda(#[from] vdiag_cuda::Error),
    #[error("interrupted")]
    Interrupted,
    /// A job failed or was interrupted midway. `partial` holds all that it had finished.
    #[error("{cause}")]
    Unfinished { cause: Box<Error>, partial: Box<Record> },
}

impl Error {
    pub(crate) fn with_partial(self, partial: Record) -> Self {
        Self::Unfinished { cause: self.into(), partial: partial.into() }
    }
}

impl From<vdiag_predict::Error> for Error {
    fn from(error: vdiag_predict::Error) -> Self {
        use vdiag_predict::Error as Predict;
        match error {
            Predict::File { path, reason } => Self::File { path, reason },
            Predict::Line { path, line, reason } => Self::Line { path, line, reason },
            Predict::Unsaved { .. } => Self::Unsaved(error.to_string()),
            Predict::Tower(vdiag_tower::Error::Stopped) => Self::Interrupted,
            Predict::Tower(error) => Self::Tower(error),
            Predict::Image(error) => Self::Image(error),
            Predict::Cuda(error) => Self::Cuda(error),
            Predict::Unfinished { cause, partial } => Self::from(*cause).with_partial(*partial),
            other => Self::Invalid(other.to_string()),
        }
    }
}
