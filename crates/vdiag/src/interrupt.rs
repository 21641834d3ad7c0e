//! Ctrl-C and SIGTERM. They end the program, unless a job that has something to finish is catching them.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use vdiag_process::Interrupt;

use crate::exit::{Failure, Status};

/// Wrappers such as `timeout` send a signal twice at once, and only a person sends it again later.
const AT_ONCE: Duration = Duration::from_secs(1);

static CATCHERS: Mutex<Vec<Interrupt>> = Mutex::new(Vec::new());

/// A process can install a handler only once.
static HANDLER: LazyLock<Result<(), ctrlc::Error>> = LazyLock::new(|| {
    let mut first: Option<Instant> = None;
    ctrlc::set_handler(move || match catchers().last() {
        Some(interrupt) if first.get_or_insert_with(Instant::now).elapsed() < AT_ONCE => interrupt.raise(),
        _ => exit_now(),
    })
});

fn catchers() -> MutexGuard<'static, Vec<Interrupt>> {
    CATCHERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this lives, the first signal only raises an interrupt.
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
