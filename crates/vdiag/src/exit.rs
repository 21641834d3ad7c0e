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
    /// If the hub would not give a model, why not.
    pub withheld: Option<String>,
}

impl Failure {
    pub fn bad_input(message: impl Display) -> Self {
        Self { status: Status::BadInput, message: message.to_string(), withheld: None }
    }

    pub fn bad_file(path: &Path, reason: impl Display) -> Self {
        Self::bad_input(format!("{}: {reason}", path.display()))
    }

    pub fn could_not_test(message: impl Display) -> Self {
        Self { status: Status::CouldNotTest, message: message.to_string(), withheld: None }
    }
}

impl From<vdiag_tower::Error> for Failure {
    fn from(error: vdiag_tower::Error) -> Self {
        if matches!(
            error,
            vdiag_tower::Error::Device(_) | vdiag_tower::Error::Checkpoint(vdiag_checkpoint::Error::Unwritable(_))
        ) {
            return Self::could_not_test(error);
        }
        let vdiag_tower::Error::Checkpoint(vdiag_checkpoint::Error::Hub { reason, .. }) = &error else {
            return Self::bad_input(error);
        };
        let withheld = Some(reason.to_string());
        match reason {
            HubError::Cache { .. } => Self::could_not_test(error),
            HubError::NoSuchModel => Self { withheld, ..Self::bad_input(error) },
            _ => Self { withheld, ..Self::could_not_test(error) },
        }
    }
}

impl From<vdiag_experiment::Error> for Failure {
    fn from(error: vdiag_experiment::Error) -> Self {
        match error {
            vdiag_experiment::Error::Tower(error) => error.into(),
            vdiag_experiment::Error::Cuda(error) => Self::could_not_test(error),
            vdiag_experiment::Error::Unsaved(message) => Self::could_not_test(message),
            vdiag_experiment::Error::Interrupted => {
                let message = "interrupted; what was finished is saved, and `--resume` goes on from there";
                Self { status: Status::Interrupted, ..Self::could_not_test(message) }
            }
            other => Self::bad_input(other),
        }
    }
}
