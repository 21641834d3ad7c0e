#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no NVIDIA driver was found ({0})")]
    NoDriver(String),
    #[error("the NVIDIA driver is for CUDA {0}, and vdiag needs 12.0 or later (driver 525)")]
    OldDriver(String),
    #[error("there is no GPU cuda:{index}: the driver shows {count} (CUDA_VISIBLE_DEVICES can hide some)")]
    NoSuchDevice { index: usize, count: usize },
    #[error("{name} has compute capability {capability}, and vdiag needs 7.0 or later")]
    OldCard { name: String, capability: String },
    #[error(
        "no usable cuBLAS 12 or 13 was found ({0}); it does not come with the driver, so `pip install \
         nvidia-cublas-cu12` or name one with --cublas"
    )]
    NoCublas(String),
    #[error(
        "the GPU is out of memory; stop what else runs on it (the server may), lower --max-pixels, or use --device cpu"
    )]
    OutOfMemory,
    #[error("the NVIDIA driver failed: {0}")]
    Driver(String),
    #[error("{call} failed with status {status}")]
    Cublas { call: &'static str, status: i32 },
    #[error("the GPU failed its self-test, so its results cannot be trusted ({0}); `vdiag doctor` has the details")]
    SelfTest(String),
}

impl Error {
    /// Takes back an error that went through the `Backend` trait.
    pub(crate) fn of_backend(error: vdiag_tower::Error) -> Self {
        match error {
            vdiag_tower::Error::Device(error) => {
                error.downcast().map_or_else(|other| Self::Driver(other.to_string()), |own| *own)
            }
            other => Self::Driver(other.to_string()),
        }
    }
}

impl From<Error> for vdiag_tower::Error {
    fn from(error: Error) -> Self {
        Self::Device(Box::new(error))
    }
}
