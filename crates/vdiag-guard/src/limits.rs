//! What bounds the guard's memory and sockets. docs/reference/guard.md states each.

use std::time::Duration;

/// Of a chat request, and of its reply. Other routes are streamed, and have no limit.
pub(crate) const BODY_BYTES: usize = 256 << 20;
/// Of all the chat requests that are open.
pub(crate) const ALL_BODIES_BYTES: usize = 2 << 30;
pub(crate) const CONNECTIONS: usize = 4096;
pub(crate) const HELD_REQUESTS: usize = 1024;
pub(crate) const LONGEST_HOLD: Duration = Duration::from_secs(15 * 60);
/// For a connection between two requests, and for the upload of a chat request.
pub(crate) const IDLE: Duration = Duration::from_secs(300);
pub(crate) const TRIGGERS: usize = 10_000;
pub(crate) const JOURNAL_BYTES: u64 = 16 << 20;
