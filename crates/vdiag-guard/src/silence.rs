//! Adds up how long clients have waited in vain since the server last sent anyone a part of a reply.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// In milliseconds.
#[derive(Default)]
pub(crate) struct Silence(AtomicU64);

impl Silence {
    pub(crate) fn end(&self) {
        self.0.store(0, Relaxed);
    }

    pub(crate) fn add(&self, waited: Duration) {
        self.0.fetch_add(waited.as_millis() as u64, Relaxed);
    }

    /// If so, it starts again from zero. A client with the guard's own timeout gives up a moment sooner, hence nine tenths.
    pub(crate) fn is_too_long(&self, timeout: Duration) -> bool {
        let limit = timeout.mul_f64(0.9).as_millis() as u64;
        self.0.fetch_update(Relaxed, Relaxed, |waited| (waited >= limit).then_some(0)).is_ok()
    }
}
