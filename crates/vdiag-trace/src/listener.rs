//! Accepts the library's connections, each on a thread of its own.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use vdiag_numerics::CoreGeneration;

use crate::state::Shared;

/// It stops accepting when it is dropped.
pub(crate) struct Listener {
    pub(crate) path: PathBuf,
    is_dropped: Arc<AtomicBool>,
}

impl Listener {
    #[cfg(unix)]
    pub(crate) fn start(path: &Path, shared: Arc<Shared>, emulated: Option<CoreGeneration>) -> io::Result<Self> {
        let socket = std::os::unix::net::UnixListener::bind(path)?;
        let listener = Self { path: path.into(), is_dropped: Arc::default() };
        let is_dropped = listener.is_dropped.clone();
        std::thread::spawn(move || {
            for stream in socket.incoming().take_while(|_| !is_dropped.load(Ordering::Relaxed)) {
                let shared = shared.clone();
                match stream {
                    Ok(stream) => _ = std::thread::spawn(move || crate::connection::follow(stream, &shared, emulated)),
                    Err(error) => {
                        shared.lock().refusal = Some(format!("it could not connect ({error})"));
                        // Closing the socket lets a process that waits go on untraced.
                        return;
                    }
                }
            }
        });
        Ok(listener)
    }

    #[cfg(not(unix))]
    pub(crate) fn start(_path: &Path, _shared: Arc<Shared>, _emulated: Option<CoreGeneration>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
        // Only a connection wakes the thread.
        #[cfg(unix)]
        let _ = std::os::unix::net::UnixStream::connect(&self.path);
    }
}
