#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {program}: {reason}")]
    Spawn { program: String, reason: std::io::Error },
    #[error("{0}")]
    Command(String),
    #[error("no port is free ({0})")]
    NoPort(std::io::Error),
    #[error("interrupted")]
    Interrupted,
}
