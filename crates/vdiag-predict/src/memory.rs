//! How much memory prepared weights may take where the user has not said, and whether an image has room.

use sysinfo::System;

/// The rest is for the image at work, and for other programs.
const ONE_PART_IN: u64 = 4;
/// A tower that needs more spends little of its time on preparing weights.
const MOST_ON_THE_CPU: u64 = 2 << 30;

pub(crate) fn budget_on_a_gpu(free: u64) -> u64 {
    free / ONE_PART_IN
}

pub(crate) fn budget_on_the_cpu() -> u64 {
    spare().min(MOST_ON_THE_CPU)
}

/// What may be taken only to save time.
pub(crate) fn spare() -> u64 {
    vdiag_system::memory_limits().into_iter().fold(available(false).unwrap_or(0), u64::min) / ONE_PART_IN
}

/// A failed allocation ends the process, so large ones are asked about first.
pub(crate) fn require(bytes: u64) -> Result<(), vdiag_tower::Error> {
    const NOT_WORTH_ASKING: u64 = 64 << 20;
    let can_be_reserved = || {
        let mut room = Vec::<u8>::new();
        let reserved = usize::try_from(bytes).is_ok_and(|bytes| room.try_reserve_exact(bytes).is_ok());
        // An allocation that nothing uses would be optimised away.
        std::hint::black_box(room);
        reserved
    };
    let fits = bytes < NOT_WORTH_ASKING || (available(true).is_none_or(|free| bytes <= free) && can_be_reserved());
    if fits { Ok(()) } else { Err(vdiag_tower::Error::OutOfMemory(bytes)) }
}

/// `None` where the system does not say, as in a chroot without `/proc`.
fn available(with_swap: bool) -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    if system.total_memory() == 0 {
        return None;
    }
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let swap = if with_swap { system.free_swap() } else { 0 };
    Some(system.available_memory().min(in_container.unwrap_or(u64::MAX)) + swap)
}
