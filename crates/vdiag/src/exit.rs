//! Exit statuses, and which failure gets which.

use std::fmt::Display;
use std::path::Path;

use vdiag_checkpoint::HubError;

pub const HELP: &str = "Exit status: 0 nothing found, 1 a fault found, 2 bad arguments or input, 125 could not test.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    NothingFound = 0,
    FaultFound = 1,
    BadInput = 2,
    /// `git bisect run` skips a commit that gives this.
    CouldNotTest = 125,
    /// As a shell reports Ctrl-C.
    Interrupted = 130,
}

impl Status {
    /// A fault outranks an untested part, which outranks health.
    pub fn of(fault: bool, untested: bool) -> Self {
        match (fault, untested) {
            (true, _) => Self::FaultFound,
            (false, true) => Self::CouldNotTest,
            (false, false) => Self::NothingFound,
        }
    }
}

/// Why a command stopped early.
#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    pub message: String,
}

impl Failure {
    pub fn bad_input(message: impl Display) -> Self {
        Self { status: Status::BadInput, message: message.to_string() }
    }

    pub fn bad_file(path: &Path, reason: impl Display) -> Self {
        Self::bad_input(format!("{}: {reason}", path.display()))
    }

    pub fn interrupted(what_is_left: &str) -> Self {
        Self { status: Status::Interrupted, message: format!("interrupted; {what_is_left}") }
    }

    pub fn could_not_test(message: impl Display) -> Self {
        Self { status: Status::CouldNotTest, message: message.to_string() }
    }
}

impl From<vdiag_tower::Error> for Failure {
    fn from(error: vdiag_tower::Error) -> Self {
        use vdiag_checkpoint::Error as Checkpoint;
        use vdiag_tower::Error as Tower;
        match error {
            Tower::Checkpoint(Checkpoint::Hub { reason: HubError::NoSuchModel, .. }) => Self::bad_input(error),
            Tower::Device(_) | Tower::Checkpoint(Checkpoint::Unwritable(_) | Checkpoint::Hub { .. }) => {
                Self::could_not_test(error)
            }
            _ => Self::bad_input(error),
        }
    }
}

impl From<vdiag_experiment::Error> for Failure {
    fn from(error: vdiag_experiment::Error) -> Self {
        use vdiag_experiment::Error;
        match error {
            Error::Tower(error) => error.into(),
            Error::Cuda(error) => Self::could_not_test(error),
            Error::Unsaved(message) | Error::Untestable(message) => Self::could_not_test(message),
            Error::Interrupted => Self::interrupted("what was finished is saved, and `--resume` goes on from there"),
            Error::Unfinished { cause, .. } => (*cause).into(),
            other => Self::bad_input(other),
        }
    }
}

impl From<vdiag_predict::Error> for Failure {
    fn from(error: vdiag_predict::Error) -> Self {
        vdiag_experiment::Error::from(error).into()
    }
}
