const WHY_NOT_LOADED: &str = if cfg!(target_os = "linux") {
    "The program is a static build, or a script dropped LD_PRELOAD or runs it as another user, or the temporary folder is \
     mounted noexec or, as for a snap, not shared"
} else {
    "The program is a static build or loads no backend as it starts, or GGML_BACKEND_PATH is taken or was dropped"
};

/// Why a program was not traced.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this build of vdiag can trace only Python. Its library for ggml needs a 64-bit system, and on Windows clang on the PATH while vdiag is built"
    )]
    NoLibrary,
    #[error(
        "the trace library cannot be set up in the temporary folder ({0}); TMPDIR, or TMP on Windows, names another"
    )]
    Folder(#[from] std::io::Error),
    #[error("vdiag refused to trace the program, since {0}")]
    Refused(String),
    #[error("no graph was seen, since the trace library was not loaded. {WHY_NOT_LOADED}")]
    NotLoaded,
    #[error(
        "no graph was seen, since the program's ggml is a static build; one with ggml-base as a shared library can be traced"
    )]
    StaticBuild,
    #[error(
        "no graph was seen, although the trace library was loaded. The program is a static build of ggml, or runs \
         no module of PyTorch or MLX under Python 3.10 or later, or it computed nothing"
    )]
    NoGraph,
}
