use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Why a guard did not start. Nothing ends one that runs.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the guard speaks plain HTTP to its server, so run it on the server's side of TLS")]
    Tls,
    #[error("the guard would forward to itself; give --listen another port than the server's")]
    Loop,
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot save in {0}: {1}")]
    Folder(PathBuf, io::Error),
    #[error(transparent)]
    Server(#[from] vdiag_probe::Error),
}
