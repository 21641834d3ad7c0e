//! How much memory prepared weights may take where the user has not said.

use sysinfo::System;

/// The rest is for the image at work, and for other programs.
const ONE_PART_IN: u64 = 4;
/// A tower that needs more spends little of its time on preparing weights.
const MOST_ON_THE_CPU: u64 = 2 << 30;

pub(crate) fn budget_on_a_gpu(free: u64) -> u64 {
    free / ONE_PART_IN
}

pub(crate) fn budget_on_the_cpu() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let available = process_limits().chain(in_container).fold(system.available_memory(), u64::min);
    (available / ONE_PART_IN).min(MOST_ON_THE_CPU)
}

/// As `ulimit` sets them.
#[cfg(target_os = "linux")]
fn process_limits() -> impl Iterator<Item = u64> {
    use rustix::process::{Resource, getrlimit};
    [Resource::Data, Resource::As, Resource::Rss].into_iter().filter_map(|resource| getrlimit(resource).current)
}

#[cfg(not(target_os = "linux"))]
fn process_limits() -> impl Iterator<Item = u64> {
    std::iter::empty()
}
