//! Ctrl-C and SIGTERM. They end the program, unless a job that has something to finish is catching them.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use vdiag_probe::Interrupt;

use crate::exit::{Failure, Status};

static CATCHERS: Mutex<Vec<Interrupt>> = Mutex::new(Vec::new());

/// A process can install a handler only once.
static HANDLER: LazyLock<Result<(), ctrlc::Error>> = LazyLock::new(|| {
    ctrlc::set_handler(|| match catchers().last() {
        Some(interrupt) => interrupt.raise(),
        None => exit_now(),
    })
});

fn catchers() -> MutexGuard<'static, Vec<Interrupt>> {
    CATCHERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this lives, the signals only raise an interrupt.
pub struct Catch(());

impl Catch {
    pub fn new(interrupt: &Interrupt) -> Result<Self, Failure> {
        catchers().push(interrupt.clone());
        let catch = Self(());
        HANDLER.as_ref().map_err(|error| Failure::could_not_test(format!("cannot catch Ctrl-C: {error}")))?;
        Ok(catch)
    }
}

impl Drop for Catch {
    fn drop(&mut self) {
        catchers().pop();
    }
}

pub fn exit_now() -> ! {
    std::process::exit(Status::Interrupted as i32)
}
