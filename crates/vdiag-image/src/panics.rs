//! Decoders panic on some kinds of damage. Such a file is one more bad input, and must not end a run.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::Error;

thread_local! {
    #[cfg_attr(windows, allow(clippy::missing_const_for_thread_local, reason = "for MinGW, the macro hides the const"))]
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// `None` if `work` panics. Nothing is printed then.
pub(crate) fn survived<T>(work: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| _ = (!IS_DECODING.get()).then(|| usual(panic))));
    });
    let was_decoding = IS_DECODING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_DECODING.set(was_decoding);
    outcome.ok()
}

pub(crate) fn guarded<T>(format: &'static str, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    survived(work).unwrap_or_else(|| Err(Error::Damaged { format, reason: "its decoder failed on it".into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_that_names_the_format() {
        let error = guarded::<()>("TIFF", || panic!("index out of bounds")).unwrap_err();
        assert_eq!(error.to_string(), "this TIFF file is truncated or damaged (its decoder failed on it)");
        assert!(!IS_DECODING.get());
    }
}
