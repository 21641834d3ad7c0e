//! What an earlier release had, and programs may still use.

use cudarc::driver::DriverError;

use crate::{Error, driver};

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        driver::error_of(error.0 as u32)
    }
}
