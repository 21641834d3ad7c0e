//! A socket in a folder that only this user can enter.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

/// Takes connections from this user's processes alone.
pub struct Channel {
    listener: UnixListener,
    pub address: String,
}

impl Channel {
    /// `folder` is a private temporary one.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join("events");
        Ok(Self { listener: UnixListener::bind(&path)?, address: path.display().to_string() })
    }

    pub fn accept(&mut self) -> io::Result<impl Read + Write + Send + use<>> {
        Ok(self.listener.accept()?.0)
    }
}

pub fn connect(address: &str) -> io::Result<impl Read + Write + use<>> {
    UnixStream::connect(address)
}
