use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::Error;

/// Asks every wait to end. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn raise(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Calls `check` until it gives a value. `None` once `limit` has passed.
    pub fn wait_for<T>(&self, limit: Duration, mut check: impl FnMut() -> Option<T>) -> Result<Option<T>, Error> {
        let started = Instant::now();
        loop {
            let found = check();
            if self.is_raised() {
                return Err(Error::Interrupted);
            }
            match found {
                // Quick things are noticed quickly, and slow ones are not pestered.
                None if started.elapsed() < limit => {
                    std::thread::sleep(
                        (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)),
                    );
                }
                found => return Ok(found),
            }
        }
    }
}
