//! The allocator. A tower frees and asks for large buffers all the time, and each that goes back to the kernel
//! meanwhile costs page faults again.
#![allow(unsafe_code)]

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, in milliseconds. The bindings have no name for it.
const PURGE_DELAY: mi_option_t = 15;

/// mimalloc's own 10 ms are over before a tower comes to its next block.
pub(crate) fn keep_freed_memory_for_a_while() {
    // SAFETY: the option exists, and no other thread runs yet.
    unsafe { mi_option_set_default(PURGE_DELAY, 500) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_is_that_of_the_option_whose_default_is_ten_milliseconds() {
        // SAFETY: the option exists.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY) }, 10);
    }
}
