/// Why a program was not traced.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "tracing llama.cpp and Ollama needs 64-bit Linux, and tracing Python needs Linux or macOS; this is {}",
        std::env::consts::OS
    )]
    OtherSystem,
    #[error("the trace library cannot be set up in the temporary folder ({0}); TMPDIR names another")]
    Folder(#[from] std::io::Error),
    #[error("vdiag refused to trace the program, since {0}")]
    Refused(String),
    #[error(
        "no graph was seen, since the trace library was not loaded. The program is a static build, or a script dropped \
         LD_PRELOAD or runs it as another user, or the temporary folder is mounted noexec or, as for a snap, not shared"
    )]
    NotLoaded,
    #[error("no graph was seen, since the program's ggml is a static build; one with libggml-base.so can be traced")]
    StaticBuild,
    #[error(
        "no graph was seen, although the trace library was loaded. The program is a static build of ggml, or runs \
         no module of PyTorch or MLX under Python 3.10 or later, or it computed nothing"
    )]
    NoGraph,
}
