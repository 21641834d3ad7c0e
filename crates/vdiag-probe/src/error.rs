use vdiag_record::Reason;

/// Why a server could not be tested. None of these says anything about an image.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's address, command or choice of model is wrong.
    #[error("{0}")]
    Invalid(Reason),
    #[error("{0}")]
    NotReady(Reason),
    #[error("{}", self.reason())]
    WrongKey,
    // The variable's name is not repeated, in case it is the key itself.
    #[error("the variable that should hold the API key is not set")]
    NoKey,
    #[error("the image cannot be made: {0}")]
    Image(#[from] vdiag_image::Error),
    #[error(transparent)]
    Process(vdiag_process::Error),
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into().into())
    }

    /// For the steps that it kept from being measured.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Invalid(reason) | Self::NotReady(reason) => reason.clone(),
            Self::WrongKey => Reason::WantsAKey.and(Reason::SetTheKey),
            Self::Interrupted => Reason::Interrupted,
            Self::NoKey | Self::Image(_) | Self::Process(_) => self.to_string().into(),
        }
    }
}

impl From<vdiag_process::Error> for Error {
    fn from(error: vdiag_process::Error) -> Self {
        match error {
            vdiag_process::Error::Interrupted => Self::Interrupted,
            other => Self::Process(other),
        }
    }
}
