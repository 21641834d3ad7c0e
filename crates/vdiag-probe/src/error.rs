/// Why a server could not be tested. None of these says anything about an image.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Address(String),
    #[error("cannot run {program}: {reason}")]
    Spawn { program: String, reason: std::io::Error },
    #[error("{0}")]
    Command(String),
    #[error("{0}")]
    NotReady(String),
    #[error("{0}")]
    Model(String),
    // The variable's name is not repeated, in case it is the key itself.
    #[error("the variable that should hold the API key is not set")]
    NoKey,
    #[error("the image cannot be made: {0}")]
    Image(#[from] vdiag_image::Error),
    #[error("interrupted")]
    Interrupted,
}
