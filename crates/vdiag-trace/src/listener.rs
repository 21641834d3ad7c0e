//! Accepts the tracers' connections, each on a thread of its own.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use vdiag_numerics::CoreGeneration;
use vdiag_system::{Channel, connect};

use crate::connection::follow;
use crate::state::Shared;

/// It stops accepting when it is dropped.
pub(crate) struct Listener {
    pub(crate) address: String,
    is_dropped: Arc<AtomicBool>,
}

impl Listener {
    pub(crate) fn start(folder: &Path, shared: Arc<Shared>, emulated: Option<CoreGeneration>) -> io::Result<Self> {
        let mut channel = Channel::open(folder)?;
        let listener = Self { address: channel.address.clone(), is_dropped: Arc::default() };
        let is_dropped = listener.is_dropped.clone();
        std::thread::spawn(move || {
            for stream in
                std::iter::repeat_with(|| channel.accept()).take_while(|_| !is_dropped.load(Ordering::Relaxed))
            {
                let shared = shared.clone();
                match stream {
                    Ok(stream) => _ = std::thread::spawn(move || follow(stream, &shared, emulated)),
                    Err(error) => {
                        shared.lock().refusal = Some(format!("it could not connect ({error})"));
                        // Closing the channel lets a process that waits go on untraced.
                        return;
                    }
                }
            }
        });
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
        // Only a connection wakes the thread.
        let _ = connect(&self.address);
    }
}
